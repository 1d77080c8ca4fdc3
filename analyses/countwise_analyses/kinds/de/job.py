"""Run a `de` job."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa

from countwise_analyses.contract import JobContext, JobOutput
from countwise_analyses.kinds.de.counts import SUMMED_COLUMNS_TABLE
from countwise_analyses.kinds.de.plan import DePlan, Stratum, make_no_stratum_error
from countwise_analyses.kinds.de.quality import assess_sample_quality
from countwise_analyses.kinds.de.replicates import model_replicates
from countwise_analyses.kinds.de.spec import DeSpec
from countwise_analyses.kinds.de.strata import combine_strata
from countwise_analyses.kinds.de.summary import DeSummary, StratumSummary
from countwise_analyses.shared.bulk import describe_duplicate_samples
from countwise_analyses.shared.collapse import CollapsedMatrix
from countwise_analyses.shared.de.fit import fit_contrasts
from countwise_analyses.shared.de.tables import (
    build_contrast_table,
    build_dispersion_table,
    build_top_counts_table,
    summarize_contrast,
    summarize_groups,
)
from countwise_analyses.shared.gene_sets.collection import MatchedGeneSets
from countwise_analyses.shared.gene_sets.tables import build_set_tables, save_set_members
from countwise_analyses.shared.sheet_variables import read_sheet_variables
from countwise_engine.de.experiment import Experiment
from countwise_engine.errors import InvalidInputError
from countwise_engine.runtime.parallel import map_items

# These estimators assume that most genes are unchanged. Other size factors are used exactly as the caller chose them.
_RECENTERED_SIZE_FACTORS = ("median_ratio", "tmm")


def run_job(spec: DeSpec, plan: DePlan, context: JobContext) -> JobOutput[DeSummary]:
    """Fit every gene, test the contrasts, and check the quality of the samples, in each stratum."""
    sheet_variables = read_sheet_variables(plan.selection)
    if spec.split_by:
        output = _run_strata(spec, plan, sheet_variables, context)
    else:
        output = _run_stratum(spec, plan.strata[0], plan.gene_sets, sheet_variables, context.report_progress)
    if isinstance(matrix := plan.selection.matrix, CollapsedMatrix):
        output.tables[SUMMED_COLUMNS_TABLE] = matrix.build_membership_table()
    save_set_members(plan.gene_sets, context.output_directory)
    return output


def _run_strata(
    spec: DeSpec, plan: DePlan, sheet_variables: dict[str, pa.Array], context: JobContext
) -> JobOutput[DeSummary]:
    outputs, skipped = {}, list(plan.skipped)
    for index, stratum in enumerate(plan.strata):
        context.report_progress("fitting strata", index / len(plan.strata))
        variables = {name: values.take(stratum.indices) for name, values in sheet_variables.items()}
        try:
            output = _run_stratum(spec, stratum, plan.gene_sets, variables, lambda *_: None)
        except InvalidInputError as error:
            skipped.append(StratumSummary(name=stratum.name, n_samples=len(stratum.indices), skipped=error.detail))
        else:
            outputs[stratum.name] = replace(
                output, notes=(*stratum.samples.notes, *stratum.design.notes, *output.notes)
            )
    if not outputs:
        raise make_no_stratum_error(skipped)
    return combine_strata(spec, outputs, skipped)


def _run_stratum(
    spec: DeSpec,
    stratum: Stratum,
    gene_sets: MatchedGeneSets | None,
    sheet_variables: dict[str, pa.Array],
    report_progress: Callable[[str, float], None],
) -> JobOutput[DeSummary]:
    samples = stratum.samples
    report_progress("estimating size factors", 0.0)
    counts, normalization = samples.load_counts()
    replicates = model_replicates(spec, samples.selection, stratum.design, counts)
    design = replicates.design

    report_progress("fitting genes", 0.1)
    experiment = Experiment(counts=counts, normalization=normalization, design=design.model.design)
    fit = fit_contrasts(spec, design, experiment, recenter=spec.size_factors in _RECENTERED_SIZE_FACTORS)

    report_progress("checking samples", 0.85)
    quality = assess_sample_quality(samples, replicates, fit, sheet_variables)

    report_progress("shrinking fold changes", 0.9)
    tested = list(zip(design.contrasts, fit.contrasts, strict=True))
    contrast_tables = map_items(partial(build_contrast_table, samples.genes, samples.ids, fit), fit.contrasts)
    tables = {
        **{item.table_name: table for item, table in zip(design.contrasts, contrast_tables, strict=True)},
        **build_set_tables(gene_sets, spec, fit.experiment, tested),
        "genes": build_dispersion_table(samples.genes, fit.experiment.moments, fit),
        **quality.tables,
        "top_counts": build_top_counts_table(samples.genes, samples.ids, fit.experiment, fit.contrasts),
    }
    summary = DeSummary(
        contrasts=[
            summarize_contrast(item, result, spec.alpha, summarize_groups(design.model, item))
            for item, result in tested
        ],
        n_coefficients=design.n_coefficients,
        fit=dict(fit.metrics),
        design=replicates.formula_text,
        unused_variables=[name for name in sheet_variables if name not in design.model.formula.all_variables],
        **quality.summary.model_dump(),
    )
    duplicate_notes = describe_duplicate_samples(samples.selection, counts.T)
    notes = (*replicates.notes, *duplicate_notes, *normalization.notes, *quality.notes, *fit.notes)
    return JobOutput(summary=summary, tables=tables, notes=notes)
