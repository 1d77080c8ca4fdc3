"""Plots that relate the samples of a `de` job to each other and to the sheet's variables."""

import numpy as np
import pyarrow.compute as pc

from countwise_analyses.kinds.de.strata import StratumOptions
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import COUNT_COLORMAP, SEQUENTIAL_COLORMAP
from countwise_analyses.reporting.columns import check_color_variable
from countwise_analyses.reporting.formatting import format_percent, include_if, truncate_text
from countwise_analyses.reporting.groups import Groups, parse_variable
from countwise_analyses.reporting.heatmaps import (
    STRIP_HEIGHT,
    annotate_heatmap,
    draw_color_strip,
    draw_heatmap,
    set_heatmap_hover_targets,
)
from countwise_analyses.reporting.labels import label_columns, label_rows
from countwise_analyses.reporting.legends import COLOR_BAR_HEIGHT, COLOR_BAR_WIDTH, add_color_bar, add_side_legends
from countwise_analyses.shared.plots.samples import SampleColorOptions
from countwise_engine.clustering.tree import build_tree

_MAX_PLOTTED_VARIABLES = 20
_MIN_ASSOCIATION_R_SQUARED, _MAX_ASSOCIATION_PVALUE = 0.3, 0.01


class SampleOptions(SampleColorOptions, StratumOptions):
    """The options of a plot of a `de` job's samples."""


def find_component_variables(result: DeResult) -> dict[str, tuple[str, float]]:
    """Map each principal component that a variable clearly explains to the best such variable and its adjusted R²."""
    rows = result.read_table("components").to_pylist() if "components" in result.table_names else []
    used_variables = result.summary.used_variables
    # A variable of the design takes precedence over another that explains almost as much, such as a recoding of it.
    rows.sort(key=lambda row: row["r_squared"] + 0.05 * (row["variable"] in used_variables))
    associations = {
        row["component"]: (row["variable"], row["r_squared"])
        for row in rows
        if row["r_squared"] >= _MIN_ASSOCIATION_R_SQUARED and row["pvalue"] <= _MAX_ASSOCIATION_PVALUE
    }
    return dict(sorted(associations.items()))


def plot_components(result: DeResult, options: StratumOptions) -> Chart:
    """Plot the fraction of each principal component's variance that each variable explains."""
    table, fractions = result.read_table("components"), result.summary.variance_explained
    names = table["variable"].unique().to_pylist()
    r_squared = table["r_squared"].to_numpy().reshape(len(names), len(fractions))
    rows = np.sort(np.argsort(-r_squared @ fractions, kind="stable")[:_MAX_PLOTTED_VARIABLES])
    chart = Chart(
        "What the principal components follow",
        "The fraction of each component's variance that a variable explains (adjusted R²). A variable outside the "
        "design that explains a leading component may be a batch effect, which belongs in the design.",
        height=max(300, 80 + LINE_HEIGHT * len(rows)),
    )
    if not names:
        chart.show_placeholder("There are too few samples.")
        return chart
    draw_heatmap(chart, r_squared[rows], COUNT_COLORMAP, 0, 1.1)
    label_rows(chart, [names[row] for row in rows], max_width=100)
    label_columns(chart, [f"PC{number}, {fraction:.0%}" for number, fraction in enumerate(fractions, 1)])
    for row, column in np.argwhere(r_squared[rows] >= 0.1).tolist():
        value = r_squared[rows[row], column]
        annotate_heatmap(chart, row, column, format_percent(round(value, 2)), value, 8)
    return chart


def plot_correlations(result: DeResult, options: SampleOptions) -> Chart:
    """Plot the correlation of each pair of samples, ordered by average linkage."""
    pairs, samples = result.read_table("correlations"), result.read_table("samples")
    ids = [pairs["sample"][0].as_py(), *pairs["other_sample"].unique().to_pylist()]
    correlations = np.ones((len(ids), len(ids)))
    first, second = np.triu_indices(len(ids), 1)
    correlations[first, second] = correlations[second, first] = values = pairs["correlation"].to_numpy()
    order = build_tree(np.maximum(1 - correlations, 0), "average").leaves
    ids, correlations = [ids[index] for index in order], correlations[np.ix_(order, order)]
    chart = Chart(
        "Correlation between the samples",
        "The Pearson correlation of the log counts of well-expressed genes. Replicates should form blocks, and a dark "
        "stripe marks an outlier."
        + include_if(len(ids) < len(samples), f" Only {len(ids)} evenly spaced samples are shown."),
    )
    image = draw_heatmap(chart, correlations, SEQUENTIAL_COLORMAP, min(values.min(), 0.999), 1)
    chart.set_margins(top=30 + STRIP_HEIGHT, right=COLOR_BAR_WIDTH, bottom=12)
    name = options.color_by or result.summary.default_color_variables[0]
    check_color_variable(name, list(result.summary.variable_columns))
    rows = pc.index_in(ids, samples["sample"])
    groups = parse_variable(samples[result.summary.variable_columns[name]].take(rows))
    if isinstance(groups, Groups):
        add_side_legends(chart, {name: groups.make_legend_entries("s")}, reserved_height=COLOR_BAR_HEIGHT)
    label_rows(chart, ids, max_width=70)
    chart.axes.set_xticks([])
    add_color_bar(chart, image, "correlation")
    if isinstance(groups, Groups):
        draw_color_strip(chart, groups.member_colors)

    def format_tooltip(row: int, column: int) -> str:
        return f"{truncate_text(ids[row], 60)}\n{truncate_text(ids[column], 60)}\n{correlations[row, column]:.3f}"

    set_heatmap_hover_targets(chart, correlations.shape, format_tooltip)
    return chart
