"""Helpers for scatter plots with one point per gene."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.columns import get_gene_names
from countwise_analyses.reporting.formatting import truncate_text
from countwise_engine.arrays import Floats

_MAX_TREND_POINTS = 200


def draw_trend(chart: Chart, x: Floats, y: Floats, color: str, line_style: str = "-") -> None:
    """Draw the curve through the points `x` and `y` (genes,), using a subsample that is evenly spaced along `x`."""
    rows = np.flatnonzero(np.isfinite(x + y))
    if len(rows):
        rows = rows[np.argsort(x[rows])]
        rows = rows[np.unique(np.searchsorted(x[rows], np.linspace(x[rows[0]], x[rows[-1]], _MAX_TREND_POINTS)))]
        chart.axes.plot(x[rows], y[rows], color=color, ls=line_style, zorder=3)


def add_gene_tooltips(chart: Chart, genes: pa.Table, x: Floats, y: Floats, metrics: Mapping[str, Floats]) -> None:
    """Give each row of `genes` a tooltip at `x` and `y` (genes,), with its name and its value of each of `metrics`."""
    names, values = get_gene_names(genes).to_numpy(), np.column_stack(list(metrics.values()))
    template = "".join(f"\n{label} {{:.3g}}" for label in metrics)
    chart.set_hover_targets(x, y, lambda row: truncate_text(names[row], 60) + template.format(*values[row].tolist()))
