"""The gene sets in the report of a `de` job."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.de.contrast_view import DeContrastOptions, open_contrast
from countwise_analyses.kinds.de.gene_set_plots import BarcodeOptions, read_set_table, select_representatives
from countwise_analyses.kinds.de.plot_list import PLOTS
from countwise_analyses.kinds.de.strata import select_stratum
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.content import Report, ReportSection, ReportTable, clear_repeated_captions
from countwise_analyses.reporting.formatting import format_count, format_list, include_if, truncate_text
from countwise_analyses.shared.gene_sets.collection import format_set_labels
from countwise_analyses.shared.gene_sets.tables import LEADING_GENE_SEPARATOR, get_set_table_name
from countwise_engine.gene_sets.competitive import MIN_MEAN_COUNT

_BARCODE_COUNT = 2
_LISTED_GENE_COUNT = 12
_SET_COLUMNS = ("n_genes", "direction", "effect", "pvalue", "padj")


def add_gene_sets(report: Report, result: DeResult, comparisons: Sequence[DeContrastOptions]) -> Report:
    """Return `report` with a section on the gene sets in each of `comparisons`, if the job tested any.

    A single comparison also gets barcode plots, a table of all sets, and a sentence in the finding.
    """
    if result.spec.gene_sets is None:
        return report
    charts, tables, finding = [], [], report.finding
    for options in comparisons:
        stratum = select_stratum(result, options.stratum)
        contrast = open_contrast(stratum, options.contrast)
        sets, table_name = read_set_table(stratum, contrast), get_set_table_name(contrast.summary.name)
        representatives = select_representatives(sets)
        charts.append(PLOTS["sets"].draw(result, options))
        if len(representatives):
            title_prefix = include_if(options.stratum, f"{options.stratum} · ")
            title = contrast.format_title(f"{title_prefix}Groups of changed sets")
            tables.append(ReportTable(title, table_name, _format_sets(representatives, "similar_sets")))
        if len(comparisons) == 1:
            for name in representatives["set"][:_BARCODE_COUNT].to_pylist():
                charts.append(PLOTS["barcode"].draw(result, BarcodeOptions(**dict(options), set=name)))
            tables.append(ReportTable("All sets, by p-value", table_name, _format_sets(sets, "group")))
            finding += " " + _describe_discoveries(sets, representatives)
    if len(comparisons) > 1:
        clear_repeated_captions(charts)
    index = next(index for index, section in enumerate(report.sections) if section.title == "Samples")
    return replace(
        report,
        finding=finding,
        sections=[*report.sections[:index], ReportSection("Gene sets", charts, tables), *report.sections[index:]],
        methods=[*report.methods, _describe_method(result.spec.min_set_size)],
    )


def _format_sets(sets: pa.Table, group_column: str) -> pa.Table:
    """Return the columns of `sets` that a reader needs, with descriptive names and only the first leading genes."""
    genes = pc.list_slice(pc.split_pattern(sets["leading_genes"], LEADING_GENE_SEPARATOR), 0, _LISTED_GENE_COUNT)
    columns = {name: sets[name] for name in (*_SET_COLUMNS, group_column) if sets[name].null_count < len(sets)}
    leading_genes = pc.binary_join(genes, LEADING_GENE_SEPARATOR)
    return pa.table({"set": format_set_labels(sets), **columns, "leading_genes": leading_genes})


def _describe_discoveries(sets: pa.Table, representatives: pa.Table) -> str:
    tested = format_count(len(sets) - sets["pvalue"].null_count, "gene set")
    if not len(representatives):
        return f"Of {tested} tested, none changes more than the other genes."
    top = representatives[:3]
    labels = [
        truncate_text(label, 70) + include_if(direction, f" ({direction})")
        for label, direction in zip(format_set_labels(top).to_pylist(), top["direction"].to_pylist(), strict=True)
    ]
    count = len(sets) - sets["group"].null_count
    return (
        f"Of {tested} tested, {count:,} {'changes' if count == 1 else 'change'} more than the other genes, "
        f"led by {format_list(labels, max_length=80)}."
    )


def _describe_method(min_set_size: int) -> str:
    return (
        f"Gene sets with at least {min_set_size} genes of mean normalized count {MIN_MEAN_COUNT:g} or more were "
        "compared with other genes of similar expression. The genes' z-scores were adjusted for their loadings on the "
        "principal components of the residuals. Sums of a soft-threshold score and of a truncated z-score were tested "
        f"with a variance that allows for each set's residual correlation ({Paper.CAMERA}), and the two p-values were "
        f"combined by the Cauchy method ({Paper.CAUCHY_COMBINATION}) and adjusted across the sets of each contrast, "
        "with 0.5 subtracted from each rank. "
        "Significant sets that share at least half of their leading genes were grouped."
    )
