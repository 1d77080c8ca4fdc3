"""Draw heatmaps and contingency matrices."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from countwise_analyses.reporting.chart import FULL_WIDTH, HALF_WIDTH, LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import COUNT_COLORMAP, TEXT_COLOR
from countwise_analyses.reporting.formatting import format_count, truncate_text
from countwise_analyses.reporting.labels import label_rows_and_columns
from countwise_engine.arrays import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.image import AxesImage

STRIP_HEIGHT = 9  # of a color strip including its gap, in points

_MAX_HOVER_TARGETS_PER_AXIS = 100
# A contingency matrix that exceeds either limit is drawn without the counts as text.
_MAX_ANNOTATED_LEVELS = 30
_MAX_ANNOTATIONS = 300


def draw_heatmap(chart: Chart, values: Floats, colormap: str, min_value: float, max_value: float) -> AxesImage:
    """Draw `values` (rows, columns) on the main axes, with `colormap` spanning `min_value` to `max_value`."""
    chart.axes.spines[:].set_visible(False)
    return chart.axes.imshow(values, colormap, aspect="auto", interpolation="none", vmin=min_value, vmax=max_value)


def draw_color_strip(chart: Chart, colors: Iterable[str], strip_index: int = 0) -> None:
    """Draw one of `colors` above each column. Strips stack upwards by `strip_index`. Set the side margins first."""
    from matplotlib.colors import to_rgba_array

    left, bottom, width, height = chart.axes_bounds
    bounds = left, bottom + height + 2 + strip_index * STRIP_HEIGHT, width, STRIP_HEIGHT - 2
    chart.overlay.add_image(to_rgba_array(list(map(str, colors)))[None], bounds)


def annotate_heatmap(chart: Chart, row: int, column: int, text: str, fraction: float, font_size: float) -> None:
    """Draw `text` at `row` and `column` of a heatmap, in a color that is legible on `COUNT_COLORMAP` at `fraction`."""
    color = "white" if fraction > 0.6 else TEXT_COLOR
    chart.draw_text(column, row, text, transform=chart.axes.transData, color=color, size=font_size, ha="center")


def compute_contingency_chart_size(shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the `width` and `height` arguments of a `Chart` that fits the labels of a matrix of `shape`."""
    return {
        "width": HALF_WIDTH if max(shape) <= 12 else FULL_WIDTH,
        "height": float(np.clip(170 + LINE_HEIGHT * shape[0], 340, 700)),
    }


def draw_contingency_matrix(
    chart: Chart, counts: Indices, row_labels: Sequence[str], column_labels: Sequence[str]
) -> None:
    """Draw the sample `counts` (rows, columns), each shaded by its fraction of the row's total."""
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    draw_heatmap(chart, row_fractions, COUNT_COLORMAP, 0, 1.1)
    label_rows_and_columns(chart, row_labels, column_labels)
    if max(counts.shape) <= _MAX_ANNOTATED_LEVELS and np.count_nonzero(counts) <= _MAX_ANNOTATIONS:
        font_size = 12 if counts.size < 37 else 7
        for row, column in np.argwhere(counts).tolist():
            annotate_heatmap(chart, row, column, f"{counts[row, column]:,}", row_fractions[row, column], font_size)

    def format_tooltip(row: int, column: int) -> str:
        return (
            f"{format_count(counts[row, column], 'sample')}\n"
            f"{chart.y_label} {truncate_text(row_labels[row], 60)}\n"
            f"{chart.x_label} {truncate_text(column_labels[column], 60)}"
        )

    set_heatmap_hover_targets(chart, counts.shape, format_tooltip)


def set_heatmap_hover_targets(chart: Chart, shape: tuple[int, ...], format_tooltip: Callable[[int, int], str]) -> None:
    """Give a heatmap of `shape` the tooltips `format_tooltip(row, column)`. A large one gets a regular subset."""
    axis_indices = (np.arange(0, size, -(-size // _MAX_HOVER_TARGETS_PER_AXIS)) for size in shape)
    rows, columns = (grid.ravel() for grid in np.meshgrid(*axis_indices))
    _, _, width, height = chart.axes_bounds
    radius = max(np.hypot(width / shape[1], height / shape[0]) / 2, 8)
    chart.set_hover_targets(columns, rows, lambda index: format_tooltip(int(rows[index]), int(columns[index])), radius)
