"""Dot and violin plots of gene expression in groups of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.single_cell.summary import SingleCellResult
from countwise_analyses.kinds.single_cell.tables import DOT_PLOT_MARKERS_PER_CLUSTER, MARKER_GROUP
from countwise_analyses.kinds.single_cell.variables import format_cluster_labels, read_expression, read_labeled_groups
from countwise_analyses.reporting.chart import FULL_WIDTH, LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import EXPRESSION_COLORMAP, SECONDARY_TEXT_COLOR, TEXT_COLOR
from countwise_analyses.reporting.columns import argsort_stable, find_gene_indices, get_float_columns, get_gene_names
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.figure import make_colormap
from countwise_analyses.reporting.formatting import format_percent, include_if, truncate_text
from countwise_analyses.reporting.labels import label_rows_and_columns
from countwise_analyses.reporting.legends import COLOR_BAR_WIDTH, LegendEntry, add_color_bar, add_side_legends
from countwise_analyses.shared.cells.upstream import CLUSTER, list_label_names
from countwise_engine.arrays import Floats, Indices
from countwise_engine.single_cell.partition import split_by_label

_MAX_GROUPS = 40
_MAX_DOT_PLOT_GENES, _MAX_VIOLIN_PLOT_GENES = 72, 24
_DEFAULT_GENE_COUNT = 8
_MAX_CELLS_PER_GROUP = 2000
_MAX_DOT_AREA = 75  # square points, for a gene that is detected in every cell
_VIOLIN_GRID_SIZE = 40
_VIOLIN_BANDWIDTH = 0.05  # as a fraction of the gene's maximum
_VIOLIN_ROW_HEIGHT = 42  # points


class GeneOptions(PlotOptions):
    """The genes to plot, and the groups of cells. The defaults are the most variable genes, by type or cluster."""

    genes: str | None = None
    """Ids or names of genes, separated by commas."""
    group_by: str | None = None
    """The variable to group the cells by."""


@dataclass(frozen=True, kw_only=True)
class _GroupedExpression:
    variable: str
    levels: list[str]
    colors: list[str]
    gene_names: list[str]
    values: list[Floats]  # per level, (cells, genes)
    caption: str  # on the cells or groups that were left out


def plot_markers(result: SingleCellResult, options: PlotOptions) -> Chart:
    """Draw a dot plot of the top markers of each cluster, or of each level of the spec's `markers_by`."""
    markers = result.read_table("markers")
    if MARKER_GROUP in markers.column_names:
        variable = result.spec.markers_by or CLUSTER
        encoded = markers[MARKER_GROUP].combine_chunks().dictionary_encode()
        levels, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    else:
        variable, levels, codes = CLUSTER, format_cluster_labels(result), markers[CLUSTER].to_numpy() - 1
    n_groups = max(min(len(levels), _MAX_GROUPS), 1)
    markers = markers.append_column("code", pa.array(codes)).filter(codes < n_groups)
    top_markers = markers.filter(pc.field("rank") <= min(_MAX_DOT_PLOT_GENES // n_groups, DOT_PLOT_MARKERS_PER_CLUSTER))
    names_by_id = dict(zip(top_markers["gene"].to_pylist(), get_gene_names(top_markers).to_pylist(), strict=True))
    markers = markers.filter(pc.is_in(markers["gene"], top_markers["gene"]))
    statistics = np.zeros((2, n_groups, len(names_by_id)))
    columns = pc.index_in(markers["gene"], top_markers["gene"].unique()).to_numpy()
    statistics[:, markers["code"].to_numpy(), columns] = get_float_columns(markers, "mean", "detected")
    caption = f"The top markers of each {truncate_text(variable, 40)}." + _describe_omitted_groups(len(levels))
    return _draw_dot_plot("Marker genes", caption, variable, levels[:n_groups], list(names_by_id.values()), statistics)


def plot_dots(result: SingleCellResult, options: GeneOptions) -> Chart:
    """Draw a dot plot of `options.genes` in each level of `options.group_by`."""
    data = _read_grouped_expression(result, options, _MAX_DOT_PLOT_GENES)
    statistics = np.stack([[values.mean(axis=0), (values > 0).mean(axis=0)] for values in data.values], axis=1)
    title = f"Expression by {data.variable}"
    return _draw_dot_plot(title, data.caption, data.variable, data.levels, data.gene_names, statistics)


def plot_violins(result: SingleCellResult, options: GeneOptions) -> Chart:
    """Draw one row of violins for each of `options.genes`, with one violin per level of `options.group_by`."""
    data = _read_grouped_expression(result, options, _MAX_VIOLIN_PLOT_GENES)
    caption = "Each row spans log expression from 0 to the value on its right. Lines are medians." + data.caption
    height = 170 + _VIOLIN_ROW_HEIGHT * max(len(data.gene_names), 3)
    chart = Chart(f"Expression by {data.variable}", caption, data.variable, width=FULL_WIDTH, height=height)
    chart.set_margins(right=34)
    maxima = np.max([values.max(axis=0) for values in data.values], axis=0)
    grid = np.linspace(0, 1, _VIOLIN_GRID_SIZE)
    smoother = np.exp(-0.5 * np.square((grid[:, None] - grid) / _VIOLIN_BANDWIDTH))
    for row, maximum in enumerate(maxima):
        baseline = row + 0.45  # The y axis points down.
        for x, (values, color) in enumerate(zip(data.values, data.colors, strict=True)):
            scaled_values = values[:, row] / (maximum or 1)
            bins = np.rint(scaled_values * (len(grid) - 1)).astype(np.int64)
            density = (smoother @ np.bincount(bins, minlength=len(grid)))[: max(int(bins.max()), 1) + 1]
            half_widths, y = 0.42 * density / density.max(), baseline - 0.9 * grid[: len(density)]
            chart.axes.fill(np.r_[x - half_widths, x + half_widths[::-1]], np.r_[y, y[::-1]], color=color, lw=0)
        medians = np.array([np.median(values[:, row]) for values in data.values]) / (maximum or 1)
        positions = np.arange(len(medians))
        chart.axes.hlines(baseline - 0.9 * medians, positions - 0.15, positions + 0.15, TEXT_COLOR, lw=0.8)
        style = {"size": 7, "color": SECONDARY_TEXT_COLOR, "transform": chart.axes.get_yaxis_transform()}
        chart.draw_text(1.005, row - 0.35, f"{maximum:.1f}", **style)
    label_rows_and_columns(chart, data.gene_names, data.levels)
    return chart


def _read_grouped_expression(result: SingleCellResult, options: GeneOptions, max_genes: int) -> _GroupedExpression:
    genes, variable = result.read_table("genes"), options.group_by or list_label_names(result)[-1]
    if options.genes is None:
        gene_indices = _select_variable_genes(genes).tolist()
    else:
        gene_indices = find_gene_indices(genes, options.genes, max_genes).tolist()
    groups = read_labeled_groups(result, variable, "group_by")
    kept_rows, rng = np.flatnonzero(result.read_table("cells")["kept"].to_numpy()), np.random.default_rng(0)
    members = split_by_label(groups.codes)[:_MAX_GROUPS]
    samples = [kept_rows[rng.permutation(indices)[:_MAX_CELLS_PER_GROUP]] for indices in members]
    values = read_expression(result, np.concatenate(samples), gene_indices)
    is_sampled = max(map(len, members)) > _MAX_CELLS_PER_GROUP
    return _GroupedExpression(
        variable=variable,
        levels=groups.levels[:_MAX_GROUPS],
        colors=groups.colors[:_MAX_GROUPS],
        gene_names=get_gene_names(genes).take(gene_indices).to_pylist(),
        values=np.split(values, np.cumsum(list(map(len, samples)))[:-1]),
        caption=include_if(is_sampled, f" Each group is represented by up to {_MAX_CELLS_PER_GROUP:,} random cells.")
        + _describe_omitted_groups(len(groups.levels)),
    )


def _select_variable_genes(genes: pa.Table) -> Indices:
    variances, trend = get_float_columns(genes, "variance", "variance_trend")
    return argsort_stable(trend - variances)[:_DEFAULT_GENE_COUNT]


def _describe_omitted_groups(group_count: int) -> str:
    return include_if(group_count > _MAX_GROUPS, f" Only the first {_MAX_GROUPS} of {group_count:,} groups are shown.")


def _draw_dot_plot(
    title: str, caption: str, variable: str, levels: Sequence[str], gene_names: Sequence[str], statistics: Floats
) -> Chart:
    """Draw `statistics` (2, levels, genes): the mean expression as color, and the detected fraction as area."""
    caption = f"{caption} Color is the mean expression, scaled to the range of each gene.".lstrip()
    height = 170 + 1.2 * LINE_HEIGHT * max(len(levels), 10)
    chart = Chart(title, caption, y_label=variable, width=FULL_WIDTH, height=height)
    if not gene_names:
        chart.show_placeholder("No gene distinguishes these groups.")
        return chart
    means, detected = statistics
    scaled_means = (means - means.min(axis=0)) / np.maximum(np.ptp(means, axis=0), 1e-9)
    y, x = np.indices(means.shape).reshape(2, -1)
    style: dict[str, Any] = {"cmap": make_colormap(EXPRESSION_COLORMAP), "vmin": 0, "vmax": 1, "linewidths": 0}
    dots = chart.axes.scatter(x, y, _MAX_DOT_AREA * detected.ravel(), scaled_means.ravel(), rasterized=True, **style)
    chart.set_margins(right=COLOR_BAR_WIDTH)
    size_entries = [
        LegendEntry(format_percent(fraction), SECONDARY_TEXT_COLOR, size=(_MAX_DOT_AREA * fraction) ** 0.5)
        for fraction in (0.1, 0.5, 1)
    ]
    add_side_legends(chart, {"detected in": size_entries})
    label_rows_and_columns(chart, levels, gene_names)
    add_color_bar(chart, dots, "relative mean")
    chart.set_hover_targets(
        x,
        y,
        lambda index: (
            f"{truncate_text(gene_names[x[index]], 60)} in {truncate_text(variable, 40)} "
            f"{truncate_text(levels[y[index]], 60)}\n"
            f"detected in {detected.flat[index]:.0%} of its cells\nmean {means.flat[index]:.2f}"
        ),
    )
    return chart
