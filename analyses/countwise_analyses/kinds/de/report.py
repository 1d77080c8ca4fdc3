"""The report of a `de` job."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.de.contrast_view import ContrastView, DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.gene_set_report import add_gene_sets
from countwise_analyses.kinds.de.plot_list import PLOTS
from countwise_analyses.kinds.de.quality_plots import SampleOptions, find_component_variables
from countwise_analyses.kinds.de.report_text import (
    describe_all_contrasts,
    describe_components,
    describe_contrast,
    describe_group_sizes,
    describe_methods,
    describe_strata,
    format_heading,
    list_warnings,
)
from countwise_analyses.kinds.de.strata import StratumOptions, list_strata, select_stratum
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import (
    Report,
    ReportDefinition,
    ReportSection,
    ReportTable,
    clear_repeated_captions,
    draw_available_plots,
)
from countwise_analyses.reporting.formatting import format_alpha, format_list, include_if
from countwise_analyses.shared.de.summary import ContrastSummary

_ANALYSIS = "Differential expression"
_MAX_DETAILED_CONTRASTS = 2  # with more, each gets only one plot and its table
_MAX_CONTRASTS = 20
_GENE_COLUMNS = (
    *("gene", "gene_name", "baseMean", "log2FoldChange", "ciLow", "ciHigh", "log2FoldChangeShrunk", "pvalue", "padj"),
)
_GENE_TABLE_TITLE = "Expressed genes, by p-value"


class DeReportOptions(SampleOptions, DeContrastOptions):
    """The options of a `de` job's report."""


def build_report(result: DeResult, options: DeReportOptions) -> Report:
    """Build the report of `options.contrast` in `options.stratum`. Where either is None, it covers all."""
    if result.summary.strata and options.stratum is None:
        return _build_strata_report(result, options)
    title_prefix = include_if(options.stratum, f"{options.stratum} · ")
    result, options = select_stratum(result, options.stratum), options.model_copy(update={"stratum": None})
    summary = result.summary
    names = [contrast.name for contrast in summary.contrasts] if options.contrast is None else [options.contrast]
    contrasts = [open_contrast(result, name) for name in names[:_MAX_CONTRASTS]]
    if len(names) == 1:
        (contrast,) = contrasts
        title, finding = format_heading(contrast.summary), describe_contrast(result, contrast)
        metrics = _format_contrast_metrics(contrast.summary)
        sections = [_build_contrast_section(result, contrast, "Genes")]
    else:
        title, finding = _format_multi_contrast_title(result), describe_all_contrasts(result)
        metrics = {"contrasts": f"{len(names):,}", "genes": f"{summary.n_genes:,}"}
        sections = _build_multi_contrast_sections(result, contrasts)
    variation_charts = draw_available_plots(PLOTS, result, options, "mean-variance", "dispersion")
    report = Report(
        analysis=_ANALYSIS,
        title=title_prefix + title,
        finding=finding,
        metrics=metrics | _format_job_metrics(result),
        warnings=list_warnings(result, [contrast.summary for contrast in contrasts]),
        sections=[
            *sections,
            _build_samples_section(result, options),
            ReportSection("Variation between replicates", variation_charts),
        ],
        methods=describe_methods(result),
    )
    return add_gene_sets(report, result, [DeContrastOptions(contrast=item.summary.name) for item in contrasts])


def _build_strata_report(result: DeResult, options: DeReportOptions) -> Report:
    """Build the overview of a job with `split_by`: one plot and one table for each contrast in each stratum."""
    if options.contrast is None and len(result.summary.contrasts) > 1:
        title = _format_multi_contrast_title(result)
    else:
        title = format_heading(open_contrast(result, options.contrast).summary)
    strata = {name: select_stratum(result, name) for name in list_strata(result)}
    pairs = [
        (name, contrast)
        for name, stratum in strata.items()
        for contrast in stratum.summary.contrasts
        if options.contrast in (None, contrast.name)
    ]
    charts, tables = draw_available_plots(PLOTS, result, options, "discoveries"), []
    for name, contrast in pairs[:_MAX_CONTRASTS]:
        charts.append(_draw_overview_chart(result, contrast, name))
        heading = f"{name} · {format_heading(contrast)}"
        tables.append(_build_gene_table(open_contrast(strata[name], contrast.name), heading))
    pca_charts = [
        PLOTS["pca"].draw(result, SampleOptions(stratum=name, color_by=options.color_by))
        for name in islice(strata, _MAX_CONTRASTS)
    ]
    clear_repeated_captions(pca_charts)
    report = Report(
        analysis=_ANALYSIS,
        title=f"{title}, by {result.spec.split_by}",
        finding=describe_strata(result, pairs),
        metrics={"strata fitted": f"{len(strata):,} of {len(result.summary.strata):,}"} | _format_job_metrics(result),
        warnings=list_warnings(result, [contrast for _, contrast in pairs]),
        sections=[
            ReportSection(
                "Strata", charts, [_build_overview_table(pairs, "stratum")], _describe_truncation(len(pairs))
            ),
            ReportSection(_GENE_TABLE_TITLE, tables=tables),
            ReportSection("Samples", pca_charts, [_build_quality_table(result)]),
        ],
        methods=describe_methods(result),
    )
    comparisons = [DeContrastOptions(contrast=contrast.name, stratum=name) for name, contrast in pairs[:_MAX_CONTRASTS]]
    return add_gene_sets(report, result, comparisons)


