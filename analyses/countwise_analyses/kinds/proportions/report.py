"""The report of a `proportions` job."""

import numpy as np

from countwise_analyses.kinds.proportions.plots import plot_proportions
from countwise_analyses.kinds.proportions.summary import ProportionsResult
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.columns import argsort_stable, get_float_columns
from countwise_analyses.reporting.content import Report, ReportSection, ReportTable
from countwise_analyses.reporting.formatting import (
    format_alpha,
    format_count,
    format_list,
    format_software,
    include_if,
)
from countwise_analyses.shared.de.contrast_options import ContrastOptions, find_contrast
from countwise_analyses.shared.de.summary import ContrastSummary
from countwise_analyses.shared.methods_text import describe_selection

_MAX_CONTRAST_SECTIONS = 12
_COMPOSITION_TEXT = "Proportions sum to one, so when an abundant type expands, every other type's proportion falls."


def build_report(result: ProportionsResult, options: ContrastOptions) -> Report:
    """Report the cell types whose proportions differ in each contrast of `result`."""
    spec, summary = result.spec, result.summary
    contrasts = summary.contrasts if options.contrast is None else [find_contrast(summary, options.contrast)]
    samples_table = ReportTable("All samples", "samples", result.read_table("samples"))
    return Report(
        analysis="Cell type proportions",
        title=contrasts[0].compared if len(contrasts) == 1 else format_count(len(contrasts), "comparison"),
        finding=" ".join(_describe_contrast(result, contrast) for contrast in contrasts[:3]),
        metrics={
            "cell types": f"{summary.n_cell_types:,}",
            "samples": f"{summary.n_samples:,}",
            "replicates": f"{summary.n_replicates:,}",
            "false discovery rate": format_alpha(spec.alpha),
        },
        sections=[
            *(_build_section(result, contrast) for contrast in contrasts[:_MAX_CONTRAST_SECTIONS]),
            ReportSection("Samples", tables=[samples_table]),
        ],
        methods=[
            f"With {format_software(result)}, {format_count(summary.n_cells, 'cell')} were counted by "
            f"{summary.cell_type} in {format_count(summary.n_samples, 'sample')}, with {spec.replicate} as the "
            "biological replicate.",
            describe_selection(spec, "cells"),
            f"The design {spec.design} was fitted to each type's counts by quasi-likelihood, with the samples' total "
            f"cell counts as offsets and with variances moderated by empirical Bayes ({Paper.MODERATED_T}).",
            include_if(summary.has_random_intercept, "Repeated measures were modeled with a random intercept."),
            f"P-values were adjusted by a weighted Benjamini-Hochberg procedure ({Paper.BH}).",
        ],
    )


def _describe_contrast(result: ProportionsResult, contrast: ContrastSummary) -> str:
    table = result.read_table(contrast.table)
    padj, log2_fold_changes = get_float_columns(table, "padj", "log2FoldChange")
    names = [
        table["cell_type"][row].as_py() + include_if(contrast.has_fold_change, f" ({2 ** log2_fold_changes[row]:.2g}x)")
        for row in np.argsort(padj)[: contrast.discoveries]
    ]
    outcome = f"the proportion differs for {format_list(names)}" if names else "no cell type differs significantly"
    return f"For {contrast.compared}, {outcome}."


def _build_section(result: ProportionsResult, contrast: ContrastSummary) -> ReportSection:
    table = result.read_table(contrast.table)
    row_order = argsort_stable(*get_float_columns(table, "pvalue"))
    chart = plot_proportions(result, ContrastOptions(contrast=contrast.name))
    tables = [ReportTable("Cell types by p-value", contrast.table, table, row_order)]
    return ReportSection(contrast.compared, [chart], tables, _COMPOSITION_TEXT)
