"""Run a `plda_train` job."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from countwise_analyses.contract import JobContext, JobOutput
from countwise_analyses.kinds.plda_train.cell_grouping import detect_cell_grouping, spread_confined_types
from countwise_analyses.kinds.plda_train.grouping import Grouping, detect_grouping
from countwise_analyses.kinds.plda_train.plan import TrainingPlan
from countwise_analyses.kinds.plda_train.rules import (
    TrainedRule,
    train_blend_rule,
    train_cell_types_rule,
    train_plda_rule,
)
from countwise_analyses.kinds.plda_train.spec import PldaTrainSpec
from countwise_analyses.kinds.plda_train.summary import PldaTrainSummary
from countwise_analyses.shared.bulk import describe_duplicate_samples
from countwise_analyses.shared.classification import build_evaluation_tables
from countwise_analyses.shared.poisson import open_counts
from countwise_analyses.shared.tables import append_columns, make_class_columns
from countwise_engine.arrays import Indices
from countwise_engine.classification.metrics import compute_balanced_error, is_better_than_chance
from countwise_engine.poisson.folds import Folds, make_stratified_folds
from countwise_engine.poisson.layout import transpose_expressed_counts
from countwise_formats.stored.model import StoredClassifier
from countwise_formats.stored.model_record import ModelSettings, TrainingRecord


def run_job(spec: PldaTrainSpec, plan: TrainingPlan, context: JobContext) -> JobOutput[PldaTrainSummary]:
    """Train the classifier with nested cross-validation, and return it as a model."""
    trained, folds, grouping = _train_rule(spec, plan, context)
    labels, predicted = plan.labels, trained.probabilities.argmax(axis=0)
    subjects = grouping.codes if grouping else np.arange(len(labels))
    record = TrainingRecord(
        rule=plan.rule,
        class_variable=spec.class_variable,
        classes=plan.classes,
        n_samples=len(labels),
        settings=ModelSettings(
            priors=dict(zip(plan.classes, plan.priors, strict=True)),
            folds=len(folds.outer),
            seed=spec.seed,
            **trained.settings,
        ),
        cv_error=float(np.mean(predicted != labels)),
    )
    genes = plan.selection.matrix.gene_names.take(trained.matrix_rows)
    model = StoredClassifier(record=record, genes=genes, classifier=trained.classifier)
    tables = {} if trained.cv_table is None else {"cv": trained.cv_table}
    tables["genes"] = _build_genes_table(model, trained, include_unweighted=spec.max_genes is not None)
    tables |= build_evaluation_tables(plan.classes, labels, trained.probabilities, subjects)
    tables["samples"] = _build_samples_table(plan, trained, folds, predicted)
    summary = PldaTrainSummary(
        rule=plan.rule,
        classes=plan.classes,
        class_sizes=dict(zip(plan.classes, np.bincount(labels).tolist(), strict=True)),
        n_samples=len(labels),
        n_genes=len(genes),
        n_genes_used=len(model.ranked_genes),
        power=record.settings.power,
        rho=record.settings.rho,
        cv_error=record.cv_error,
        cv_balanced_error=compute_balanced_error(labels, predicted),
        cv_auc=float(tables["performance"]["auc"].to_numpy().mean()),
        grouped_by=list(grouping.variables) if grouping else [],
    )
    notes = trained.notes
    if not is_better_than_chance(labels, predicted, subjects):
        notes += ("On held-out samples, the classifier does no better than chance, to within sampling error.",)
    return JobOutput(summary=summary, tables=tables, notes=notes, model=model)


def _train_rule(
    spec: PldaTrainSpec, plan: TrainingPlan, context: JobContext
) -> tuple[TrainedRule, Folds, Grouping | None]:
    """Return the trained rule, its folds, and the groups of samples that the folds keep together."""
    selection, grouping, notes = plan.selection, plan.grouping, tuple[str, ...]()

    def make_folds() -> Folds:
        subjects = grouping.codes if grouping else None
        return make_stratified_folds(plan.labels, selection.ids, spec.folds, spec.seed, subjects)

    def report_fraction(fraction: float) -> None:
        context.report_progress("cross-validating", 0.1 + 0.8 * fraction)

    report_fraction(0)
    if plan.rule == "cell_types":
        if grouping is None and not spec.independent_samples:
            grouping, notes = detect_cell_grouping(selection, plan.labels)
        folds, fold_notes = spread_confined_types(make_folds(), plan.classes, plan.labels)
        return replace(train_cell_types_rule(plan, folds, report_fraction), notes=notes + fold_notes), folds, grouping

    stored_counts, columns = open_counts(selection)
    if grouping is None and not spec.independent_samples and selection.matrix.unit != "cells":
        grouping, notes = detect_grouping(
            selection,
            stored_counts,
            columns,
            class_variable=spec.class_variable,
            classes=plan.classes,
            labels=plan.labels,
            is_applied=plan.rule == "blend",
        )
    folds, (matrix_rows, counts) = make_folds(), transpose_expressed_counts(stored_counts, columns)
    trained = (train_blend_rule if plan.rule == "blend" else train_plda_rule)(spec, plan, folds, matrix_rows, counts)
    notes += describe_duplicate_samples(selection, counts)
    return replace(trained, notes=notes + trained.notes), folds, grouping


def _build_genes_table(model: StoredClassifier, trained: TrainedRule, *, include_unweighted: bool) -> pa.Table:
    """List the genes of `model` by descending weight. A panel's table includes its reference genes, which have none."""
    rows = model.ranked_genes
    if include_unweighted:
        rows = np.append(rows, np.flatnonzero(model.gene_weights == 0))
    columns = {"weight": model.gene_weights} | trained.gene_columns
    return append_columns(model.genes.take(rows), ((name, values[rows]) for name, values in columns.items()))


def _build_samples_table(plan: TrainingPlan, trained: TrainedRule, folds: Folds, predicted: Indices) -> pa.Table:
    """List each sample's prediction from the fold in which it was held out."""
    class_names = pa.array(plan.classes)
    return pa.table(
        {
            "sample": plan.selection.ids,
            "fold": folds.outer_indices + 1,
            "actual": class_names.take(plan.labels),
            "predicted": class_names.take(predicted),
            **make_class_columns("probability", plan.classes, trained.probabilities),
        }
    )
