"""The plots of a `pseudobulk` job."""

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.pseudobulk.summary import PseudobulkResult
from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.colors import BLUE
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import Plot, PlotOptions
from countwise_analyses.reporting.formatting import format_count, truncate_text
from countwise_analyses.reporting.groups import Groups, is_grouping
from countwise_analyses.reporting.labels import label_columns, set_log_ticks
from countwise_analyses.reporting.legends import add_side_legends


def plot_cell_counts(result: PseudobulkResult, options: PlotOptions) -> Chart:
    """Plot the number of cells per sample.

    The grouping variable with the most levels is on the x axis, and the one with the fewest sets the color.
    """
    samples = result.read_table("samples")
    (n_cells,), sample_ids = get_float_columns(samples, "n_cells"), samples["sample"].to_pylist()
    key_names = list_key_names(samples)
    x_variable, *other_variables = sorted(key_names, key=lambda name: -len(samples[name].unique())) or ["sample"]
    caption = "Each point is a sample. Sums over few cells are noisy."
    chart = Chart("Cells per sample", caption, x_variable, "cells", width=FULL_WIDTH, height=340)
    chart.set_margins(left=60, bottom=110)
    x_groups = Groups.from_column(samples[x_variable])
    x, y = x_groups.codes + x_groups.compute_jitter(), np.log10(n_cells)
    if color_variable := next((name for name in reversed(other_variables) if is_grouping(samples[name])), None):
        color_groups = Groups.from_column(samples[color_variable])
        chart.draw_samples(x, y, c=color_groups.member_colors)
        add_side_legends(chart, {color_variable: color_groups.make_legend_entries()})
    else:
        chart.draw_samples(x, y, color=BLUE)
    label_columns(chart, x_groups.levels)
    set_log_ticks(chart.axes.yaxis)
    chart.set_hover_targets(
        x, y, lambda row: f"{truncate_text(sample_ids[row], 60)}\n{format_count(int(n_cells[row]), 'cell')}"
    )
    return chart


def list_key_names(samples: pa.Table) -> list[str]:
    """Return the columns of the job's table `samples` by which the cells were grouped."""
    return samples.column_names[1 : samples.column_names.index("n_cells")]


PLOTS = {"cells": Plot(plot_cell_counts, PlotOptions)}
