"""The heatmap of a `de` job's most significant genes, or of genes that the caller names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.de.contrast_view import ContrastView, DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.counts import read_gene_counts
from countwise_analyses.kinds.de.sample_groups import cross_columns, get_variable_columns
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import FULL_WIDTH, LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import DIVERGING_COLORMAP
from countwise_analyses.reporting.columns import find_gene_indices
from countwise_analyses.reporting.formatting import format_count, include_if, truncate_text
from countwise_analyses.reporting.heatmaps import (
    STRIP_HEIGHT,
    draw_color_strip,
    draw_heatmap,
    set_heatmap_hover_targets,
)
from countwise_analyses.reporting.labels import label_rows_and_columns
from countwise_analyses.reporting.legends import COLOR_BAR_HEIGHT, COLOR_BAR_WIDTH, add_color_bar, add_side_legends
from countwise_engine.arrays import Floats, Indices

_TOP_GENE_COUNT = 30
_MAX_NAMED_GENES = 200
_MAX_Z_SCORE = 2.5
_COLOR_CAPTION = "Color is log expression, in standard deviations from the gene's mean."


class HeatmapOptions(DeContrastOptions):
    """The options of the `heatmap` plot."""

    genes: str | None = None
    """Up to 200 gene ids or names for a `heatmap` plot, separated by commas. The default is the top 30."""


def plot_heatmap(result: DeResult, options: HeatmapOptions) -> Chart:
    """Plot the standardized log counts of the top genes in the compared samples, or of `options.genes` in all."""
    contrast, samples = open_contrast(result, options.contrast), result.read_table("samples")
    if options.genes is None:
        rows = _select_top_genes(contrast, result.read_table("top_counts"))
        title, caption = contrast.format_title("Top genes"), _describe_top_genes(contrast, rows)
    else:
        rows = find_gene_indices(contrast.table, options.genes, _MAX_NAMED_GENES)
        title, caption = "Expression of the selected genes", _COLOR_CAPTION
    chart = Chart(title, caption, width=FULL_WIDTH, height=max(130 + LINE_HEIGHT * len(rows), 300))
    if not len(rows):
        chart.show_placeholder("No gene could be tested.")
        return chart

    factors, covariates = get_variable_columns(result, samples, contrast.summary.variables)
    groups = cross_columns(factors) if factors else None
    sample_order = np.lexsort([*reversed(covariates.values()), *([groups.codes] if groups else [])])
    levels, first_variable = contrast.summary.compared_levels or contrast.summary.levels, contrast.summary.variables[0]
    if levels and first_variable in factors and options.genes is None:
        sample_order = sample_order[pc.is_in(factors[first_variable], pa.array(levels)).to_numpy()[sample_order]]
    counts = read_gene_counts(result, contrast.table, rows)[:, sample_order]
    logs = np.log2(counts + 1)
    z_scores = (logs - logs.mean(axis=1, keepdims=True)) / np.maximum(logs.std(axis=1, keepdims=True), 1e-9)
    gene_order = _order_by_peak(z_scores) if options.genes is None else np.arange(len(rows))
    gene_names, counts = contrast.get_gene_names(rows[gene_order]), counts[gene_order]
    sample_ids = samples["sample"].take(sample_order).to_pylist()

    image = draw_heatmap(chart, z_scores[gene_order], DIVERGING_COLORMAP, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    chart.set_margins(top=30 + STRIP_HEIGHT, bottom=100, right=COLOR_BAR_WIDTH)
    if groups:
        entries = groups.make_legend_entries("s")
        legend = [entries[code] for code in np.unique(groups.codes[sample_order])]
        add_side_legends(chart, {", ".join(factors): legend}, reserved_height=COLOR_BAR_HEIGHT)
    if covariates:
        chart.x_label = f"samples by increasing {next(iter(covariates))}"
    label_rows_and_columns(chart, gene_names, sample_ids)
    add_color_bar(chart, image, "standard deviations")
    if groups:
        draw_color_strip(chart, groups.member_colors[sample_order])

    def format_tooltip(row: int, column: int) -> str:
        gene, sample = truncate_text(gene_names[row], 60), truncate_text(sample_ids[column], 60)
        return f"{gene}\n{sample}\ncount {counts[row, column]:,.1f}"

    set_heatmap_hover_targets(chart, counts.shape, format_tooltip)
    return chart


def _select_top_genes(contrast: ContrastView, top_counts: pa.Table) -> Indices:
    """Return the rows of the contrast's table with the smallest p-values, among the genes in `top_counts`."""
    rows = contrast.ranked_rows[: len(contrast.table) - contrast.table["pvalue"].null_count]
    is_stored = pc.is_in(contrast.table["gene"], top_counts.column(0)).to_numpy()
    return rows[is_stored[rows]][:_TOP_GENE_COUNT]


def _describe_top_genes(contrast: ContrastView, rows: Indices) -> str:
    discovery_count = int(np.isin(rows, contrast.discovery_rows).sum())
    discoveries = format_count(discovery_count, "discovery", "discoveries")
    return (
        f"The {format_count(len(rows), 'gene')} with the smallest p-values"
        f"{include_if(discovery_count < len(rows), f', including {discoveries}')}. {_COLOR_CAPTION} "
        "The genes were selected because they differ, so a pattern here is not independent evidence."
    )


def _order_by_peak(z_scores: Floats) -> Indices:
    """Sort the rows by the weighted mean position of their high values, so that similar profiles are adjacent."""
    weights = np.maximum(z_scores, 0) ** 2
    return np.argsort(weights @ np.arange(z_scores.shape[1]) / np.maximum(weights.sum(axis=1), 1e-9), kind="stable")
