"""The heatmap of a `normalize` job's gene-set scores."""

import numpy as np

from countwise_analyses.kinds.normalize.summary import NormalizeResult
from countwise_analyses.reporting.chart import FULL_WIDTH, LINE_HEIGHT, Chart
from countwise_analyses.reporting.colors import DIVERGING_COLORMAP
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.formatting import truncate_text
from countwise_analyses.reporting.heatmaps import draw_heatmap, set_heatmap_hover_targets
from countwise_analyses.reporting.labels import label_columns, label_rows
from countwise_analyses.reporting.legends import COLOR_BAR_WIDTH, add_color_bar
from countwise_analyses.shared.gene_sets.collection import format_set_labels
from countwise_engine.normalization.expression import select_largest

_MAX_SETS = 30


def plot_set_scores(result: NormalizeResult, options: PlotOptions) -> Chart:
    """Plot the scores of the sets that vary most, relative to what independent genes would give."""
    table, n_samples = result.read_table("set_scores"), result.summary.n_samples
    # Columns are selected by index, because a sample may be named `set`.
    sets, sample_ids = table.select(range(table.num_columns - n_samples)), table.column_names[-n_samples:]
    scores = np.column_stack([column.to_numpy() for column in table.columns[-n_samples:]])
    rows = select_largest(scores.var(axis=1) * sets["n_genes"].to_numpy(), _MAX_SETS)
    chart = Chart(
        "Gene-set scores",
        f"Up to {_MAX_SETS} sets whose genes vary together the most. Samples are in the matrix's order.",
        width=FULL_WIDTH,
        height=200 + LINE_HEIGHT * len(rows),
    )
    if not len(rows):
        chart.show_placeholder("No set has enough expressed genes to be scored.")
        return chart
    rows = rows[np.argsort(np.linalg.svd(scores[rows], full_matrices=False).U[:, 0])]  # similar sets become adjacent
    scores, labels = scores[rows], format_set_labels(sets).take(rows).to_pylist()
    limit = np.abs(scores).max() or 1.0
    image = draw_heatmap(chart, scores, DIVERGING_COLORMAP, -limit, limit)
    chart.set_margins(right=COLOR_BAR_WIDTH)
    label_rows(chart, labels, max_width=300)
    label_columns(chart, sample_ids)
    add_color_bar(chart, image, "score")

    def format_tooltip(row: int, column: int) -> str:
        return f"{truncate_text(labels[row], 120)}\n{truncate_text(sample_ids[column], 60)}: {scores[row, column]:.2f}"

    set_heatmap_hover_targets(chart, scores.shape, format_tooltip)
    return chart
