"""Plots of a classifier's predictions, for held-out or new samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.reporting.chart import FULL_WIDTH, Chart
from countwise_analyses.reporting.colors import BLUE, GRAY, TEXT_COLOR, get_category_colors
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import Plot, PlotOptions, ReportTable, require_table
from countwise_analyses.reporting.formatting import format_count, format_percent, include_if, truncate_text
from countwise_analyses.reporting.groups import Groups
from countwise_analyses.reporting.heatmaps import (
    STRIP_HEIGHT,
    compute_contingency_chart_size,
    draw_color_strip,
    draw_contingency_matrix,
)
from countwise_analyses.reporting.labels import label_columns
from countwise_analyses.reporting.legends import LegendEntry, add_side_legends
from countwise_analyses.result import JobResult
from countwise_analyses.shared.classification import ClassificationSummary
from countwise_engine.arrays import Floats

_MAX_SEPARATED_BARS = 150  # with more, the separating lines would hide the bars
_MAX_BARS = 2000


def get_class_values(table: pa.Table, prefix: str, classes: Sequence[str]) -> Floats:
    """Return the columns `<prefix>:<class>` of `table` as an array (rows, classes)."""
    return np.column_stack(get_float_columns(table, *(f"{prefix}:{name}" for name in classes)))


def plot_confusion(result: JobResult[Any, ClassificationSummary], options: PlotOptions) -> Chart:
    """Plot the job's `confusion` table as a matrix."""
    classes = result.summary.classes
    counts = result.read_table("confusion")["n_samples"].to_numpy().reshape(len(classes), len(classes))
    chart = Chart(
        "Actual against predicted class",
        "Samples off the diagonal are misclassified.",
        "predicted",
        "actual",
        **compute_contingency_chart_size(counts.shape),
    )
    draw_contingency_matrix(chart, counts, classes, classes)
    return chart


def plot_roc(result: JobResult[Any, ClassificationSummary], options: PlotOptions) -> Chart:
    """Plot the ROC curve of each class against the rest, from the job's `roc` and `performance` tables."""
    classes, roc = result.summary.classes, result.read_table("roc")
    (aucs,) = get_float_columns(result.read_table("performance"), "auc")
    chart = _create_unit_square_chart(
        "ROC curves",
        "Each class against the rest, as the probability at which it is called falls. The diagonal is chance.",
        "1 − specificity",
        "sensitivity",
    )
    thresholds, sensitivities, specificities = get_float_columns(roc, "threshold", "sensitivity", "specificity")
    names, legend = np.array(roc["class"].to_pylist()), []
    for name, auc, color in zip(classes, aucs, get_category_colors(len(classes)), strict=True):
        if (is_member := names == name).any():
            x, y = np.append(0, 1 - specificities[is_member]), np.append(0, sensitivities[is_member])
            chart.axes.plot(x, y, color=color, clip_on=False)
            legend.append(LegendEntry(f"{auc:.2f} {name}", color, "s"))
    add_side_legends(chart, {"AUC and class": legend})

    def format_tooltip(row: int) -> str:
        return (
            f"{truncate_text(str(names[row]), 60)}, probability ≥ {thresholds[row]:.3g}\n"
            f"sensitivity {format_percent(sensitivities[row])}\nspecificity {format_percent(specificities[row])}"
        )

    chart.set_hover_targets(1 - specificities, sensitivities, format_tooltip)
    return chart


def plot_calibration(result: JobResult[Any, ClassificationSummary], options: PlotOptions) -> Chart:
    """Plot the fraction of correct predictions against their probability, from the job's `calibration` table."""
    columns = ("probability", "accuracy", "accuracy_low", "accuracy_high", "n_samples")
    probabilities, accuracies, lows, highs, counts = get_float_columns(result.read_table("calibration"), *columns)
    chart = _create_unit_square_chart(
        "Calibration",
        "Predictions binned by probability, with 95% intervals. Accurate probabilities lie on the diagonal.",
        "probability of the predicted class",
        "fraction correct",
    )
    chart.axes.vlines(probabilities, lows, highs, BLUE, lw=1)
    chart.draw_points(probabilities, accuracies, BLUE, 6, clip_on=False)

    def format_tooltip(row: int) -> str:
        return f"{format_count(int(counts[row]), result.summary.unit)}\n{format_percent(accuracies[row])} correct"

    chart.set_hover_targets(probabilities, accuracies, format_tooltip)
    return chart


def _create_unit_square_chart(title: str, caption: str, x_label: str, y_label: str) -> Chart:
    chart = Chart(title, caption, x_label, y_label)
    chart.axes.plot([0, 1], [0, 1], color=GRAY, lw=1, linestyle="--")
    chart.axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return chart


EVALUATION_PLOTS = {
    "confusion": Plot(plot_confusion, PlotOptions, require_table("confusion")),
    "roc": Plot(plot_roc, PlotOptions, require_table("roc")),
    "calibration": Plot(plot_calibration, PlotOptions, require_table("calibration")),
}


