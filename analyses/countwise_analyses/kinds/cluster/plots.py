"""The plots of a `cluster` job."""

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.cluster.summary import ClusterResult
from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.colors import BLUE, DISTANCE_COLORMAP, SECONDARY_TEXT_COLOR, TEXT_COLOR
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.formatting import format_count, include_if, truncate_text
from countwise_analyses.reporting.groups import Groups
from countwise_analyses.reporting.heatmaps import (
    STRIP_HEIGHT,
    compute_contingency_chart_size,
    draw_color_strip,
    draw_contingency_matrix,
    draw_heatmap,
    set_heatmap_hover_targets,
)
from countwise_analyses.reporting.labels import label_rows_and_columns
from countwise_analyses.reporting.legends import (
    COLOR_BAR_HEIGHT,
    COLOR_BAR_WIDTH,
    LegendEntry,
    add_color_bar,
    add_legend,
    add_side_legends,
)
from countwise_engine.arrays import Floats, Indices
from countwise_engine.clustering.quality import compute_contingency_matrix

_TREE_HEIGHT = 110  # in points
_MAX_HEATMAP_SAMPLES = 400  # about one per point of the heatmap's width


def plot_dendrogram(result: ClusterResult, options: PlotOptions) -> Chart:
    """Plot the tree above a heatmap of the dissimilarities, with color strips for the clusters and known classes."""
    samples, distance_table = result.read_table("clusters"), result.read_table("distances")
    leaf_order = np.argsort(samples["leaf_order"].to_numpy())
    displayed = leaf_order[np.unique(np.linspace(0, len(leaf_order) - 1, _MAX_HEATMAP_SAMPLES).round().astype(int))]
    distances = np.array([distance_table.column(sample + 1).to_numpy()[displayed] for sample in displayed.tolist()])
    clusters = Groups.from_column(samples["cluster"])
    strips = {"cluster": clusters}
    if "class" in samples.column_names:
        classes = Groups.from_column(samples["class"], first_color_index=result.summary.k)
        strips[f"{result.spec.class_variable} (upper strip)"] = classes

    chart = Chart(
        "Tree of the samples, over their dissimilarities",
        "Samples that merge low in the tree are similar, and dark blocks are groups of similar samples."
        + include_if(
            len(displayed) < len(leaf_order), f" The heatmap shows {len(displayed)} of the samples, evenly spaced."
        ),
        width=FULL_WIDTH,
        height=660,
    )
    chart.set_margins(top=32 + _TREE_HEIGHT + STRIP_HEIGHT * len(strips), right=COLOR_BAR_WIDTH + 14, bottom=90)
    legends = {name: groups.make_legend_entries("s") for name, groups in strips.items()}
    add_side_legends(chart, legends, reserved_height=COLOR_BAR_HEIGHT)
    low, high = np.quantile(distances[~np.eye(len(displayed), dtype=bool)], [0.01, 0.98])
    min_value = max(low - 0.1 * (high - low), 0) if high > low else 0
    image = draw_heatmap(chart, distances, DISTANCE_COLORMAP, min_value, high or 1)
    ids = samples["sample"].take(displayed).to_pylist()
    label_rows_and_columns(chart, ids, ids)
    add_color_bar(chart, image, "dissimilarity")
    for strip_index, groups in enumerate(strips.values()):
        draw_color_strip(chart, groups.member_colors[leaf_order], strip_index)
    _draw_tree(chart, result.read_table("linkage"), leaf_order, clusters)

    def format_tooltip(row: int, column: int) -> str:
        lines = (
            f"{truncate_text(ids[index], 60)}, cluster {clusters.get_level(displayed[index])}"
            for index in (column, row)
        )
        return "\n".join([*lines, f"dissimilarity {distances[row, column]:.4g}"])

    set_heatmap_hover_targets(chart, distances.shape, format_tooltip)
    return chart


