"""Plots of the test results of a `de` job's contrasts."""

import math

import numpy as np

from countwise_analyses.kinds.de.contrast_view import ContrastView, DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.strata import StratumOptions, select_stratum
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import FULL_WIDTH, LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import BLUE, GRAY, GREEN, SECONDARY_TEXT_COLOR, VERMILION
from countwise_analyses.reporting.columns import get_float_columns, get_gene_names
from countwise_analyses.reporting.formatting import format_count, include_if, truncate_text
from countwise_analyses.reporting.labels import label_points, label_rows, log10_or_nan, set_log_ticks
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.shared.plots.pvalues import build_pvalue_histogram
from countwise_engine.arrays import Floats
from countwise_engine.errors import InvalidInputError

_MAX_LABELED_GENES = 10
_MAX_BARS = 40
_MIN_PVALUE = 1e-300


def plot_volcano(result: DeResult, options: DeContrastOptions) -> Chart:
    """Plot each gene's −log10 p-value against its log2 fold change."""
    contrast = _open_fold_change_contrast(result, options.contrast)
    log2_fold_changes, pvalues = get_float_columns(contrast.table, "log2FoldChange", "pvalue")
    x_label = "log2 fold change"
    if levels := contrast.summary.levels:
        x_label += f", {' / '.join(truncate_text(level, 18) for level in levels)}"
    chart = Chart(
        contrast.format_title("Volcano"),
        f"Colored genes are discoveries, with an adjusted p-value of at most {contrast.alpha:g}."
        + include_if((pvalues < _MIN_PVALUE).any(), f" P-values under {_MIN_PVALUE:g} are drawn at that value."),
        x_label,
        "−log10 p-value",
    )
    y = -np.log10(np.maximum(pvalues, _MIN_PVALUE))
    x_limits = _compute_symmetric_limits(log2_fold_changes[np.isfinite(y)])
    chart.axes.set(xlim=x_limits, ylim=(0, 1.06 * np.nanmax(np.append(y, 2))))
    _draw_genes(chart, contrast, log2_fold_changes, y)
    top_rows = contrast.discovery_rows[:_MAX_LABELED_GENES]
    label_points(chart, log2_fold_changes[top_rows], y[top_rows], contrast.get_gene_names(top_rows))
    return chart


def plot_ma(result: DeResult, options: DeContrastOptions) -> Chart:
    """Plot each gene's shrunken log2 fold change against its mean normalized count."""
    contrast = _open_fold_change_contrast(result, options.contrast)
    means, log2_fold_changes = get_float_columns(contrast.table, "baseMean", "log2FoldChangeShrunk")
    chart = Chart(
        contrast.format_title("MA"),
        "Shrinkage moves uncertain fold changes, such as those of genes with few reads, towards zero.",
        "mean normalized count",
        "shrunken log2 fold change",
    )
    chart.axes.set_ylim(_compute_symmetric_limits(log2_fold_changes))
    _draw_genes(chart, contrast, log10_or_nan(means), log2_fold_changes)
    chart.axes.axhline(0, color=SECONDARY_TEXT_COLOR, lw=0.6, zorder=3)
    set_log_ticks(chart.axes.xaxis)
    return chart


def plot_pvalues(result: DeResult, options: DeContrastOptions) -> Chart:
    """Plot the histogram of the tested genes' p-values."""
    contrast = open_contrast(result, options.contrast)
    pvalues, padj = get_float_columns(contrast.table, "pvalue", "padj")
    is_tested = np.isfinite(padj)
    is_discovery = padj[is_tested] <= contrast.alpha
    return build_pvalue_histogram(contrast.format_title("P-values"), pvalues[is_tested], is_discovery, "genes")


