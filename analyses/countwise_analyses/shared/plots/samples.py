"""Scatter plots of the samples of a bulk job."""

from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from countwise_analyses.reporting.chart import Chart, compute_marker_size
from countwise_analyses.reporting.colors import (
    BLUE,
    MARKER_SHAPES,
    SECONDARY_TEXT_COLOR,
    SEQUENTIAL_COLORMAP,
    TEXT_COLOR,
)
from countwise_analyses.reporting.columns import check_color_variable, get_float_columns
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.figure import make_colormap
from countwise_analyses.reporting.formatting import format_percent, truncate_text
from countwise_analyses.reporting.groups import Groups, is_grouping, parse_variable
from countwise_analyses.reporting.labels import label_points, log10_or_nan, set_log_ticks
from countwise_analyses.reporting.legends import COLOR_BAR_WIDTH, LegendEntry, add_color_bar, add_side_legends
from countwise_analyses.result import JobResult
from countwise_analyses.shared.bulk import BulkSummary
from countwise_engine.arrays import Floats

_MAX_LABELED_SAMPLES = 16
_MAX_VARIABLES = 4


class SampleColorOptions(PlotOptions):
    """The options of a plot of bulk samples."""

    color_by: str | None = None
    """The variable that colors the samples in a `pca`, `depth` or `correlation` plot."""


def plot_pca(result: JobResult[Any, BulkSummary], options: SampleColorOptions) -> Chart:
    """Plot the samples on their first two principal components."""
    samples = result.read_table("samples")
    variables = _select_variables(result.summary, samples, options.color_by)
    x, y = (
        get_float_columns(samples, name)[0] if name in samples.schema.names else np.zeros(len(samples))
        for name in ("PC1", "PC2")
    )
    chart = Chart(
        "Principal components of the samples",
        "Samples with similar expression, such as replicates, lie close together. The components are computed from "
        "the most variable genes.",
    )
    axis_labels = [
        f"PC{number}, {format_percent(fraction)} of the variance"
        for number, fraction in enumerate(result.summary.variance_explained, 1)
    ]
    chart.x_label, chart.y_label = [*axis_labels, ""][:2]
    chart.axes.margins(0.1)
    _draw_samples(chart, x, y, variables)
    _label_samples(chart, samples, x, y, variables)
    return chart


def plot_depth(result: JobResult[Any, BulkSummary], options: SampleColorOptions) -> Chart:
    """Plot each sample's number of detected genes against its total count."""
    samples = result.read_table("samples")
    variables = _select_variables(result.summary, samples, options.color_by)
    total_counts, genes_detected = get_float_columns(samples, "total_count", "genes_detected")
    chart = Chart(
        "Depth of the libraries",
        "Deeper libraries detect more genes. A library far below the others, on either axis, may have failed.",
        "total count, millions",
        "genes detected",
    )
    chart.set_margins(left=60)
    chart.axes.margins(0.1)
    x = log10_or_nan(total_counts / 1e6)
    _draw_samples(chart, x, genes_detected, variables)
    set_log_ticks(chart.axes.xaxis)
    chart.axes.locator_params(axis="y", integer=True)
    _label_samples(chart, samples, x, genes_detected, variables)
    return chart


def _select_variables(summary: BulkSummary, samples: pa.Table, color_by: str | None) -> dict[str, pa.ChunkedArray]:
    """Return the variables to show, starting with the one that sets the color."""
    columns = {name: samples[column_name] for name, column_name in summary.variable_columns.items()}
    leading_names = summary.default_color_variables
    if color_by is not None:
        check_color_variable(color_by, list(columns))
        leading_names = [color_by]
    grouping_names = (name for name in summary.used_variables if is_grouping(columns[name]))
    return {name: columns[name] for name in (*leading_names, *islice(grouping_names, _MAX_VARIABLES))}


def _draw_samples(chart: Chart, x: Floats, y: Floats, variables: dict[str, pa.ChunkedArray]) -> None:
    """Color the points by the first of `variables`, and shape them by the next one that has few enough levels."""
    from matplotlib.markers import MarkerStyle

    parsed = {name: parse_variable(values) for name, values in variables.items()}
    factors = {name: groups for name, groups in parsed.items() if isinstance(groups, Groups)}
    color_variable, legends = next(iter(variables), None), {}
    if color_variable is None:
        points = chart.draw_samples(x, y, color=BLUE)
    elif color_variable in factors:
        points = chart.draw_samples(x, y, c=factors[color_variable].member_colors)
        legends[color_variable] = factors.pop(color_variable).make_legend_entries()
    else:
        colormap = make_colormap(SEQUENTIAL_COLORMAP)
        points = chart.draw_samples(x, y, c=parsed[color_variable], cmap=colormap, plotnonfinite=True)
    has_color_bar = color_variable is not None and not legends

    shape_candidates = (name for name, groups in factors.items() if 1 < len(groups.levels) <= len(MARKER_SHAPES))
    if shape_variable := next(shape_candidates, None):
        groups = factors[shape_variable]
        paths = [style.get_path().transformed(style.get_transform()) for style in map(MarkerStyle, MARKER_SHAPES)]
        points.set_paths([paths[code] for code in groups.codes])
        legends[shape_variable] = [
            LegendEntry(level, SECONDARY_TEXT_COLOR, MARKER_SHAPES[code]) for code, level in enumerate(groups.levels)
        ]
    chart.set_margins(right=COLOR_BAR_WIDTH if has_color_bar else chart.margins.right)
    add_side_legends(chart, legends)
    if has_color_bar:
        add_color_bar(chart, points, str(color_variable))


def _label_samples(
    chart: Chart, samples: pa.Table, x: Floats, y: Floats, variables: dict[str, pa.ChunkedArray]
) -> None:
    """Circle the samples that have a quality flag, and label them. If there are few samples, label them all."""
    ids, marker_size = samples["sample"].to_pylist(), compute_marker_size(len(x))
    flags = [samples[name].to_numpy() for name in ("is_shallow", "is_far") if name in samples.schema.names]
    if "resembles" in samples.schema.names:
        flags.append(samples["resembles"].is_valid().to_numpy())
    flagged = np.flatnonzero(np.any(flags, axis=0))
    if len(flagged):
        chart.draw_points(x[flagged], y[flagged], TEXT_COLOR, marker_size + 5, mfc="none", mew=0.8)
        chart.caption += " Circled samples were flagged by a quality check."
    labeled = np.arange(len(ids)) if len(ids) <= _MAX_LABELED_SAMPLES else flagged[:_MAX_LABELED_SAMPLES]
    label_points(chart, x[labeled], y[labeled], [ids[sample] for sample in labeled], radius=marker_size / 2 + 1)

    def format_tooltip(sample: int) -> str:
        lines = [ids[sample], *(f"{name}: {values[sample].as_py()}" for name, values in variables.items())]
        return "\n".join(truncate_text(line, 60) for line in lines)

    chart.set_hover_targets(x, y, format_tooltip)
