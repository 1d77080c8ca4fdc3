"""The plots of a `single_cell` job. Those of quality control and the components are drawn here."""

from typing import Any

import numpy as np

from countwise_analyses.kinds.single_cell.composition import CompositionOptions, plot_composition
from countwise_analyses.kinds.single_cell.embedding_plot import EmbeddingOptions, plot_embedding
from countwise_analyses.kinds.single_cell.gene_plots import GeneOptions, plot_dots, plot_markers, plot_violins
from countwise_analyses.kinds.single_cell.summary import SingleCellResult
from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.colors import (
    BLUE,
    GRAY,
    TEXT_COLOR,
    VERMILION,
)
from countwise_analyses.reporting.columns import get_float_columns, get_gene_names
from countwise_analyses.reporting.content import Plot, PlotOptions, require_table
from countwise_analyses.reporting.figure import FONT_SIZE
from countwise_analyses.reporting.formatting import format_percent, include_if
from countwise_analyses.reporting.labels import label_points, set_log_ticks
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.result import JobOutline
from countwise_analyses.shared.plots.genes import add_gene_tooltips, draw_trend

_HISTOGRAM_BINS = 60
_PANEL_GAP = 48  # points
_MAX_THRESHOLD_LINES = 20


def plot_quality(result: SingleCellResult, options: PlotOptions) -> Chart:
    """Plot a histogram of each quality metric, for kept and dropped cells, with the thresholds of each library."""
    cells, qc = result.read_table("cells"), result.summary.qc
    is_kept, batches = cells["kept"].to_numpy(), qc.limits[:_MAX_THRESHOLD_LINES]
    panels: list[tuple[str, str, list[float | None]]] = [
        ("total_count", "total count", [batch.min_counts for batch in batches]),
        ("n_genes", "genes detected", [batch.min_genes for batch in batches]),
    ]
    if qc.n_mito_genes:
        panels.append(("mito_fraction", "mitochondrial counts, %", [batch.max_mito_fraction for batch in batches]))
    caption = f"Dashed lines are the thresholds{include_if(len(qc.limits) > 1, ', one per library')}."
    chart = Chart("Quality of the cells", caption, y_label="cells", width=FULL_WIDTH, height=240)
    chart.set_margins(left=62)
    add_legend(
        chart,
        [
            LegendEntry(f"{is_kept.sum():,} kept", BLUE, "s"),
            LegendEntry(f"{(~is_kept).sum():,} dropped", VERMILION, "s"),
        ],
    )
    left, bottom, width, height = chart.axes_bounds
    chart.axes.remove()
    panel_width = (width + _PANEL_GAP) / len(panels) - _PANEL_GAP
    for index, (column, label, batch_thresholds) in enumerate(panels):
        panel_left = left + index * (panel_width + _PANEL_GAP)
        axes = chart.add_axes(panel_left, bottom, panel_width, height)
        chart.draw_text(panel_left + panel_width / 2, 11, label, size=FONT_SIZE, ha="center")
        is_fraction = column == "mito_fraction"
        values, thresholds = (
            100 * np.nan_to_num(array) if is_fraction else np.log10(np.maximum(array, 1))
            for array in (*get_float_columns(cells, column), np.array(batch_thresholds, float))
        )
        all_counts, edges = np.histogram(values, _HISTOGRAM_BINS)
        kept_counts, _ = np.histogram(values[is_kept], _HISTOGRAM_BINS, (edges[0], edges[-1]))
        for counts, color in ((all_counts, VERMILION), (kept_counts, BLUE)):
            axes.fill_between(edges, np.append(counts, 0), step="post", color=color, lw=0)
        # The y axis is clipped because empty droplets can outnumber the cells a hundredfold.
        y_max = 1.05 * min(all_counts.max(), 3 * kept_counts.max())
        axes.vlines(thresholds[(thresholds > 0) & (thresholds < 100)], 0, y_max, TEXT_COLOR, linestyles="--", lw=0.8)
        axes.set_ylim(0, y_max)
        axes.locator_params(axis="y", nbins=4, integer=True)
        if not is_fraction:
            set_log_ticks(axes.xaxis, max_ticks=5)
    return chart


def plot_gene_variance(result: SingleCellResult, options: PlotOptions) -> Chart:
    """Plot each gene's variance against its mean, with the technical trend and the selected genes."""
    genes = result.read_table("genes")
    means, variances, trend = get_float_columns(genes, "mean", "variance", "variance_trend")
    is_selected = genes["highly_variable"].to_numpy()
    chart = Chart(
        "Variable genes",
        "The principal components are computed from the genes whose variance most exceeds the technical trend.",
        "mean log-normalized expression",
        "variance",
    )
    chart.draw_points(means[~is_selected], variances[~is_selected], GRAY, 2.6)
    chart.draw_points(means[is_selected], variances[is_selected], BLUE, 2.6)
    draw_trend(chart, means, trend, VERMILION)
    add_legend(
        chart,
        [
            LegendEntry(f"{is_selected.sum():,} selected", BLUE),
            LegendEntry("other genes", GRAY),
            LegendEntry("trend", VERMILION, "", "-"),
        ],
    )
    add_gene_tooltips(chart, genes, means, variances, {"mean": means, "variance": variances})
    top_genes = np.argsort(trend - variances)[:10]
    label_points(chart, means[top_genes], variances[top_genes], get_gene_names(genes).take(top_genes).to_pylist())
    return chart


def plot_variance_explained(result: SingleCellResult, options: PlotOptions) -> Chart:
    """Plot the percentage of the variance that each principal component explains (a scree plot)."""
    ratios, cumulative_ratios = get_float_columns(result.read_table("variance"), "variance_ratio", "cumulative_ratio")
    chart = Chart(
        "Variance explained",
        f"The {len(ratios)} components explain {format_percent(min(cumulative_ratios[-1], 1))} of the variance of the "
        "variable genes. Components in the flat part of the curve are mostly noise.",
        "principal component",
        "variance explained, %",
    )
    x = np.arange(len(ratios)) + 1
    chart.axes.plot(x, 100 * ratios, color=BLUE, marker="o", ms=3.5, lw=1)
    chart.axes.set(ylim=(0, None), xlim=(0, len(x) + 1))
    chart.axes.locator_params(axis="x", integer=True)
    chart.set_hover_targets(
        x, 100 * ratios, lambda row: f"PC{row + 1}: {ratios[row]:.1%}\ncumulative {cumulative_ratios[row]:.1%}"
    )
    return chart


def has_markers(outline: JobOutline) -> bool:
    """Return whether the job `outline` ranked marker genes, which takes two clusters or a `markers_by`."""
    has_groups = outline.summary["n_clusters"] > 1 or outline.spec.get("markers_by") is not None
    return "markers" in outline.table_names and has_groups


PLOTS: dict[str, Plot[Any]] = {
    "map": Plot(plot_embedding, EmbeddingOptions, lambda outline: outline.spec["embedding"] != "none"),
    "markers": Plot(plot_markers, PlotOptions, has_markers),
    "dot": Plot(plot_dots, GeneOptions),
    "violin": Plot(plot_violins, GeneOptions),
    "composition": Plot(plot_composition, CompositionOptions, require_table("composition")),
    "quality": Plot(plot_quality, PlotOptions),
    "gene-variance": Plot(plot_gene_variance, PlotOptions),
    "variance-explained": Plot(plot_variance_explained, PlotOptions),
}
