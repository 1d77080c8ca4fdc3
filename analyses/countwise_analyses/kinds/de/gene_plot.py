"""The plot of one gene's normalized counts: by group, or as one line per group along a time course."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.de.contrast_view import DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.counts import read_gene_counts
from countwise_analyses.kinds.de.sample_groups import cross_columns, get_variable_columns
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import GRAY, TEXT_COLOR
from countwise_analyses.reporting.columns import find_gene_index
from countwise_analyses.reporting.formatting import format_alpha, include_if, truncate_text
from countwise_analyses.reporting.groups import Groups
from countwise_analyses.reporting.labels import label_columns, set_log_ticks
from countwise_analyses.reporting.legends import add_side_legends
from countwise_engine.arrays import Floats, Indices
from countwise_engine.stats.labels import encode_combinations

_PSEUDOCOUNT = 0.5
_DODGE_WIDTH = 0.25  # the distance between the first and the last series at one level
_CONFIDENCE_COLUMNS = ("log2FoldChange", "ciLow", "ciHigh")


class GeneCountsOptions(DeContrastOptions):
    """The options of the `counts` plot."""

    gene: str | None = None
    """The id or name of the gene in a `counts` plot. The default is the gene with the smallest p-value."""


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """How a contrast's variables arrange the samples."""

    axis_name: str
    axis: Groups | Floats
    series_name: str  # empty if the contrast has no factor besides the one on the axis
    series: Groups
    subjects: (
        tuple[str, Indices] | None
    )  # a variable of the design that pairs the samples along the axis, and its codes


def plot_gene_counts(result: DeResult, options: GeneCountsOptions) -> Chart:
    """Plot one gene's normalized count in each sample against the variables that the contrast compares."""
    contrast, samples = open_contrast(result, options.contrast), result.read_table("samples")
    row = int(contrast.ranked_rows[0]) if options.gene is None else find_gene_index(contrast.table, options.gene)
    layout = _choose_layout(result, samples, contrast.summary.variables)
    (gene_name,), (record,) = contrast.get_gene_names(np.array([row])), contrast.table.slice(row, 1).to_pylist()
    chart = Chart(
        truncate_text(gene_name, 30) + ("" if record["padj"] is None else f": adjusted p = {record['padj']:.2g}"),
        include_if(options.gene is None, "The gene with the smallest p-value. "),
        layout.axis_name,
        f"normalized count + {_PSEUDOCOUNT}",
    )
    chart.set_margins(left=66)
    chart.axes.margins(0.08)
    if options.gene is None and record["pvalue"] is None:
        chart.show_placeholder("No gene could be tested.")
        return chart
    estimate, low, high = (record[name] for name in _CONFIDENCE_COLUMNS)
    if None not in (estimate, low, high):
        level = format_alpha(1 - contrast.alpha)
        chart.caption += f"Its log2 fold change is {estimate:.3g} ({level} interval {low:.3g} to {high:.3g}). "
    chart.caption += "Each point is a sample, not adjusted for the design's other variables."

    (counts,) = read_gene_counts(result, contrast.table, np.array([row]))
    x, y = _compute_positions(layout), np.log10(counts + _PSEUDOCOUNT)
    if layout.series_name:
        add_side_legends(chart, {layout.series_name: layout.series.make_legend_entries()})
    if isinstance(layout.axis, Groups) and not layout.series_name:
        _draw_medians(chart, layout.axis, y)
        chart.draw_samples(x, y, c=layout.axis.member_colors)
    else:
        _draw_series(chart, layout.series, x, y)
        chart.draw_samples(x, y, c=layout.series.member_colors)
    if layout.subjects:
        _join_subjects(chart, *layout.subjects, x, y)
    if isinstance(layout.axis, Groups):
        label_columns(chart, layout.axis.levels)
    set_log_ticks(chart.axes.yaxis)
    sample_ids = samples["sample"].to_pylist()
    chart.set_hover_targets(x, y, lambda index: f"{truncate_text(sample_ids[index], 60)}\ncount {counts[index]:,.1f}")
    return chart


