"""The number of cells of each type or cluster in each sample, as a table and as a plot."""

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.single_cell.libraries import has_plausible_level_count
from countwise_analyses.kinds.single_cell.spec import SingleCellSpec
from countwise_analyses.kinds.single_cell.summary import SingleCellResult
from countwise_analyses.kinds.single_cell.variables import count_levels, group_kept_cells, read_labeled_groups
from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.formatting import format_count, include_if, truncate_text
from countwise_analyses.reporting.groups import Groups
from countwise_analyses.reporting.labels import label_columns
from countwise_analyses.reporting.legends import add_side_legends
from countwise_analyses.shared.cells.upstream import CLUSTER, list_label_names
from countwise_engine.arrays import Indices
from countwise_engine.clustering.quality import compute_contingency_matrix
from countwise_formats.stored.matrix import LIBRARY, SAMPLE_ANNOTATION

_MAX_PLOTTED_SAMPLES, _MAX_PLOTTED_TYPES = 200, 60
_MAX_SAMPLE_INFORMATION = 0.3  # nats; a variable that splits every type in two has 0.69


class CompositionOptions(PlotOptions):
    """The bars and their colors. The defaults are those of the table `composition`."""

    group_by: str | None = None
    """The variable to group the cells by."""
    color_by: str | None = None
    """The variable to color by."""


def select_sample_variable(cells: pa.Table, spec: SingleCellSpec) -> str | None:
    """Return `spec.composition_by`, or else the first of `library`, `sample` and `spec.batch` that divides `cells`."""
    if spec.composition_by is not None:
        return spec.composition_by
    for name in (LIBRARY, SAMPLE_ANNOTATION, *spec.batch_variables):
        n_levels = count_levels(cells[name]) if name in cells.column_names else 0
        if n_levels > 1 and has_plausible_level_count(n_levels, cells.num_rows):
            return "sample" if name == SAMPLE_ANNOTATION else name
    return None


def build_composition_table(cells: pa.Table, sample_variable: str, type_variable: str) -> pa.Table:
    """Count the kept `cells` for every combination of the two variables, including those with no cells."""
    samples, types = (group_kept_cells(cells, name, "composition_by") for name in (sample_variable, type_variable))
    counts = _count_cells(samples, types)
    sample_codes, type_codes = np.indices(counts.shape).reshape(2, -1)
    return pa.table(
        {
            "sample": pa.array(samples.levels).take(sample_codes),
            type_variable: type_codes + 1 if type_variable == CLUSTER else pa.array(types.levels).take(type_codes),
            "n_cells": counts.ravel(),
            "fraction": (counts / counts.sum(axis=1, keepdims=True)).ravel(),
        }
    )


def describe_sample_effect(cells: pa.Table, sample_variable: str) -> list[str]:
    """Return a note if the clusters of the kept `cells` depend strongly on `sample_variable`."""
    counts = _count_cells(*(group_kept_cells(cells, name, "composition_by") for name in (sample_variable, CLUSTER)))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    is_observed = counts > 0
    half_deviance = counts[is_observed] @ np.log(counts[is_observed] / expected[is_observed])
    # Under independence, the deviance averages its degrees of freedom.
    mutual_information = (half_deviance - np.prod(np.subtract(counts.shape, 1)) / 2) / counts.sum()
    note = (
        f"The clusters depend strongly on {sample_variable[:80]!r}, so one cell type may be split among several "
        "clusters. If the samples share their types, set `batch` to align them."
    )
    return [note] if mutual_information > _MAX_SAMPLE_INFORMATION else []


def plot_composition(result: SingleCellResult, options: CompositionOptions) -> Chart:
    """Draw a stacked bar for each level of `options.group_by`, divided by `options.color_by`."""
    type_variable = options.color_by or list_label_names(result)[-1]
    sample_variable = options.group_by or result.summary.composition_by or type_variable
    samples = read_labeled_groups(result, sample_variable, "group_by")
    types = read_labeled_groups(result, type_variable, "color_by")
    all_counts = _count_cells(samples, types)
    counts = all_counts[:_MAX_PLOTTED_SAMPLES, :_MAX_PLOTTED_TYPES]
    percentages = 100 * counts / all_counts[:_MAX_PLOTTED_SAMPLES].sum(axis=1, keepdims=True)
    caption = "Each bar divides the kept cells of one sample."
    caption += include_if(counts.size < all_counts.size, " Only the first levels are shown.")
    title = f"Composition by {sample_variable}"
    chart = Chart(title, caption, sample_variable, "cells, %", width=FULL_WIDTH, height=380)
    tops = percentages[:, ::-1].cumsum(axis=1)[:, ::-1]  # The first type is on top, as in the legend.
    edges = np.add.outer(np.arange(len(counts)), [-0.42, 0.42]).ravel()
    for type_tops, color in zip(tops.T, types.colors, strict=False):
        heights = np.column_stack([type_tops, np.zeros(len(counts))]).ravel()
        chart.axes.fill_between(edges, heights, step="post", color=color, lw=0)
    chart.axes.set_ylim(0, 100)
    add_side_legends(chart, {type_variable: types.make_legend_entries("s")})
    label_columns(chart, samples.levels[: len(counts)])
    x, codes = np.nonzero(counts)
    chart.set_hover_targets(
        x,
        (tops - percentages / 2)[x, codes],
        lambda index: (
            f"{truncate_text(types.levels[codes[index]], 60)} in {truncate_text(samples.levels[x[index]], 60)}\n"
            f"{format_count(int(counts[x[index], codes[index]]), 'cell')}, {percentages[x[index], codes[index]]:.1f}%"
        ),
    )
    return chart


def _count_cells(samples: Groups, types: Groups) -> Indices:
    return compute_contingency_matrix(samples.codes, types.codes, (len(samples.levels), len(types.levels)))
