"""Check and run a `plda_predict` job."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from countwise_analyses.contract import JobContext, JobInputs, JobOutput
from countwise_analyses.kinds.plda_predict.spec import PldaPredictSpec
from countwise_analyses.kinds.plda_predict.summary import PldaPredictSummary
from countwise_analyses.shared.classification import build_evaluation_tables
from countwise_analyses.shared.models import (
    MatchedModel,
    describe_unsuitable_reference,
    estimate_cell_prediction_seconds,
    match_model,
    open_model,
    predict_cells,
)
from countwise_analyses.shared.poisson import SelectionPlan, check_sample_limit, open_counts
from countwise_analyses.shared.samples import select_samples
from countwise_analyses.shared.spellings import make_level_key
from countwise_analyses.shared.tables import make_class_columns
from countwise_engine.arrays import Floats, Indices, Mask, Singles
from countwise_engine.cell_types.classifier import CellClassifier
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.poisson.layout import transpose_counts
from countwise_engine.single_cell.expression import normalize_total
from countwise_engine.stats.labels import encode_levels
from countwise_formats.stored.model_record import Rule


@dataclass(frozen=True, kw_only=True)
class PredictionPlan(SelectionPlan):
    """The validated samples and model of a `plda_predict` job."""

    matched: MatchedModel


@dataclass(frozen=True, kw_only=True)
class _Calls:
    """The predictions of any rule."""

    probabilities: Floats | Singles  # (classes, samples), NaN for a sample that gets no class
    novelty: Floats  # (samples,)
    is_failed: Mask  # (samples,)
    score_columns: dict[str, Floats]
    size_factors: Floats  # (samples,)


def check_job(spec: PldaPredictSpec, inputs: JobInputs) -> PredictionPlan:
    """Load the model, select the samples, and match the model's genes to the matrix."""
    model = open_model(inputs, spec.model)
    rule, n_classes = model.record.rule, len(model.record.classes)
    try:
        selection = select_samples(spec, inputs, [model.record.class_variable], allow_empty=rule != "plda")
    except InvalidInputError:  # The class variable is optional. An error with another cause is raised again here.
        selection = select_samples(spec, inputs, [], allow_empty=rule != "plda")
    n_samples = len(selection.columns)
    if rule == "cell_types":
        # The principal components take about twice as long as the prediction itself.
        seconds = 3 * estimate_cell_prediction_seconds(float(selection.matrix.totals[selection.columns].sum()))
        memory_bytes = n_samples * (700 + 24 * n_classes) + 8 * min(n_samples, 15_000) * len(model.genes)
    else:
        check_sample_limit(selection, inputs.limits)
        entry_count = selection.matrix.genes.num_rows * n_samples
        seconds = 1e-9 * entry_count * (5 + n_classes)
        memory_bytes = 16 * entry_count + 48 * n_classes * len(model.genes)
    matched = match_model(model, selection.matrix)
    return PredictionPlan(
        estimated_seconds=seconds,
        estimated_memory_bytes=memory_bytes,
        notes=selection.notes + matched.notes,
        selection=selection,
        matched=matched,
    )


