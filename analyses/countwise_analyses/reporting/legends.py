"""Add legends and color bars to a chart. All lengths are in points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from countwise_analyses.reporting.chart import LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import SECONDARY_TEXT_COLOR, TEXT_COLOR
from countwise_analyses.reporting.figure import POINTS_PER_INCH, measure_text_width, truncate_to_width

if TYPE_CHECKING:
    from matplotlib.cm import ScalarMappable

COLOR_BAR_WIDTH, COLOR_BAR_HEIGHT = 66, 110  # including its labels

_SIDE_LABEL_WIDTH = 100
_LEGEND_KEY_WIDTH, _LEGEND_KEY_GAP, _LEGEND_COLUMN_GAP = 11, 3.5, 10


@dataclass(frozen=True)
class LegendEntry:
    """An entry of a legend. `marker` and `line_style` are matplotlib's codes, and `size` is the marker's diameter."""

    label: str
    color: str
    marker: str = "o"
    line_style: str = ""
    size: float = 6


def add_legend(chart: Chart, entries: Sequence[LegendEntry]) -> None:
    """Add a few `entries` in one row above the axes. Labels are not truncated, so they must not be user input."""
    chart.set_margins(top=chart.margins.top + 10)
    _draw_legend(chart, entries, 8, chart.height - 27, row_count=1)


def add_side_legends(
    chart: Chart, entries_by_title: Mapping[str, Sequence[LegendEntry]], *, reserved_height: float = 0
) -> None:
    """Add one legend per variable to the right of the axes, leaving `reserved_height` points free below them."""
    remaining_lines = int((chart.axes_bounds[3] - reserved_height) / LINE_HEIGHT) + 1
    visible_entries: dict[str, list[LegendEntry]] = {}
    # Allocate the shortest legend first, so that its unused lines go to the longer ones.
    for title in sorted(entries_by_title, key=lambda title: len(entries_by_title[title])):
        max_entries = max(remaining_lines // (len(entries_by_title) - len(visible_entries)) - 2, 2)
        visible_entries[title] = _truncate_entries(entries_by_title[title], max_entries)
        remaining_lines -= len(visible_entries[title]) + 2
    legends = [(truncate_to_width(title, _SIDE_LABEL_WIDTH + 16), visible_entries[title]) for title in entries_by_title]
    texts = [text for title, entries in legends for text in (title, *(entry.label for entry in entries))]
    chart.set_margins(right=max([chart.margins.right, *(32 + measure_text_width(text) for text in texts)]))
    top = chart.height - chart.margins.top
    for title, entries in legends:
        left = chart.width - chart.margins.right + 10
        chart.draw_text(left, top - LINE_HEIGHT / 2, title)
        _draw_legend(chart, entries, left, top - LINE_HEIGHT, row_count=len(entries))
        top -= LINE_HEIGHT * (len(entries) + 2)


def add_bottom_legend(chart: Chart, entries: Sequence[LegendEntry], *, max_entries: int) -> None:
    """Add up to `max_entries` in columns below the axes. This increases `height`, so call it before `draw_text`."""
    entries = _truncate_entries(entries, max_entries, max_width=chart.width / 2 - 36)
    column_width = 26 + max(measure_text_width(entry.label) for entry in entries)
    column_count = int(np.clip((chart.width - 12) // column_width, 1, 6))
    row_count = -(-len(entries) // column_count)
    legend_height = LINE_HEIGHT * row_count
    chart.height += legend_height
    chart.figure.set_figheight(chart.height / POINTS_PER_INCH)
    chart.set_margins(bottom=chart.margins.bottom + legend_height)
    _draw_legend(chart, entries, 12, chart.margins.bottom - 2, row_count=row_count)


def add_color_bar(chart: Chart, mappable: ScalarMappable, label: str) -> None:
    """Add a color bar for `mappable` at the bottom of the right margin."""
    from matplotlib.ticker import MaxNLocator

    chart.set_margins(right=max(chart.margins.right, COLOR_BAR_WIDTH))
    left, bottom, height = chart.width - chart.margins.right + 22, chart.margins.bottom + 4, COLOR_BAR_HEIGHT - 14
    chart.overlay.add_image(mappable.get_cmap()(np.linspace(1, 0, 256)[:, None]), (left, bottom, 8, height))
    style = {"is_vertical": True, "color": SECONDARY_TEXT_COLOR}
    chart.draw_text(left - 8, bottom, truncate_to_width(label, COLOR_BAR_HEIGHT), **style)
    low, high = mappable.get_clim()
    if low is not None and high is not None and low < high:
        ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
        ticks = ticks[(low <= ticks) & (ticks <= high)]
        positions = np.column_stack([np.full(len(ticks), left + 8), bottom + height * (ticks - low) / (high - low)])
        chart.overlay.add_ticks(positions, [f"{tick:g}".replace("-", "−") for tick in ticks], "right")


def _draw_legend(chart: Chart, entries: Sequence[LegendEntry], left: float, top: float, *, row_count: int) -> None:
    """Draw `entries` in columns of `row_count` entries, from the top left corner (`left`, `top`)."""
    for column in batched(entries, max(row_count, 1), strict=False):
        label_left = left + _LEGEND_KEY_WIDTH + _LEGEND_KEY_GAP
        for row, entry in enumerate(column):
            x, y = left + _LEGEND_KEY_WIDTH * np.array([0, 0.5, 1]), top - LINE_HEIGHT * (row + 0.5)
            style = {"color": entry.color, "marker": entry.marker, "ls": entry.line_style, "ms": entry.size}
            chart.overlay.add_line(x, [y] * 3, markevery=[1], mew=0, **style)
            chart.draw_text(label_left, y, entry.label)
        left = label_left + max(measure_text_width(entry.label) for entry in column) + _LEGEND_COLUMN_GAP


def _truncate_entries(
    entries: Sequence[LegendEntry], max_entries: int, *, max_width: float = _SIDE_LABEL_WIDTH
) -> list[LegendEntry]:
    """Limit the number of entries and the width of their labels. The last entry counts those that are omitted."""
    truncated = [replace(entry, label=truncate_to_width(entry.label, max_width)) for entry in entries[:max_entries]]
    if len(entries) > max_entries:
        truncated[-1] = LegendEntry(f"and {len(entries) - max_entries + 1:,} more", TEXT_COLOR, "")
    return truncated
