"""The plot of a `simulate` job."""

import numpy as np

from countwise_analyses.kinds.simulate.summary import SimulateResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import BLUE, GRAY
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.labels import log10_or_nan, set_log_ticks
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.shared.plots.genes import add_gene_tooltips


def plot_true_effects(result: SimulateResult, options: PlotOptions) -> Chart:
    """Plot each gene's true log2 fold change in the first class against its true mean."""
    genes, first_class = result.read_table("truth"), result.summary.classes[0]
    means, fold_changes = get_float_columns(genes, "mean", f"effect:{first_class}")
    x, y, is_de = log10_or_nan(means), np.log2(fold_changes), genes["is_de"].to_numpy()
    chart = Chart(
        f"True effects in {first_class}",
        "The parameters that the counts were drawn from. Each other class has its own effects on the same genes.",
        "mean count",
        "log2 fold change",
    )
    chart.draw_points(x[is_de], y[is_de], BLUE)
    chart.draw_points(x[~is_de], y[~is_de], GRAY)
    add_legend(chart, [LegendEntry("differs between classes", BLUE), LegendEntry("equal in all classes", GRAY)])
    set_log_ticks(chart.axes.xaxis)
    add_gene_tooltips(chart, genes, x, y, {"mean": means, "log2 fold change": y})
    return chart
