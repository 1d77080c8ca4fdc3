"""What the jobs that train and apply a classifier share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from countwise_analyses.result import Summary
from countwise_analyses.shared.models import warm_up_cell_model
from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.classification.metrics import (
    Estimate,
    compute_calibration_bins,
    compute_roc_curve,
    estimate_auc,
    estimate_proportion,
)
from countwise_engine.classification.training import train_blend
from countwise_engine.clustering.quality import compute_contingency_matrix
from countwise_engine.poisson.folds import make_stratified_folds
from countwise_engine.poisson.layout import transpose_expressed_counts
from countwise_engine.poisson.training import TrainingOptions, train_classifier
from countwise_formats.stored.model_record import Rule


class ClassificationSummary(Summary):
    """The summary fields of every job with a classifier."""

    classes: list[str]  # in the model's order
    rule: Rule = "plda"

    @property
    def unit(self) -> str:
        """The noun for what is classified."""
        return "cell" if self.rule == "cell_types" else "sample"


def build_evaluation_tables(
    classes: Sequence[str], actual: Indices, probabilities: Floats | Singles, subjects: Indices
) -> dict[str, pa.Table]:
    """Compare `probabilities` (classes, samples) with `actual` (samples,), which are indices into `classes`.

    Return the tables `confusion`, `performance` and `calibration`, and `roc` if several classes occur. In the 95%
    intervals, the samples with one code in `subjects` (samples,) count as one observation.
    """
    predicted, performance_rows, curves = probabilities.argmax(axis=0), [], []
    is_correct = predicted == actual
    for index, name in enumerate(classes):
        is_positive = actual == index
        performance_rows.append(
            {"class": name, "n_samples": int(is_positive.sum())}
            | _name_estimate("sensitivity", estimate_proportion(is_correct[is_positive], subjects[is_positive]))
            | _name_estimate(
                "specificity", estimate_proportion(predicted[~is_positive] != index, subjects[~is_positive])
            )
            | _name_estimate("auc", estimate_auc(probabilities[index], is_positive, subjects))
        )
        if is_positive.any() and not is_positive.all():
            curve = compute_roc_curve(probabilities[index], is_positive)
            columns = {"threshold": curve.thresholds, "sensitivity": curve.sensitivities}
            curves.append(
                pa.table({"class": [name] * len(curve.thresholds), **columns, "specificity": curve.specificities})
            )
    calibration_rows = [
        {"probability": row.mean_probability, "n_samples": row.n_samples} | _name_estimate("accuracy", row.accuracy)
        for row in compute_calibration_bins(probabilities.max(axis=0), is_correct, subjects)
    ]
    return {
        "confusion": _build_confusion_table(classes, actual, predicted),
        "performance": pa.Table.from_pylist(performance_rows),
        "calibration": pa.Table.from_pylist(calibration_rows),
    } | ({"roc": pa.concat_tables(curves)} if curves else {})


def _name_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _build_confusion_table(classes: Sequence[str], actual: Indices, predicted: Indices) -> pa.Table:
    names, n_classes = pa.array(classes), len(classes)
    rows, columns = np.divmod(np.arange(n_classes**2), n_classes)
    counts = compute_contingency_matrix(actual, predicted, (n_classes, n_classes))
    return pa.table({"actual": names.take(rows), "predicted": names.take(columns), "n_samples": counts.ravel()})


def warm_up_classifier() -> None:
    """Load the kernels for training and prediction."""
    _, counts = transpose_expressed_counts(np.arange(1, 25, dtype=np.int32).reshape(4, 6) ** 3, np.arange(6))
    labels, ids = np.arange(6) // 3, "abcdef"
    folds = make_stratified_folds(labels, ids, 5, 0)
    poisson_options = TrainingOptions(
        likelihood="poisson", size_factors="total", beta=1.0, power="auto", rho="cv", priors=np.full(2, 0.5)
    )
    for options in (poisson_options, replace(poisson_options, likelihood="negative_binomial", size_factors="tmm")):
        train_classifier(counts, labels, ids, folds, options)
    train_blend(counts, labels, folds, poisson_options.priors)
    warm_up_cell_model()
