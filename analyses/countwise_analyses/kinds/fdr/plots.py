"""The plots of an `fdr` job."""

import numpy as np

from countwise_analyses.kinds.fdr.summary import FdrResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import BLUE, SECONDARY_TEXT_COLOR, TEXT_COLOR, VERMILION
from countwise_analyses.reporting.columns import argsort_stable, get_float_columns
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.formatting import truncate_text
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_analyses.shared.plots.pvalues import build_pvalue_histogram
from countwise_engine.stats.fdr import harmonic_number

_MAX_STEPS = 600
_MAX_MARKED_TESTS = 100


def plot_pvalues(result: FdrResult, options: PlotOptions) -> Chart:
    """Plot the histogram of the p-values, with the level expected of the true nulls."""
    tests = result.read_table("tests").select(["pvalue", "discovery"]).drop_null()
    pvalues, is_discovery = (column.to_numpy() for column in tests.columns)
    return build_pvalue_histogram("P-values", pvalues, is_discovery, "tests", result.summary.pi0)


def plot_distribution(result: FdrResult, options: PlotOptions) -> Chart:
    """Plot the empirical distribution function of the p-values, up to a little past the discovery threshold."""
    tests, summary = result.read_table("tests"), result.summary
    n_tests, discovery_count, threshold = summary.n_tests, summary.discoveries, summary.threshold
    (pvalues,) = get_float_columns(tests, "pvalue")
    order = argsort_stable(pvalues)[:n_tests]
    pvalues = pvalues[order]
    corrections = {"bh": 1, "by": float(harmonic_number(n_tests)), "storey": summary.pi0}
    # The critical value of the k-th smallest p-value is k * step.
    step = result.spec.alpha / n_tests / corrections[result.spec.fdr_method]

    min_visible_count = min(max(2 * discovery_count, 20), n_tests)
    if discovery_count > 10:
        x_max = 2.5 * threshold
    else:
        x_max = 1.05 * max(pvalues[min_visible_count - 1], step * min_visible_count)
    x_max = min(x_max, 1.02)
    visible_count = int(np.searchsorted(pvalues, x_max, side="right"))
    ranks = np.unique(np.append(np.linspace(1, visible_count, _MAX_STEPS).astype(int), max(discovery_count, 1)))
    x, y = pvalues[ranks - 1], ranks / n_tests

    chart = Chart(
        "Discovery threshold",
        "The discoveries are the tests up to θ*, the last point at which the curve reaches the decision line."
        if discovery_count
        else "The curve never reaches the decision line, so there are no discoveries.",
        "p-value θ",
        "fraction of tests with p ≤ θ",
    )
    chart.set_margins(left=62, right=22)
    chart.axes.step([0, *x, x_max], [0, *y, y[-1]], where="post", color=BLUE)
    if visible_count <= _MAX_MARKED_TESTS:
        chart.draw_points(x, y, BLUE, 4, clip_on=False)
    chart.axes.plot([0, x_max], [0, x_max / step / n_tests], color=VERMILION, lw=1.2)
    chart.axes.set(xlim=(0, x_max), ylim=(0, 1.25 * y[-1]))
    chart.axes.locator_params(axis="x", nbins=4)
    legend = [LegendEntry("observed", BLUE, "", "-"), LegendEntry("decision line", VERMILION, "", "-")]
    if discovery_count:
        chart.axes.plot([threshold] * 2, [0, discovery_count / n_tests], color=SECONDARY_TEXT_COLOR, lw=1, ls=":")
        chart.draw_points(np.array([threshold]), np.array([discovery_count / n_tests]), TEXT_COLOR, 6, zorder=3)
        legend.append(LegendEntry(f"θ* = {threshold:.3g}", TEXT_COLOR))
    add_legend(chart, legend)
    ids = tests["id"].take(order[ranks - 1])
    chart.set_hover_targets(
        x, y, lambda index: f"{truncate_text(ids[index].as_py(), 60)}\np {x[index]:.3g}, rank {ranks[index]:,}"
    )
    return chart
