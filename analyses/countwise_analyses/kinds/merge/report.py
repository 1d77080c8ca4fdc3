"""The report of a `merge` job."""

from countwise_analyses.kinds.merge.summary import MergeResult
from countwise_analyses.reporting.content import PlotOptions, Report, ReportDefinition, ReportSection, ReportTable
from countwise_analyses.reporting.formatting import (
    format_dimensions,
    format_list,
    format_software,
    include_if,
)

_UNSHARED_GENE_TREATMENTS = {"drop": "were omitted", "zero": "were given zero counts in those that lack them"}


def build_report(result: MergeResult, options: PlotOptions) -> Report:
    """Build the report: the shape of the merged matrix, and that of each input."""
    summary, libraries = result.summary, result.read_table("libraries").drop_columns("matrix")
    dimensions = format_dimensions(summary.n_genes, summary.n_samples, summary.unit)
    treatment = _UNSHARED_GENE_TREATMENTS.get(result.spec.unshared_genes)
    libraries = libraries.rename_columns({"n_samples": f"{summary.unit}s"})
    return Report(
        analysis="Merged counts",
        title=dimensions,
        finding=f"The counts of {format_list(libraries['library'].to_pylist())} were joined into {dimensions}.",
        metrics={
            "libraries": f"{summary.n_matrices:,}",
            f"{summary.unit}s": f"{summary.n_samples:,}",
            "genes": f"{summary.n_genes:,}",
        },
        sections=[ReportSection("Inputs", tables=[ReportTable("Each library", "libraries", libraries)])],
        methods=[
            f"With {format_software(result)}, {summary.n_matrices:,} matrices of raw counts were joined by gene id.",
            include_if(treatment, f"Any genes that only some of the matrices have {treatment}."),
        ],
    )


REPORT = ReportDefinition(build_report, PlotOptions)