def _format_multi_contrast_title(result: DeResult) -> str:
    variables = dict.fromkeys(contrast.variables[0] for contrast in result.summary.contrasts)
    return f"{len(result.summary.contrasts)} contrasts of {format_list(list(variables), 3)}"


def _format_job_metrics(result: DeResult) -> dict[str, str]:
    return {"samples": f"{result.summary.n_samples:,}", "false discovery rate": format_alpha(result.spec.alpha)}


def _format_contrast_metrics(contrast: ContrastSummary) -> dict[str, str]:
    if contrast.has_fold_change:
        metrics = {"genes up": f"{contrast.up:,}", "genes down": f"{contrast.down:,}"}
    else:
        metrics = {"discoveries": f"{contrast.discoveries:,}"}
    return metrics | {"genes tested": f"{contrast.statuses['tested']:,}"}


def _build_contrast_section(result: DeResult, contrast: ContrastView, title: str, text: str = "") -> ReportSection:
    plot_names = [*(["volcano", "ma"] if contrast.summary.has_fold_change else []), "pvalues", "counts", "heatmap"]
    charts = draw_available_plots(PLOTS, result, DeContrastOptions(contrast=contrast.summary.name), *plot_names)
    return ReportSection(title, charts, [_build_gene_table(contrast, _GENE_TABLE_TITLE)], text)


def _build_multi_contrast_sections(result: DeResult, contrasts: list[ContrastView]) -> list[ReportSection]:
    """Build the sections of a job with several contrasts, of which `contrasts` are the first."""
    charts = draw_available_plots(PLOTS, result, StratumOptions(), "discoveries")
    total_count = len(result.summary.contrasts)
    if total_count <= _MAX_DETAILED_CONTRASTS:
        sections = [ReportSection("Overview", charts)]
        for contrast in contrasts:
            title, text = format_heading(contrast.summary), describe_contrast(result, contrast)
            sections.append(_build_contrast_section(result, contrast, title, text))
        return sections

    charts += [_draw_overview_chart(result, contrast.summary, None) for contrast in contrasts]
    overview = _build_overview_table([(contrast.name, contrast) for contrast in result.summary.contrasts], "contrast")
    tables = [_build_gene_table(contrast, format_heading(contrast.summary)) for contrast in contrasts]
    return [
        ReportSection("Contrasts", charts, [overview], _describe_truncation(total_count)),
        ReportSection(_GENE_TABLE_TITLE, tables=tables),
    ]


def _describe_truncation(contrast_count: int) -> str:
    text = (
        f"Only the first {_MAX_CONTRASTS} of the {contrast_count:,} comparisons have a plot and a table of genes here."
    )
    return include_if(contrast_count > _MAX_CONTRASTS, text)


def _draw_overview_chart(result: DeResult, contrast: ContrastSummary, stratum: str | None) -> Chart:
    plot = PLOTS["volcano" if contrast.has_fold_change else "pvalues"]
    chart = plot.draw(result, DeContrastOptions(contrast=contrast.name, stratum=stratum))
    chart.caption = ""
    return chart


def _build_overview_table(contrasts: list[tuple[str, ContrastSummary]], label_column: str) -> ReportTable:
    """List the group sizes and discoveries of `contrasts`, each with a label for the column `label_column`."""
    rows = [
        {label_column: label, "compared": contrast.compared, "samples": describe_group_sizes(contrast)}
        | contrast.model_dump(include={"discoveries", "up", "down"})
        for label, contrast in contrasts
    ]
    return ReportTable("Group sizes and discoveries", contrasts[0][1].table, pa.Table.from_pylist(rows))


def _build_gene_table(contrast: ContrastView, title: str) -> ReportTable:
    """List the expressed genes by p-value, without empty columns, and without `status` if all were tested."""
    table, ranked_rows = contrast.table, contrast.ranked_rows
    names = [name for name in _GENE_COLUMNS if name in table.column_names and table[name].null_count < len(table)]
    is_expressed = get_float_columns(table, "baseMean")[0] > 0
    row_order = np.cumsum(is_expressed)[ranked_rows[is_expressed[ranked_rows]]] - 1  # into the filtered table
    if contrast.summary.statuses["tested"] < np.count_nonzero(is_expressed):
        names.append("status")
    title += include_if("ciLow" in names, f", with {format_alpha(1 - contrast.alpha)} intervals")
    return ReportTable(title, contrast.summary.table, table.select(names).filter(is_expressed), row_order)


def _build_samples_section(result: DeResult, options: DeReportOptions) -> ReportSection:
    charts = draw_available_plots(PLOTS, result, options, "pca", "components", "correlation", "depth")
    associations = find_component_variables(result)
    for name in dict.fromkeys(associations[component][0] for component in ("PC1", "PC2") if component in associations):
        if name in result.summary.unused_variables and name != options.color_by:
            chart = PLOTS["pca"].draw(result, SampleOptions(color_by=name))
            chart.title, chart.caption = f"Principal components, by {name}", "This variable is not in the design."
            charts.append(chart)
    return ReportSection("Samples", charts, [_build_quality_table(result)], describe_components(result, associations))


def _build_quality_table(result: DeResult) -> ReportTable:
    """List the samples without the sheet's unused variables, which may hold donor data."""
    samples, summary = result.read_table("samples"), result.summary
    unused_columns = {summary.variable_columns[name] for name in summary.unused_variables}
    names = [name for name in samples.column_names if name not in unused_columns and not re.fullmatch(r"PC\d", name)]
    return ReportTable("Quality of each sample", "samples", samples.select(names))


REPORT = ReportDefinition(build_report, DeReportOptions)
