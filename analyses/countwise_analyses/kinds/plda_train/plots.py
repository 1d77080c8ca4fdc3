"""The plots of a `plda_train` job."""

import numpy as np

from countwise_analyses.kinds.plda_train.summary import PldaTrainResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import DIVERGING_COLORMAP, TEXT_COLOR, get_category_colors
from countwise_analyses.reporting.columns import get_float_columns, get_gene_names
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.formatting import format_count, format_percent, include_if, truncate_text
from countwise_analyses.reporting.heatmaps import draw_heatmap, set_heatmap_hover_targets
from countwise_analyses.reporting.labels import label_rows_and_columns, set_log_ticks
from countwise_analyses.reporting.legends import COLOR_BAR_WIDTH, LegendEntry, add_color_bar, add_legend
from countwise_analyses.shared.plots.classification import build_probability_chart, get_class_values

_MAX_HEATMAP_GENES = 20
_MAX_LOG2_FOLD_CHANGE = 4  # the color scale saturates here
_SELECTION_LABELS = {"all": "all genes", "marginal": "marginal", "adjusted": "adjusted"}


def plot_cv_error(result: PldaTrainResult, options: PlotOptions) -> Chart:
    """Plot the cross-validated error rate against the number of genes used."""
    caption = (
        "The fraction of held-out samples that each setting misclassifies. Selection makes the best setting's own "
        "error optimistic, so the error that this report quotes comes from a nested cross-validation."
    )
    chart = Chart("Cross-validated error", caption, "genes used", "error, %")
    _draw_validation_curves(chart, result, "error_rate", scale=100)
    return chart


def plot_cv_loss(result: PldaTrainResult, options: PlotOptions) -> Chart:
    """Plot the cross-validated log loss against the number of genes used."""
    caption = (
        "Settings are compared by log loss. It also measures how accurate the probabilities are, so it distinguishes "
        "settings with equal errors."
    )
    chart = Chart("Cross-validated loss", caption, "genes used", "log loss")
    _draw_validation_curves(chart, result, "log_loss", scale=1)
    return chart


def _draw_validation_curves(chart: Chart, result: PldaTrainResult, column: str, *, scale: float) -> None:
    """Draw `scale` times the `column` of the `cv` table, with one curve per power, or per selection and penalty."""
    table = result.read_table("cv")
    gene_counts, values = get_float_columns(table, "n_genes_used", column)
    x, y, rows = np.log10(np.maximum(gene_counts, 1)), scale * values, table.to_pylist()
    if result.summary.rule == "blend":
        keys = [(_SELECTION_LABELS[row["selection"]], row["penalty"]) for row in rows]
        details = [f"penalty {row['penalty']:g}, weight {format_percent(row['weight'])}" for row in rows]
    else:
        keys = [("untransformed" if row["power"] == 1 else f"power {row['power']:.3g}", 0) for row in rows]
        details = [f"ρ {row['rho']:.3g}" for row in rows]
    labels = list(dict.fromkeys(label for label, _ in keys))
    colors = dict(zip(labels, get_category_colors(len(labels)), strict=True))
    for label, penalty in dict.fromkeys(keys):
        points = [index for index, key in enumerate(keys) if key == (label, penalty)]
        linestyle = "-" if penalty == keys[0][1] else ":"
        chart.axes.plot(
            x[points], y[points], color=colors[label], linestyle=linestyle, marker="o", ms=3.5, clip_on=False
        )
    chart.caption += include_if(result.summary.rule == "blend", " Dotted lines have the larger ridge penalty.")
    is_selected = table["chosen"].to_numpy()
    chart.draw_points(x[is_selected], y[is_selected], TEXT_COLOR, 12, "*", zorder=3, clip_on=False)
    legend = [LegendEntry(label, color, "o", "-") for label, color in colors.items()]
    add_legend(chart, [*legend, LegendEntry("best", TEXT_COLOR, "*")])
    chart.axes.set_ylim(0, 1.1 * np.nanmax(np.append(y, scale / 20)))
    set_log_ticks(chart.axes.xaxis)

    def format_tooltip(row: int) -> str:
        return f"{format_count(int(gene_counts[row]), 'gene')}\n{details[row]}\n{chart.y_label} {y[row]:.3g}"

    chart.set_hover_targets(x, y, format_tooltip)


def plot_effects(result: PldaTrainResult, options: PlotOptions) -> Chart:
    """Plot a heatmap of the most important genes' log2 fold changes in each class."""
    classes, genes = result.summary.classes, result.read_table("genes").slice(0, _MAX_HEATMAP_GENES)
    log2_fold_changes = np.log2(get_class_values(genes, "effect", classes))
    gene_order = np.argsort(log2_fold_changes.argmax(axis=1), kind="stable")
    log2_fold_changes, gene_names = log2_fold_changes[gene_order], get_gene_names(genes).take(gene_order).to_pylist()
    chart = Chart(
        "Class effects of the strongest genes",
        "Each gene's fold change in each class against the average."
        + include_if(result.summary.rule == "plda", " It is shrunken, and follows any power transform."),
        height=340,
    )
    limit = float(np.clip(np.abs(log2_fold_changes).max(), 1e-3, _MAX_LOG2_FOLD_CHANGE))
    image = draw_heatmap(chart, log2_fold_changes, DIVERGING_COLORMAP, -limit, limit)
    chart.set_margins(right=COLOR_BAR_WIDTH)
    label_rows_and_columns(chart, gene_names, classes)
    add_color_bar(chart, image, "log2 fold change")

    def format_tooltip(row: int, column: int) -> str:
        gene, class_name = truncate_text(gene_names[row], 60), truncate_text(classes[column], 60)
        return f"{gene}\n{class_name}: {log2_fold_changes[row, column]:+.2f}"

    set_heatmap_hover_targets(chart, log2_fold_changes.shape, format_tooltip)
    return chart


def plot_probabilities(result: PldaTrainResult, options: PlotOptions) -> Chart:
    """Plot each training sample's class probabilities from the fold in which it was held out."""
    return build_probability_chart(result.read_table("samples"), result.summary.classes)