def plot_discoveries(result: DeResult, options: StratumOptions) -> Chart:
    """Plot the number of discoveries in each contrast, and in each stratum unless one is requested, by direction."""
    summary = (result if options.stratum is None else select_stratum(result, options.stratum)).summary
    all_bars = [
        (stratum.name + include_if(len(summary.contrasts) > 1, f": {contrast.compared}"), contrast)
        for stratum in summary.strata
        if stratum.summary is not None
        for contrast in stratum.summary.contrasts
    ] or [(contrast.compared, contrast) for contrast in summary.contrasts]
    min_discoveries = sorted(contrast.discoveries for _, contrast in all_bars)[-_MAX_BARS:][0]
    labels, contrasts = zip(
        *[bar for bar in all_bars if bar[1].discoveries >= min_discoveries][:_MAX_BARS], strict=True
    )
    is_truncated = len(contrasts) < len(all_bars)
    chart = Chart(
        f"The {len(contrasts)} contrasts with the most discoveries"
        if is_truncated
        else f"Discoveries in each {'stratum' if summary.strata else 'contrast'}",
        "The p-values of each contrast are adjusted separately.",
        "genes",
        width=FULL_WIDTH,
        height=90 + 1.5 * LINE_HEIGHT * len(contrasts),
    )
    up, down, totals = np.array([(item.up or 0, item.down or 0, item.discoveries) for item in contrasts]).T
    legend, offsets = [], np.zeros(len(contrasts))
    for label, color, counts in (
        ("down", BLUE, down),
        ("up", VERMILION, up),
        ("any change", GREEN, totals - up - down),
    ):
        if counts.any():
            chart.axes.barh(range(len(contrasts)), counts, 0.7, offsets, color=color)
            legend.append(LegendEntry(label, color, "s"))
            offsets = offsets + counts
    add_legend(chart, legend)
    chart.axes.set_xlim(0, 1.08 * max(totals.max(), 5))
    label_rows(chart, labels, max_width=300)
    for total, (x, y) in zip(totals, chart.convert_to_points(totals, range(len(contrasts))), strict=True):
        chart.draw_text(x + 4, y, f"{total:,}", color=SECONDARY_TEXT_COLOR)
    return chart


def _open_fold_change_contrast(result: DeResult, name: str | None) -> ContrastView:
    """Open the contrast `name`, which must have a fold change. The default is the first that has one."""
    if name is None:
        name = next(summary.name for summary in result.summary.contrasts if summary.has_fold_change)
    contrast = open_contrast(result, name)
    if not contrast.summary.has_fold_change:
        detail = f"The contrast {name!r} has no fold change to draw. Request its `pvalues` or `heatmap` plot."
        raise InvalidInputError("no_fold_change", detail, fields=["contrast"])
    return contrast


def _compute_symmetric_limits(values: Floats) -> tuple[float, float]:
    limit = 1.08 * (np.nanmax(np.abs(np.append(values, 0))) or 1)
    return -limit, limit


def _draw_genes(chart: Chart, contrast: ContrastView, x: Floats, y: Floats) -> None:
    """Draw each gene at `x` and `y` (genes,), with discoveries colored by direction, and add legend and tooltips."""
    log2_fold_changes, padj = get_float_columns(contrast.table, "log2FoldChange", "padj")
    is_finite, is_discovery = np.isfinite(x + y), padj <= contrast.alpha
    discovery_size = np.clip(14 / (is_discovery.sum() + 1) ** 0.22, 2, 4)
    for color, size, mask in (
        (GRAY, 2, ~is_discovery),
        (BLUE, discovery_size, is_discovery & (log2_fold_changes < 0)),
        (VERMILION, discovery_size, is_discovery & (log2_fold_changes > 0)),
    ):
        chart.draw_points(x[mask & is_finite], y[mask & is_finite], color, size)
    if not is_finite.any():
        chart.show_placeholder("No gene could be tested.")
    add_legend(
        chart,
        [
            LegendEntry(f"{format_count(contrast.summary.down or 0, 'gene')} down", BLUE),
            LegendEntry(f"{format_count(contrast.summary.up or 0, 'gene')} up", VERMILION),
            LegendEntry("not significant", GRAY),
        ],
    )

    rows, names = contrast.ranked_rows, get_gene_names(contrast.table).to_numpy()

    def format_tooltip(rank: int) -> str:
        row = rows.item(rank)
        significance = "no adjusted p-value" if math.isnan(value := padj.item(row)) else f"adjusted p {value:.2g}"
        return f"{truncate_text(names[row], 60)}\nlog2 fold change {log2_fold_changes.item(row):.2f}\n{significance}"

    chart.set_hover_targets(x[rows], y[rows], format_tooltip)
