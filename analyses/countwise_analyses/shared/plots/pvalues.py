"""The histogram of p-values."""

import numpy as np

from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import BLUE, GRAY, TEXT_COLOR
from countwise_analyses.reporting.legends import LegendEntry, add_legend
from countwise_engine.arrays import Floats, Mask

_BIN_EDGES = np.linspace(0, 1, 41)


def build_pvalue_histogram(
    title: str, pvalues: Floats, is_discovery: Mask, unit: str, pi0: float | None = None
) -> Chart:
    """Return a histogram of the finite `pvalues` (tests,), with those where `is_discovery` highlighted.

    `unit` is the plural noun for the tests, such as "genes". `pi0`, the fraction of true nulls, is drawn as a line.
    """
    chart = Chart(
        title,
        f"The p-values of {unit} with no effect are uniformly distributed, and true effects add a peak near 0. "
        "A peak elsewhere, or a rise towards 1, suggests that the test doesn't suit the data.",
        "p-value",
        unit,
    )
    legend = [LegendEntry("discoveries", BLUE, "s"), LegendEntry(f"other {unit}", GRAY, "s")]
    for color, values in ((GRAY, pvalues), (BLUE, pvalues[is_discovery])):
        counts = np.append(np.histogram(values, _BIN_EDGES)[0], 0)
        chart.axes.fill_between(_BIN_EDGES, counts, step="post", color=color, lw=0)
    chart.draw_separators(_BIN_EDGES[1:-1], lw=0.6, transform=chart.axes.get_xaxis_transform())
    if pi0 is not None:
        chart.axes.axhline(pi0 * len(pvalues) / (len(_BIN_EDGES) - 1), color=TEXT_COLOR, lw=1, ls="--")
        legend.append(LegendEntry(f"true nulls, π0 = {pi0:.2f}", TEXT_COLOR, "", "--"))
    chart.axes.set(xlim=(0, 1), ylim=(0, max(chart.axes.get_ylim()[1], 1)))
    chart.axes.locator_params(axis="y", integer=True)
    add_legend(chart, legend)
    if not len(pvalues):
        chart.show_placeholder(f"None of the {unit} could be tested.")
    return chart
