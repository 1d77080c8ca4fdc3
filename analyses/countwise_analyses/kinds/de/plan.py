"""Check a `de` job: select its samples, split them into strata, and resolve the design of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from countwise_analyses.contract import JobInputs, JobPlan
from countwise_analyses.kinds.de.spec import DeSpec
from countwise_analyses.kinds.de.strata import STRATUM_COLUMN
from countwise_analyses.kinds.de.summary import StratumSummary
from countwise_analyses.shared.bulk import BulkSamples, build_bulk_samples, select_bulk_samples
from countwise_analyses.shared.de.contrasts import resolve_contrasts
from countwise_analyses.shared.de.design import ResolvedDesign, build_design, infer_design_variables, parse_design
from countwise_analyses.shared.de.fit import check_fit
from countwise_analyses.shared.gene_sets.collection import MatchedGeneSets, match_gene_sets
from countwise_analyses.shared.gene_sets.tables import estimate_test_cost
from countwise_analyses.shared.samples import SampleSelection
from countwise_engine.arrays import Indices
from countwise_engine.design.formula import Formula
from countwise_engine.design.levels import sort_levels
from countwise_engine.design.matrix import build_design_model
from countwise_engine.design.variables import Variable, make_factor, take_samples
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.runtime.parallel import get_thread_count
from countwise_formats.limits import Limits


@dataclass(frozen=True, kw_only=True)
class Stratum:
    """Samples that are fitted together: those of one level of `split_by`, or else all."""

    name: str  # the level; empty without `split_by`
    indices: Indices  # into the job's selection
    samples: BulkSamples
    design: ResolvedDesign
    estimated_seconds: float


@dataclass(frozen=True, kw_only=True)
class DePlan(JobPlan):
    """The validated samples and designs of a `de` job."""

    selection: SampleSelection
    strata: list[Stratum]
    skipped: list[StratumSummary]
    gene_sets: MatchedGeneSets | None


def check_job(spec: DeSpec, inputs: JobInputs) -> DePlan:
    """Select the samples, and resolve the design and its contrasts in each stratum."""
    formula = parse_design(spec, inputs.limits)
    names = [*formula.all_variables, *filter(None, [spec.split_by])]
    samples = select_bulk_samples(spec, inputs, names, named_levels=spec.named_levels)
    selection = samples.selection
    # The types are inferred from all samples, so that they are the same in every stratum.
    variables, variable_notes = infer_design_variables(spec, formula, selection)
    if spec.split_by:
        strata, skipped = _split_samples(spec, spec.split_by, formula, variables, selection, inputs.limits)
    else:
        design = build_design(spec, formula, variables, inputs.limits)
        strata, skipped = [_make_stratum(spec, "", np.arange(len(samples.ids)), samples, design)], []
    # Tables are copied when the strata are concatenated.
    bytes_per_gene = sum(400 + 200 * len(stratum.design.contrasts) for stratum in strata) * (2 if spec.split_by else 1)
    # Each further thread holds the intermediate arrays of one contrast.
    bytes_per_gene += 500 * (min(max(len(stratum.design.contrasts) for stratum in strata), get_thread_count()) - 1)
    max_entry_count = max(stratum.samples.entry_count for stratum in strata)
    gene_sets = match_gene_sets(spec, inputs, selection.matrix)
    set_seconds, set_bytes = estimate_test_cost(gene_sets, sum(len(stratum.design.contrasts) for stratum in strata))
    return DePlan(
        estimated_seconds=set_seconds + sum(stratum.estimated_seconds for stratum in strata),
        estimated_memory_bytes=set_bytes + 16 * max_entry_count + samples.genes.num_rows * bytes_per_gene,
        notes=(
            *(selection.notes if spec.split_by else samples.notes),
            *variable_notes,
            *(gene_sets.notes if gene_sets else ()),
        ),
        selection=selection,
        strata=strata,
        skipped=skipped,
        gene_sets=gene_sets,
    )


def make_no_stratum_error(skipped: Sequence[StratumSummary]) -> InvalidInputError:
    """Return the error for a job whose strata were all `skipped`, with the reason for the largest."""
    largest = max(skipped, key=lambda stratum: stratum.n_samples)
    detail = f"No level of `split_by` can be fitted. In the largest, {largest.name[:80]!r}: {largest.skipped}"
    return InvalidInputError("no_stratum_fitted", detail, fields=["split_by"])


def _make_stratum(spec: DeSpec, name: str, indices: Indices, samples: BulkSamples, design: ResolvedDesign) -> Stratum:
    seconds = check_fit(spec, design, samples.genes.num_rows)
    return Stratum(name=name, indices=indices, samples=samples, design=design, estimated_seconds=seconds)


def _split_samples(
    spec: DeSpec,
    split_by: str,
    formula: Formula,
    variables: Mapping[str, Variable],
    selection: SampleSelection,
    limits: Limits,
) -> tuple[list[Stratum], list[StratumSummary]]:
    """Return the strata whose design can be fitted, and the others."""
    factor = make_factor(split_by, selection.variables[split_by])
    if split_by in formula.all_variables:
        detail = f"{split_by!r} has one value in each stratum of `split_by`. Remove it from `design`."
        raise InvalidInputError("constant_variable", detail, fields=["design", "split_by"])
    if len(factor.levels) > limits.max_contrasts:
        detail = f"`split_by` has {len(factor.levels):,} levels; the maximum is {limits.max_contrasts}. Use `subset`."
        raise InvalidInputError("too_many_strata", detail, fields=["split_by", "subset"])
    if reserved_ids := sorted({STRATUM_COLUMN, *selection.matrix.gene_names.column_names} & set(selection.ids)):
        detail = f"A sample is named {format_names(reserved_ids)}, like a column of the `top_counts` table. Rename it."
        raise InvalidInputError("reserved_sample_id", detail)
    strata, skipped, contrast_errors = [], [], []
    for level in sort_levels(factor.levels):
        indices = np.flatnonzero(factor.codes == factor.get_code(level))
        try:
            taken = {name: take_samples(variable, indices) for name, variable in variables.items()}
            design, errors = _build_stratum_design(spec, formula, taken, limits)
            strata.append(
                _make_stratum(spec, level, indices, build_bulk_samples(spec, selection.take(indices)), design)
            )
            contrast_errors.append(errors)
        except InvalidInputError as error:
            skipped.append(StratumSummary(name=level, n_samples=len(indices), skipped=error.detail))
    if not strata:
        raise make_no_stratum_error(skipped)
    for index, first_error in contrast_errors[0].items():
        if all(index in errors for errors in contrast_errors):
            raise first_error
    _check_contrast_names(strata)
    return strata, skipped


def _build_stratum_design(
    spec: DeSpec, formula: Formula, variables: Mapping[str, Variable], limits: Limits
) -> tuple[ResolvedDesign, dict[int, InvalidInputError]]:
    """Return a stratum's design with the contrasts that it can test, and the others' errors by index in `spec`.

    Raise InvalidInputError if it can test none.
    """
    model, errors = build_design_model(formula, variables, len(variables[formula.variables[0]].codes)), {}
    for index, contrast in enumerate(spec.contrasts):
        try:
            resolve_contrasts([contrast], model, limits)
        except InvalidInputError as error:
            errors[index] = error
    testable = [contrast for index, contrast in enumerate(spec.contrasts) if index not in errors]
    if not testable:
        raise errors[0]
    notes = tuple(f"A contrast was skipped: {error.detail}" for error in errors.values())
    return ResolvedDesign(model=model, contrasts=resolve_contrasts(testable, model, limits), notes=notes), errors


def _check_contrast_names(strata: Sequence[Stratum]) -> None:
    """Reject a generated name that different comparisons have in different strata, as they would share a table."""
    description_by_name: dict[str, str] = {}
    for contrast in (contrast for stratum in strata for contrast in stratum.design.contrasts):
        if (other := description_by_name.setdefault(contrast.name, contrast.description)) != contrast.description:
            detail = f"The contrasts {format_names([other, contrast.description])} get the same name. Name each."
            raise InvalidInputError("duplicate_contrast", detail, fields=["contrasts"])
