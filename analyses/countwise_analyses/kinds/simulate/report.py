"""The list of plots and the report of a `simulate` job."""

from countwise_analyses.kinds.simulate.plots import plot_true_effects
from countwise_analyses.kinds.simulate.summary import SimulateResult
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.content import Plot, PlotOptions, Report, ReportDefinition, ReportSection, ReportTable
from countwise_analyses.reporting.formatting import format_count, format_dimensions, format_percent, format_software

PLOTS = {"truth": Plot(plot_true_effects, PlotOptions)}


def build_report(result: SimulateResult, options: PlotOptions) -> Report:
    """Build the report: the settings of the simulation, and the true parameters of its genes and samples."""
    spec, summary = result.spec, result.summary
    dimensions = format_dimensions(summary.n_genes, summary.n_samples)
    classes_text = format_count(len(summary.classes), "class", "classes")
    return Report(
        analysis="Simulation",
        title=dimensions,
        finding=f"These are simulated counts of {dimensions} from {classes_text}, with class effects on "
        f"{format_count(summary.n_de_genes, 'gene')}.",
        metrics={
            "genes with effects": f"{summary.n_de_genes:,}",
            "genes": f"{summary.n_genes:,}",
            "samples": f"{summary.n_samples:,}",
            "dispersion": f"{spec.dispersion:g}",
        },
        sections=[
            ReportSection(
                "True parameters",
                [plot_true_effects(result, options)],
                [
                    ReportTable("Genes", "truth", result.read_table("truth")),
                    ReportTable("Samples", "samples", result.read_table("samples")),
                ],
            )
        ],
        methods=[
            f"Negative binomial counts with a dispersion of {spec.dispersion:g} were drawn for {dimensions} from "
            f"{classes_text} with {format_software(result)} (seed {spec.seed}), by the model of "
            f"{Paper.POISSON_MODELS}.",
            f"In {format_percent(summary.n_de_genes / summary.n_genes)} of the genes, each class's natural log fold "
            f"change was drawn from a normal distribution with a standard deviation of {spec.sigma:g}.",
        ],
    )


REPORT = ReportDefinition(build_report, PlotOptions)
