"""Blend candidate rules into one calibrated linear rule, according to their held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.classification.candidates import Candidate, GeneSubsetFit
from countwise_engine.classification.classifier import LinearRule
from countwise_engine.classification.ridge import compute_balanced_weights
from countwise_engine.poisson.calibration import fit_inverse_temperature

# A candidate's weight falls by a factor of e when its total log loss rises by this times √samples, which is about the
# standard error of that total. Selecting the best candidate alone made a third more errors.
_LOSS_SCALE = 0.6
_MIN_RELATIVE_WEIGHT = 0.05  # of the largest; dropping the rest keeps a sparse blend sparse


@dataclass(frozen=True, kw_only=True)
class Blend:
    """A calibrated rule, and how each candidate contributes to it."""

    rule: LinearRule
    weights: Floats  # (candidates,), summing to 1
    losses: Floats  # (candidates,), the mean held-out log loss per sample, with classes weighted equally
    error_counts: Indices  # (candidates,), on held-out samples


def fit_blend(
    candidates: Sequence[Candidate],
    fits: Sequence[GeneSubsetFit],
    scores: Floats,
    labels: Indices,
    poisson_variances: Floats,
    *,
    is_panel: bool,
) -> Blend:
    """Blend the `fits` of `candidates`, whose held-out `scores` (candidates, classes, samples) are for `labels`.

    `poisson_variances` (genes,) is the noise in the standardized values. If `is_panel`, only candidates with one gene
    ranking are blended, so that the rule has no more genes than the largest of them.
    """
    sample_weights = compute_balanced_weights(labels)
    # Ridge shrinks the scores of a small class most. Centering the held-out scores removes that bias.
    offsets = scores @ sample_weights / len(labels)
    scores = scores - offsets[:, :, None]
    inverse_temperatures, losses = _calibrate_scores(scores, labels, sample_weights)
    weights = np.exp((losses.min() - losses) / (_LOSS_SCALE * np.sqrt(len(labels))))
    weights[weights < _MIN_RELATIVE_WEIGHT] = 0
    if is_panel:
        weights *= [candidate.selection == candidates[int(losses.argmin())].selection for candidate in candidates]
    weights /= weights.sum()

    multipliers = weights * inverse_temperatures
    multipliers *= _calibrate_scores(np.tensordot(multipliers, scores, 1)[None], labels, sample_weights)[0]
    coefficients, intercepts = np.zeros((scores.shape[1], len(poisson_variances))), -multipliers @ offsets
    for fit, fit_multipliers in zip(fits, multipliers.reshape(len(fits), -1), strict=True):
        if fit_multipliers.any():
            coefficients[:, fit.genes] += fit.convert_to_genes(np.tensordot(fit_multipliers, fit.coefficients, 1))
            intercepts += fit_multipliers @ fit.intercepts

    # The variance of calibrated log odds between two classes equals the difference between their means in the two.
    log_odds = np.tensordot(multipliers, scores, 1)
    true_log_odds = log_odds[labels, np.arange(len(labels))] - log_odds.mean(axis=0)
    variance = np.average(true_log_odds, weights=sample_weights)
    noise_variance = coefficients.var(axis=0) @ poisson_variances
    noise_fraction = noise_variance / variance if variance > noise_variance else 1.0
    return Blend(
        rule=LinearRule(coefficients=coefficients, intercepts=intercepts, noise_fraction=float(noise_fraction)),
        weights=weights,
        losses=losses / len(labels),
        error_counts=(scores.argmax(axis=1) != labels).sum(axis=1),
    )


def _calibrate_scores(scores: Floats, labels: Indices, sample_weights: Floats) -> tuple[Floats, Floats]:
    return fit_inverse_temperature(scores - scores.max(axis=1, keepdims=True), labels, sample_weights)