def _choose_layout(result: DeResult, samples: pa.Table, compared_names: list[str]) -> _Layout:
    """Put a covariate on the axis, or else the factor that pairs samples, or else the one with the most levels."""
    factors, covariates = get_variable_columns(result, samples, compared_names)
    other_names = [name for name in result.summary.used_variables if name not in compared_names]
    other_factors = get_variable_columns(result, samples, other_names)[0]
    other_codes = {name: Groups.from_column(column).codes for name, column in other_factors.items()}
    layouts = []
    for name in [*covariates][:1] or factors:
        axis = covariates[name] if covariates else Groups.from_column(factors[name])
        series_factors = {other: column for other, column in factors.items() if other != name}
        series = cross_columns(series_factors) if series_factors else Groups([""], np.zeros(len(samples), np.int64))
        axis_codes = axis.codes if isinstance(axis, Groups) else np.unique(axis, return_inverse=True)[1]
        subjects = _find_subjects(other_codes, series.codes, axis_codes)
        layout = _Layout(
            axis_name=name, axis=axis, series_name=", ".join(series_factors), series=series, subjects=subjects
        )
        layouts.append(((subjects is not None, axis_codes.max()), layout))
    return max(layouts, key=lambda pair: pair[0])[1]


def _find_subjects(factors: dict[str, Indices], series: Indices, axis: Indices) -> tuple[str, Indices] | None:
    """Return the first of `factors` whose levels have several samples in a series, but only one at each position."""
    for name, codes in factors.items():
        subjects, first_samples = encode_combinations([codes, series], len(codes))
        if len(first_samples) < len(codes) == len(encode_combinations([subjects, axis], len(codes))[1]):
            return name, subjects
    return None


def _compute_positions(layout: _Layout) -> Floats:
    if not isinstance(layout.axis, Groups):
        return layout.axis
    if layout.series_name:
        return layout.axis.codes + _DODGE_WIDTH * (layout.series.codes / max(len(layout.series.levels) - 1, 1) - 0.5)
    return layout.axis.codes + layout.axis.compute_jitter() * (layout.subjects is None)


def _draw_medians(chart: Chart, groups: Groups, y: Floats) -> None:
    level_codes = np.arange(len(groups.levels))
    medians = [np.median(y[groups.codes == code]) for code in level_codes]
    chart.axes.hlines(medians, level_codes - 0.3, level_codes + 0.3, TEXT_COLOR, lw=1)
    chart.caption += " Horizontal lines mark the medians."


def _draw_series(chart: Chart, series: Groups, x: Floats, y: Floats) -> None:
    """Draw a line through each series' mean at each position. Without replicated positions, bin neighboring ones."""
    is_replicated = len(np.unique(x)) <= len(x) / 2 or len(x) < 8
    for code, color in enumerate(series.colors):
        members = np.flatnonzero(series.codes == code)
        members = members[np.argsort(x[members])]
        boundaries = np.flatnonzero(np.diff(x[members])) + 1
        bins = np.split(members, boundaries) if is_replicated else np.array_split(members, round(len(members) ** 0.4))
        chart.axes.plot([x[rows].mean() for rows in bins], [y[rows].mean() for rows in bins], color=color, zorder=1.5)
    chart.caption += f" Thick lines join the means{include_if(not is_replicated, ' of neighboring samples')}."


def _join_subjects(chart: Chart, name: str, subjects: Indices, x: Floats, y: Floats) -> None:
    order = np.lexsort([x, subjects])
    gaps = np.flatnonzero(np.diff(subjects[order])) + 1  # matplotlib breaks a line at NaN
    chart.axes.plot(*(np.insert(values[order], gaps, np.nan) for values in (x, y)), color=GRAY, lw=0.7, zorder=1)
    chart.caption += f" Gray lines join the samples with the same {truncate_text(name)}."