def _draw_tree(chart: Chart, linkage: pa.Table, leaf_order: Indices, clusters: Groups) -> None:
    """Draw the tree above the main axes. A branch whose leaves are all in one cluster has that cluster's color."""
    children = np.column_stack([linkage["left"], linkage["right"]])
    # These lists start with the leaves, and each merge appends its node.
    node_x, node_colors = np.argsort(leaf_order).tolist(), clusters.member_colors.tolist()
    node_clusters = clusters.codes.tolist()
    for left, right in children.tolist():
        node_x.append((node_x[left] + node_x[right]) / 2)
        node_clusters.append(node_clusters[left] if node_clusters[left] == node_clusters[right] else -1)
        node_colors.append(SECONDARY_TEXT_COLOR if node_clusters[-1] < 0 else node_colors[left])
    (heights,) = get_float_columns(linkage, "height")
    child_x, child_y = np.array(node_x)[children], np.append(np.zeros(len(leaf_order)), heights)[children]
    line_breaks = np.full(len(heights), np.nan)
    lines_x: Floats = np.column_stack([child_x[:, [0, 0, 1, 1]], line_breaks])
    lines_y: Floats = np.column_stack([child_y[:, 0], heights, heights, child_y[:, 1], line_breaks])

    axes_left, _, axes_width, _ = chart.axes_bounds
    axes = chart.add_axes(axes_left, chart.height - 30 - _TREE_HEIGHT, axes_width, _TREE_HEIGHT)
    branch_colors, is_dense = np.array(node_colors[len(leaf_order) :]), len(leaf_order) > _MAX_HEATMAP_SAMPLES
    for color in np.unique(branch_colors):
        x, y = lines_x[branch_colors == color].ravel(), lines_y[branch_colors == color].ravel()
        axes.plot(x, y, color=color, lw=0.5 if is_dense else 1.1, rasterized=is_dense)
    axes.set(xlim=(-0.5, len(leaf_order) - 0.5), ylim=(0, 1.03 * heights.max() or 1))
    axes.set_axis_off()


def plot_silhouette(result: ClusterResult, options: PlotOptions) -> Chart:
    """Plot the mean silhouette against the number of clusters."""
    ks, silhouettes = get_float_columns(result.read_table("silhouette"), "k", "silhouette")
    chart = Chart(
        "Number of clusters",
        "The silhouette is near 1 when the clusters are well separated, and near 0 when they overlap.",
        "clusters",
        "mean silhouette",
    )
    chart.axes.plot(ks, silhouettes, color=BLUE, marker="o", ms=3.5)
    k, silhouette = result.summary.k, result.summary.silhouette
    chart.draw_points(np.array([k]), np.array([silhouette]), TEXT_COLOR, 12, "*", zorder=3, clip_on=False)
    add_legend(chart, [LegendEntry("chosen", TEXT_COLOR, "*")])
    chart.axes.set(ylim=(min(silhouettes.min(), 0), 1), xlim=(min(k, 2) - 0.7, max(k, ks.max()) + 0.7))
    chart.axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    chart.set_hover_targets(
        ks, silhouettes, lambda row: f"{format_count(int(ks[row]), 'cluster')}\nsilhouette {silhouettes[row]:.2f}"
    )
    return chart


def plot_agreement(result: ClusterResult, options: PlotOptions) -> Chart:
    """Plot the number of samples in each combination of a known class and a cluster."""
    samples = result.read_table("clusters")
    classes, clusters = Groups.from_column(samples["class"]), Groups.from_column(samples["cluster"])
    counts = compute_contingency_matrix(classes.codes, clusters.codes, (len(classes.levels), len(clusters.levels)))
    chart = Chart(
        "Clusters against known groups",
        "The known groups were not used in the clustering.",
        "cluster",
        truncate_text(str(result.spec.class_variable), 40),
        **compute_contingency_chart_size(counts.shape),
    )
    draw_contingency_matrix(chart, counts, classes.levels, clusters.levels)
    return chart
