"""Train the blended classifier, and estimate its error by nested cross-validation.

Standardization uses no labels, and is fitted once. Gene selection, the rules, their weights in the blend and the
calibration are all repeated without the samples of each outer fold.
"""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.classification.blend import Blend, fit_blend
from countwise_engine.classification.candidates import Candidate, CandidateFitter, GeneSubsetFit
from countwise_engine.classification.classifier import LinearClassifier
from countwise_engine.classification.expression import fit_expression_transform, select_reference_genes
from countwise_engine.errors import InvalidInputError
from countwise_engine.poisson.calibration import compute_class_probabilities
from countwise_engine.poisson.folds import EMPTY_SPLIT, Folds, Split
from countwise_engine.poisson.moments import compute_class_sums
from countwise_engine.poisson.novelty import fit_class_profiles
from countwise_engine.runtime.parallel import map_items

_REFERENCE_FRACTION = 0.2  # of a panel's genes, which measure the sequencing depth


@dataclass(frozen=True, kw_only=True)
class BlendTraining:
    """A trained classifier and its cross-validation results."""

    classifier: LinearClassifier
    genes: Indices  # the ascending columns of the counts that `classifier` takes: all, or those of the panel
    candidates: list[Candidate]
    blend: Blend
    probabilities: Floats  # (classes, samples), from rules that were fitted and blended without the sample


def train_blend(
    counts: Singles, labels: Indices, folds: Folds, priors: Floats, max_genes: int | None = None
) -> BlendTraining:
    """Train on raw `counts` (samples, genes) with class `labels` (samples,) and class `priors` (classes,).

    With `max_genes`, which is at least 2, the classifier takes a panel of at most that many genes. The panel includes
    the reference genes for the size factors, so that no other gene needs to be measured.
    """
    (n_samples, n_genes), n_classes = counts.shape, len(priors)
    reference_genes, max_rule_genes = None, n_genes
    if max_genes is not None and max_genes < n_genes:
        reference_genes = select_reference_genes(counts, max(round(_REFERENCE_FRACTION * max_genes), 1))
        max_rule_genes = max_genes - len(reference_genes)
    transform = fit_expression_transform(counts, reference_genes)
    size_factors = transform.compute_size_factors(counts)
    values = transform.standardize(counts, size_factors)
    fitter = CandidateFitter(values, labels, n_classes, max_rule_genes)
    fits_by_split, scores_by_split = _fit_all_splits(fitter, folds)
    candidates, poisson_variances = fitter.candidates, transform.compute_poisson_variances()

    def fit_blend_without(excluded: Split) -> Blend:
        splits = folds.outer if excluded == EMPTY_SPLIT else folds.list_inner_splits(excluded)
        scores = folds.gather_scores(scores_by_split, splits, excluded)
        fits, training_labels = fits_by_split[excluded], labels[folds.get_training_rows(excluded)]
        return fit_blend(
            candidates, fits, scores, training_labels, poisson_variances, is_panel=max_rule_genes < n_genes
        )

    blend, *outer_blends = map_items(fit_blend_without, folds.list_splits(nested=False))
    log_odds = np.empty((n_classes, n_samples))
    for outer, outer_blend in zip(folds.outer, outer_blends, strict=True):
        rows = folds.get_rows(outer)
        log_odds[:, rows] = outer_blend.rule.compute_log_odds(values[rows], size_factors[rows])

    is_used = blend.rule.coefficients.any(axis=0)
    if not is_used.any():
        raise InvalidInputError(
            "no_genes_left", "No gene differs between the classes. Check the matrix and the classes."
        )
    genes = np.arange(n_genes) if reference_genes is None else np.union1d(reference_genes, np.flatnonzero(is_used))
    counts = counts if reference_genes is None else counts.take(genes, axis=1)
    class_sums = compute_class_sums(counts, np.arange(n_samples), labels, n_classes)
    classifier = LinearClassifier(
        transform=transform.select_genes(genes),
        rule=blend.rule.select_genes(genes),
        class_means=class_sums / np.bincount(labels, size_factors)[:, None],
        priors=priors,
        n_training=n_samples,
        profiles=fit_class_profiles(counts, labels, folds),
    )
    return BlendTraining(
        classifier=classifier,
        genes=genes,
        candidates=candidates,
        blend=blend,
        probabilities=compute_class_probabilities(log_odds, priors, n_samples),
    )


def _fit_all_splits(
    fitter: CandidateFitter, folds: Folds
) -> tuple[dict[Split, list[GeneSubsetFit]], dict[Split, Floats]]:
    """Return the fits to all samples and to each outer fold, and each split's scores (candidates, classes, rows)."""
    fits_by_split: dict[Split, list[GeneSubsetFit]] = {}
    scores_by_split: dict[Split, Floats] = {}

    def evaluate_split(split: Split) -> None:
        fits = fitter.fit_rows(folds.get_training_rows(split))
        scores_by_split[split] = np.concatenate([fit.scores for fit in fits]).take(folds.get_rows(split), axis=2)
        if split == EMPTY_SPLIT or split in folds.outer:
            fits_by_split[split] = fits

    map_items(evaluate_split, folds.list_splits(nested=True))
    return fits_by_split, scores_by_split
