"""Label a chart's logarithmic axes, rows, columns and points."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from countwise_analyses.reporting.chart import LINE_HEIGHT, Chart
from countwise_analyses.reporting.figure import measure_text_width, truncate_to_width
from countwise_engine.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axis import Axis

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MIN_LABEL_SPACING = 8.5  # between the labels of adjacent rows or columns, in points
_MAX_BOTTOM_MARGIN = 130  # for long vertical column labels, in points
_OFFSET_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])


def log10_or_nan(values: Floats) -> Floats:
    """Return log10 of `values`, with NaN (which matplotlib does not draw) where they are not positive."""
    return np.log10(np.where(values > 0, values, np.nan))


def set_log_ticks(axis: Axis, *, max_ticks: int = 8) -> None:
    """Label an `axis` of log10 values with about `max_ticks` untransformed values.

    Matplotlib's own log scale is slow, and needs mathtext, which is disabled.
    """
    from matplotlib.ticker import FixedFormatter, FixedLocator, MaxNLocator

    low, high = sorted(axis.get_view_interval())
    decade_count, exponents = high - low, np.arange(np.floor(low), high + 1)
    if decade_count > 2.5:
        ticks = 10 ** exponents[exponents % np.ceil(decade_count / max_ticks) == 0]
    elif decade_count > 0.9:
        ticks = np.outer(10**exponents, [1, 2, 5] if 3 * decade_count < max_ticks else [1, 3]).ravel()
    else:
        ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(10**low, 10**high))
    ticks = ticks[(ticks >= 10**low) & (ticks <= 10**high)]
    if decade_count > 2.5 and (low < -4 or high > 5):
        labels = ["10" + str(round(np.log10(tick))).translate(_SUPERSCRIPTS) for tick in ticks]
    else:
        labels = [f"{tick:,.10g}" for tick in ticks]
    axis.set_major_locator(FixedLocator(np.log10(ticks).tolist()))
    axis.set_major_formatter(FixedFormatter(labels))


def label_rows(chart: Chart, names: Sequence[str], *, max_width: float = 120) -> None:
    """Label the rows at y = 0, 1, 2, ... from the top with `names`, truncated to `max_width` points.

    The labels are omitted if they would overlap.
    """
    chart.axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    if chart.axes_bounds[3] < _MIN_LABEL_SPACING * len(names):
        return
    labels = [truncate_to_width(name, max_width) for name in names]
    chart.set_margins(left=max(map(measure_text_width, labels)) + (30 if chart.y_label else 14))
    x, transform = -4 / chart.axes_bounds[2], chart.axes.get_yaxis_transform()
    for row, label in enumerate(labels):
        chart.draw_text(x, row, label, transform=transform, ha="right")


def label_columns(chart: Chart, names: Sequence[str]) -> None:
    """Label the columns at x = 0, 1, 2, ... with `names`: horizontally if they fit, else vertically, else not at all.

    This sets the bottom margin. Set the other margins first.
    """
    chart.axes.set(xticks=[], xlim=(-0.5, len(names) - 0.5))
    spacing = chart.axes_bounds[2] / len(names)
    style: dict[str, Any] = {"ha": "center"}
    gap = 8
    labels: list[str] = []
    label_height = 0.0
    if spacing >= _MIN_LABEL_SPACING:
        labels = [truncate_to_width(name, max(_MAX_BOTTOM_MARGIN - 28, spacing - 4)) for name in names]
        max_label_width = max(map(measure_text_width, labels))
        if max_label_width < spacing - 3:
            label_height = LINE_HEIGHT
        else:
            label_height, gap, style = max_label_width, 4, {"ha": "right", "is_vertical": True}
    chart.set_margins(bottom=label_height + (28 if chart.x_label else 12))
    for index, label in enumerate(labels):
        chart.draw_text(chart.margins.left + (index + 0.5) * spacing, chart.margins.bottom - gap, label, **style)


def label_rows_and_columns(chart: Chart, row_names: Sequence[str], column_names: Sequence[str]) -> None:
    """Label both axes of a heatmap. `row_names` are drawn only if they fit above the tallest `column_names`."""
    chart.set_margins(bottom=_MAX_BOTTOM_MARGIN)
    label_rows(chart, row_names)
    label_columns(chart, column_names)


def label_points(
    chart: Chart, x: Floats, y: Floats, names: Sequence[str], *, radius: float = 3, font_size: float = 7
) -> None:
    """Draw each of `names` near its point (`x`, `y`), or omit it if it would overlap another label or labeled point.

    `radius` is the markers' radius in points; with 0, a label may cover its point. Call this after the margins and
    the axis limits are final.
    """
    positions = chart.convert_to_points(x, y)
    left, bottom, width, height = chart.axes_bounds
    axes_center, axes_half_size = np.array([left + width / 2, bottom + height / 2]), np.array([width, height + 8]) / 2
    # Each box is its center's x and y, half its width and half its height.
    occupied_boxes = [[*position, radius - 0.5, radius - 0.5] for position in positions if radius]
    for position, name in zip(positions, names, strict=True):
        label = truncate_to_width(name, 13 * font_size, font_size)
        half_size = np.array([measure_text_width(label, font_size) + 2, font_size + 2]) / 2
        offsets = [_OFFSET_DIRECTIONS * (half_size + radius + gap) for gap in (0, 9, 18)]
        candidates = position + np.concatenate(offsets if radius else [np.zeros((1, 2)), *offsets])
        boxes = np.reshape(occupied_boxes, (-1, 4))
        is_inside = (np.abs(candidates - axes_center) + half_size <= axes_half_size).all(axis=1)
        is_unoccupied = (np.abs(candidates[:, None] - boxes[:, :2]) >= half_size + boxes[:, 2:]).any(axis=2).all(axis=1)
        valid_centers = candidates[is_inside & is_unoccupied]
        if not len(valid_centers):
            continue
        center = valid_centers[0]
        occupied_boxes.append([*center, *half_size])
        chart.draw_text(center[0], center[1], label, size=font_size, ha="center", has_background=True)
        nearest_edge = np.clip(position, center - half_size, center + half_size)
        if np.abs(nearest_edge - position).max() > radius + 1:
            chart.overlay.add_segments(np.array([[position, nearest_edge]]), 0.4)
