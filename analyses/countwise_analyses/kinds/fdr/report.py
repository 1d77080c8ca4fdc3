"""The list of plots and the report of an `fdr` job."""

from countwise_analyses.kinds.fdr.plots import plot_distribution, plot_pvalues
from countwise_analyses.kinds.fdr.summary import FdrResult
from countwise_analyses.reporting.columns import argsort_stable, get_float_columns
from countwise_analyses.reporting.content import (
    Plot,
    PlotOptions,
    Report,
    ReportDefinition,
    ReportSection,
    ReportTable,
    draw_available_plots,
)
from countwise_analyses.reporting.formatting import format_alpha, format_count, format_percent, format_software
from countwise_analyses.shared.methods_text import FDR_METHOD_DESCRIPTIONS

PLOTS = {"distribution": Plot(plot_distribution, PlotOptions), "pvalues": Plot(plot_pvalues, PlotOptions)}


def build_report(result: FdrResult, options: PlotOptions) -> Report:
    """Build the report: the number of discoveries, the distribution of the p-values, and the tests by p-value."""
    spec, summary, tests = result.spec, result.summary, result.read_table("tests")
    discovery_count = summary.discoveries
    tests_text, alpha_text = format_count(summary.n_tests, "test"), format_alpha(spec.alpha)
    metrics = {
        "discoveries": f"{discovery_count:,}",
        "tests": f"{summary.n_tests:,}",
        "false discovery rate": alpha_text,
    }
    if discovery_count:
        metrics["threshold θ*"] = f"{summary.threshold:.3g}"
        predicate = "is a discovery" if discovery_count == 1 else "are discoveries"
        finding = (
            f"{discovery_count:,} of the {tests_text} {predicate} at a false discovery rate of {alpha_text}: "
            f"every test with a p-value up to {summary.threshold:.3g}."
        )
    else:
        finding = f"None of the {tests_text} is a discovery at a false discovery rate of {alpha_text}."
    # 1 - pi0 is biased downwards, so it is omitted where it is under the fraction already discovered.
    if 1 - summary.pi0 > discovery_count / summary.n_tests:
        finding += f" An estimated {format_percent(1 - summary.pi0)} of all the tests have a true effect."
    row_order = argsort_stable(*get_float_columns(tests, "pvalue"))
    return Report(
        analysis="False discovery rate",
        title=f"{format_count(discovery_count, 'discovery', 'discoveries')} among {tests_text}",
        finding=finding,
        metrics=metrics,
        sections=[
            ReportSection(
                "Tests",
                draw_available_plots(PLOTS, result, options, *PLOTS),
                [ReportTable("By p-value", "tests", tests, row_order)],
            )
        ],
        methods=[
            f"The p-values of {tests_text} were adjusted for multiple testing with {format_software(result)}, by "
            f"{FDR_METHOD_DESCRIPTIONS[spec.fdr_method]}.",
            f"Tests with an adjusted p-value of at most {spec.alpha:g} were called discoveries.",
        ],
    )


REPORT = ReportDefinition(build_report, PlotOptions)
