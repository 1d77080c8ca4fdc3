"""The list of plots and the report of a `normalize` job."""

from typing import Any

import numpy as np

from countwise_analyses.kinds.normalize.score_plot import plot_set_scores
from countwise_analyses.kinds.normalize.summary import NormalizeResult
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.content import (
    Plot,
    PlotOptions,
    Report,
    ReportDefinition,
    ReportSection,
    ReportTable,
    draw_available_plots,
    require_table,
)
from countwise_analyses.reporting.formatting import (
    format_dimensions,
    format_list,
    format_percent,
    format_software,
    include_if,
)
from countwise_analyses.shared.methods_text import describe_normalization, describe_selection
from countwise_analyses.shared.plots.samples import SampleColorOptions, plot_depth, plot_pca

_SCALE_NAMES = {
    "none": "normalized counts",
    "cpm": "counts per million",
    "tpm": "transcripts per million",
    "log_cpm": "log2 counts per million",
    "log": "log2(normalized count + 1)",
    "vst": "variance-stabilized counts",
    "power": "power-transformed counts",
}

PLOTS: dict[str, Plot[Any]] = {
    "pca": Plot(plot_pca, SampleColorOptions, lambda outline: outline.summary["variance_explained"]),
    "depth": Plot(plot_depth, SampleColorOptions),
    "set-scores": Plot(plot_set_scores, PlotOptions, require_table("set_scores")),
}


def build_report(result: NormalizeResult, options: SampleColorOptions) -> Report:
    """Build the report: the size factors, the principal components, and the first rows of the values."""
    spec, summary, samples = result.spec, result.summary, result.read_table("samples")
    total_counts, size_factors = get_float_columns(samples, "total_count", "size_factor")
    dimensions = format_dimensions(summary.n_genes, summary.n_samples)
    scale_name = _SCALE_NAMES[spec.transform]
    finding = f"The counts of {dimensions} are on a common scale, as {scale_name}."
    if len(summary.variance_explained) > 1:
        variance_fraction = min(sum(summary.variance_explained[:2]), 1)
        finding += (
            f" The size factors range from {size_factors.min():.3g} to {size_factors.max():.3g}, and the first two "
            f"principal components explain {format_percent(variance_fraction)} of the variance of the most variable "
            "genes."
        )
    transform_details = {
        "vst": f" ({Paper.MEDIAN_RATIO})",
        "power": f", with the power {summary.power} ({Paper.POISSON_MODELS})",
        "log_cpm": ", with a prior count of 2",
    }
    values_title = scale_name[0].upper() + scale_name[1:]
    score_tables = (
        [ReportTable("Scores", "set_scores", result.read_table("set_scores"), has_sample_columns=True)]
        if spec.gene_sets
        else []
    )
    return Report(
        analysis="Normalization",
        title=dimensions,
        finding=finding,
        metrics={
            "samples": f"{summary.n_samples:,}",
            "genes": f"{summary.n_genes:,}",
            "median total count": f"{np.median(total_counts):,.0f}",
        },
        sections=[
            ReportSection(
                "Samples",
                draw_available_plots(PLOTS, result, options, "pca", "depth"),
                [ReportTable("Each sample", "samples", samples)],
            ),
            ReportSection("Gene sets", draw_available_plots(PLOTS, result, options, "set-scores"), score_tables),
            ReportSection(
                "Values",
                tables=[ReportTable(values_title, "values", result.read_table("values"), has_sample_columns=True)],
            ),
        ],
        methods=[
            f"The counts of {dimensions} were normalized with {format_software(result)}.",
            describe_selection(spec),
            describe_normalization(spec.size_factors, length_offsets=summary.length_offsets),
            f"Values are given as {scale_name}{transform_details.get(spec.transform, '')}.",
            include_if(
                spec.remove_batch,
                f"The effects of {format_list(spec.remove_batch)} were estimated by least squares and subtracted"
                + include_if(spec.keep_effects, f", retaining those of {format_list(spec.keep_effects)}")
                + ".",
            ),
            include_if(
                spec.gene_sets,
                f"A gene set's score is the mean z-score of its genes' log expression ({Paper.SET_Z_SCORES}), minus "
                "that of all expressed genes.",
            ),
        ],
    )


REPORT = ReportDefinition(build_report, SampleColorOptions)
