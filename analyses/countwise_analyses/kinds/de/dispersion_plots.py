"""Plots of the variability of a `de` job's genes against their means."""

import numpy as np

from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import BLUE, GRAY, VERMILION
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.labels import log10_or_nan, set_log_ticks
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.shared.plots.genes import add_gene_tooltips, draw_trend

_MIN_DISPERSION = 1e-4


def plot_mean_variance(result: DeResult, options: PlotOptions) -> Chart:
    """Plot each gene's variance against its mean, with the Poisson and negative binomial expectations."""
    genes = result.read_table("genes")
    means, variances, trend = get_float_columns(genes, "mean", "variance", "dispersion_trend")
    chart = Chart(
        "Variance against mean",
        "With counting noise alone, genes would lie on the Poisson line. The negative binomial curve adds the typical "
        "variation between replicates; genes that also differ between groups lie above it.",
        "mean normalized count",
        "variance over all samples",
    )
    x, y = log10_or_nan(means), log10_or_nan(variances)
    chart.draw_points(x, y, GRAY)
    draw_trend(chart, x, x, BLUE, "--")
    draw_trend(chart, x, log10_or_nan(means + trend * means**2), VERMILION)
    add_legend(
        chart,
        [LegendEntry("Poisson, μ", BLUE, "", "--"), LegendEntry("negative binomial, μ + φμ²", VERMILION, "", "-")],
    )
    set_log_ticks(chart.axes.xaxis)
    set_log_ticks(chart.axes.yaxis)
    add_gene_tooltips(chart, genes, x, y, {"mean": means, "variance": variances})
    return chart


def plot_dispersion(result: DeResult, options: PlotOptions) -> Chart:
    """Plot each gene's dispersion before and after shrinkage against its mean, with the trend."""
    genes = result.read_table("genes")
    means, gene_wise, trend, shrunken = get_float_columns(
        genes, "mean", "dispersion_gene", "dispersion_trend", "dispersion"
    )
    chart = Chart(
        "Dispersion shrinkage",
        "A few replicates give an imprecise estimate of a gene's dispersion, so each estimate is shrunk towards the "
        f"trend of all genes. Estimates under {_MIN_DISPERSION:g} are drawn at that value.",
        "mean normalized count",
        "dispersion φ",
    )
    x = log10_or_nan(means)
    gene_wise_y, trend_y, shrunken_y = np.log10(np.maximum([gene_wise, trend, shrunken], _MIN_DISPERSION))
    chart.draw_points(x, gene_wise_y, GRAY, 1.8)
    chart.draw_points(x, shrunken_y, BLUE, 1.5)
    draw_trend(chart, x, trend_y, VERMILION)
    add_legend(
        chart,
        [
            LegendEntry("gene-wise", GRAY),
            LegendEntry("after shrinkage", BLUE),
            LegendEntry("trend", VERMILION, "", "-"),
        ],
    )
    chart.set_margins(left=56)
    set_log_ticks(chart.axes.xaxis)
    set_log_ticks(chart.axes.yaxis)
    add_gene_tooltips(chart, genes, x, shrunken_y, {"mean": means, "gene-wise": gene_wise, "after shrinkage": shrunken})
    return chart