def list_performance_tables(result: JobResult[Any, ClassificationSummary]) -> list[ReportTable]:
    """Return the job's `performance` table for a report, with each interval beside its estimate, if it has one."""
    if "performance" not in result.table_names:
        return []
    table = result.read_table("performance")
    columns = {name: table[name] for name in ("class", "n_samples")}
    for name in ("sensitivity", "specificity", "auc"):
        estimates = zip(*get_float_columns(table, name, f"{name}_low", f"{name}_high"), strict=True)
        columns[name] = [
            "" if np.isnan(value) else f"{value:.2f} ({low:.2f} to {high:.2f})" for value, low, high in estimates
        ]
    return [ReportTable("Each class against the rest, with 95% intervals", "performance", pa.table(columns))]


def build_probability_chart(samples: pa.Table, classes: Sequence[str]) -> Chart:
    """Return a chart with one stacked bar of class probabilities per row of `samples`.

    `samples` has the columns `sample`, `predicted` and `probability:<class>`, and optionally `actual` and `novel`.
    Rows without a class are left out, and of over 2,000 rows an evenly spaced subset is drawn.
    """
    rows = np.flatnonzero(samples["predicted"].is_valid())
    if not len(rows):
        chart = Chart("Class probabilities", "", width=FULL_WIDTH)
        chart.show_placeholder("No sample has a class.")
        return chart
    step = -(-len(rows) // _MAX_BARS)
    samples = samples.take(rows[::step])
    probabilities = get_class_values(samples, "probability", classes)
    has_actual, all_false = "actual" in samples.column_names, np.zeros(len(samples), bool)
    groups = Groups.from_column(samples["actual" if has_actual else "predicted"])
    is_misclassified = pc.not_equal(samples["actual"], samples["predicted"]).to_numpy() if has_actual else all_false
    order = np.lexsort((-probabilities.max(axis=1), probabilities.argmax(axis=1), is_misclassified, groups.codes))
    samples, probabilities, is_misclassified = samples.take(order), probabilities[order], is_misclassified[order]
    is_novel = samples["novel"].to_numpy() if "novel" in samples.column_names else all_false

    caption = "Each bar is a sample." + include_if(has_actual, " The strip above it shows its actual class.")
    caption += include_if(step > 1, f" One in {step:,} is shown.")
    chart = Chart("Class probabilities", caption, y_label="probability", width=FULL_WIDTH)
    colors = dict(zip(classes, get_category_colors(len(classes)), strict=True))
    _draw_stacked_bars(chart, probabilities, list(colors.values()))
    marker_legend = []
    for label, marker, height, is_marked in (
        ("misclassified", "X", 1.035, is_misclassified),
        ("unlike any class", "v", 1.085, is_novel),
    ):
        if is_marked.any():
            x = np.flatnonzero(is_marked).astype(float)
            chart.draw_points(x, np.full(len(x), height), TEXT_COLOR, 6, marker)
            marker_legend.append(LegendEntry(label, TEXT_COLOR, marker))
    chart.axes.set(ylim=(0, 1.12 if is_novel.any() else 1.07))
    chart.set_margins(top=30 + STRIP_HEIGHT, bottom=60)
    class_legend = [LegendEntry(name, color, "s") for name, color in colors.items()]
    add_side_legends(chart, {"class": class_legend} | ({"": marker_legend} if marker_legend else {}))
    ids, predicted = samples["sample"].to_pylist(), samples["predicted"].to_pylist()
    label_columns(chart, ids)
    if has_actual:
        draw_color_strip(chart, [colors.get(groups.get_level(sample), "white") for sample in order])

    def format_tooltip(index: int) -> str:
        return (
            f"{truncate_text(ids[index], 60)}\n"
            f"predicted {truncate_text(predicted[index], 60)}, {format_percent(probabilities[index].max())}"
            + include_if(has_actual, f"\nactual {truncate_text(groups.get_level(order[index]), 60)}")
        )

    chart.set_hover_targets(np.arange(len(ids)), np.full(len(ids), 0.5), format_tooltip, radius=FULL_WIDTH / 2)
    return chart


def _draw_stacked_bars(chart: Chart, heights: Floats, colors: Sequence[str]) -> None:
    """Draw `heights` (bars, segments) as one polygon per segment."""
    edges = np.arange(-0.5, len(heights), dtype=float)
    boundaries = np.pad(heights.cumsum(axis=1), ((0, 1), (1, 0)))
    for index, color in enumerate(colors):
        bottom, top = boundaries[:, index], boundaries[:, index + 1]
        chart.axes.fill_between(edges, bottom, top, step="post", color=color, lw=0, rasterized=heights.size > 1000)
    if len(heights) <= _MAX_SEPARATED_BARS:
        chart.draw_separators(edges, lw=0.8)