def run_job(spec: PldaPredictSpec, plan: PredictionPlan, context: JobContext) -> JobOutput[PldaPredictSummary]:
    """Predict each sample's class, and compare it with the actual class where that is known."""
    ids, record, classes = pa.array(plan.selection.ids), plan.matched.model.record, plan.matched.classes
    calls = _classify_cells(plan) if record.rule == "cell_types" else _classify_samples(plan)
    predicted, has_class = calls.probabilities.argmax(axis=0), ~np.isnan(calls.probabilities[0])
    is_novel = calls.novelty > 1
    columns: dict[str, Any] = {
        "sample": ids,
        "predicted": pa.array(classes).take(pa.array(predicted, mask=~has_class)),
        **calls.score_columns,
        **make_class_columns("probability", classes, calls.probabilities),
        "novel": is_novel,
        "novelty": calls.novelty,
        "size_factor": calls.size_factors,
        "failed": calls.is_failed,
    }
    tables, error_rate = {}, None
    if (actual_names := plan.selection.variables.get(record.class_variable)) is not None:
        columns["actual"] = actual_names
        actual = _find_class_indices(actual_names, classes)
        if (rows := np.flatnonzero((actual >= 0) & has_class)).size:
            tables = build_evaluation_tables(classes, actual[rows], calls.probabilities[:, rows], subjects=rows)
            error_rate = float(np.mean((actual != predicted)[rows]))
    class_counts = np.bincount(predicted[has_class], minlength=len(classes))
    summary = PldaPredictSummary(
        rule=record.rule,
        classes=classes,
        n_samples=len(ids),
        n_predicted=dict(zip(classes, class_counts.tolist(), strict=True)),
        n_novel=int(is_novel.sum()),
        n_failed=int(calls.is_failed.sum()),
        n_genes_missing=int((plan.matched.matrix_rows < 0).sum()),
        error=error_rate,
    )
    notes = _describe_flags(record.rule, failed_ids=ids.filter(calls.is_failed), novel_ids=ids.filter(is_novel))
    if record.rule == "cell_types":
        genes = plan.selection.matrix.gene_names
        notes += tuple(describe_unsuitable_reference(plan.matched, genes, summary.n_novel, len(ids)))
    return JobOutput(summary=summary, tables={"predictions": pa.table(columns), **tables}, notes=notes)


def _classify_samples(plan: PredictionPlan) -> _Calls:
    model, matrix_rows = plan.matched.model, plan.matched.matrix_rows
    assert not isinstance(model.classifier, CellClassifier)
    present_genes = np.flatnonzero(matrix_rows >= 0)
    counts = transpose_counts(*open_counts(plan.selection), matrix_rows[present_genes])
    predictions = model.classifier.select_genes(present_genes).predict(counts, plan.selection.ids)
    if model.record.rule == "blend":  # A `plda` model's predictions are those of the release that stored it.
        for values in (predictions.scores, predictions.probabilities, predictions.novelty):
            values[..., predictions.is_failed] = np.nan
    return _Calls(
        probabilities=predictions.probabilities,
        novelty=predictions.novelty,
        is_failed=predictions.is_failed,
        score_columns=make_class_columns("score", model.record.classes, predictions.scores),
        size_factors=predictions.size_factors,
    )


def _classify_cells(plan: PredictionPlan) -> _Calls:
    matrix, cells = plan.selection.matrix, plan.selection.columns
    totals = matrix.totals[cells]
    if not (has_counts := totals > 0).any():
        raise InvalidInputError("empty_sample", "All counts are zero in the selected cells. Check the matrix.")
    expression = normalize_total(matrix.load_cell_counts(), cells[has_counts], totals[has_counts])
    prediction = predict_cells(plan.matched, expression, np.random.default_rng(0))
    probabilities = np.full((len(plan.matched.classes), len(cells)), np.nan, np.float32)
    novelty = np.full(len(cells), np.nan)
    probabilities[:, has_counts], novelty[has_counts] = prediction.probabilities.T, prediction.novelty
    return _Calls(
        probabilities=probabilities,
        novelty=novelty,
        is_failed=~has_counts,
        score_columns={},
        size_factors=totals / totals[has_counts].mean(),
    )


def _describe_flags(rule: Rule, *, failed_ids: pa.Array, novel_ids: pa.Array) -> tuple[str, ...]:
    notes = []
    if len(failed_ids):
        consequence = "don't rely on its class" if rule == "plda" else "it gets no class"
        notes.append(f"The library of {format_names(failed_ids)} has almost no reads, so {consequence}.")
    if len(novel_ids) and rule == "cell_types":
        notes.append(f"{len(novel_ids):,} cells are unlike every type of the reference, and are marked as novel.")
    elif len(novel_ids):
        names = format_names(novel_ids)
        notes.append(f"Sample {names} is unlike any class in training, so don't rely on its class or probabilities.")
    return tuple(notes)


def _find_class_indices(names: list[str], classes: list[str]) -> Indices:
    """Return the index of each of `names` in `classes`, regardless of spelling, or -1."""
    index_by_key = {make_level_key(name): index for index, name in enumerate(classes)}
    levels, codes = encode_levels(names)
    return np.array([index_by_key.get(make_level_key(level), -1) for level in levels])[codes]
