"""Convert discriminant scores to calibrated class probabilities.

Genes are not independent, so the softmax of the raw scores is almost always 0 or 1. With size factors s that average
1, the calibrated probability of class k of K is

    P(k) = (1 - ε) softmax(t score_k / (1 + s) + log π_k) + ε / K

Score differences grow with s, but the information in the reads saturates at high depth, hence the divisor 1 + s. The
inverse temperature t is fitted to held-out scores. The smoothing ε is 1 / (n + 2), because n training samples can't
demonstrate a lower error rate. It also limits the influence of one mislabeled sample on t.
"""

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log

_STEPS_PER_DOUBLING = 3
# The candidates for t times the mean margin of the top class.
_MEAN_LOG_ODDS_GRID = 2 ** np.arange(-5, 9, 1 / _STEPS_PER_DOUBLING)
_MIN_ODDS = 1e-22  # keeps repeated squares from becoming subnormal, which is slow


def normalize_scores(scores: Floats, size_factors: Floats) -> Floats:
    """Subtract the top class's score from `scores` (…, classes, samples), and divide by 1 + `size_factors`."""
    return (scores - scores.max(axis=-2, keepdims=True)) / (1 + size_factors)


def compute_class_probabilities(log_odds: Floats, priors: Floats, n_training: int) -> Floats:
    """Return probabilities (classes, samples) for `log_odds`, the normalized scores times the inverse temperature.

    `priors` has shape (classes,), and `n_training` is the number of training samples.
    """
    logits = log_odds + np.log(priors)[:, None]
    odds = np.exp(logits - logits.max(axis=0))
    smoothing = _compute_smoothing(n_training)
    return (1 - smoothing) * odds / odds.sum(axis=0) + smoothing / len(priors)


def fit_inverse_temperature(scores: Floats, labels: Indices, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Fit t to normalized held-out `scores` (settings, classes, samples) with true `labels` (samples,).

    Return t and the total log loss, both (settings,). The loss includes a small penalty on t, which keeps t finite
    when no sample is misclassified. The optional `weights` (samples,) of the samples in the loss average 1.
    """
    margins = -np.partition(scores, -2, axis=1)[:, -2].mean(axis=1)
    margins[margins <= 0] = 1
    smoothing = _compute_smoothing(len(labels))
    weights = np.ones(len(labels)) if weights is None else weights
    losses = _compute_log_losses(scores / margins[:, None, None], labels, weights, _MEAN_LOG_ODDS_GRID, smoothing)
    losses += np.log1p(_MEAN_LOG_ODDS_GRID) / 2
    return _MEAN_LOG_ODDS_GRID[losses.argmin(axis=1)] / margins, losses.min(axis=1)


def _compute_smoothing(n_samples: int) -> float:
    return 1 / (n_samples + 2)


@kernel
def _compute_log_losses(
    scores: Floats, labels: Indices, weights: Floats, multipliers: Floats, smoothing: float
) -> Floats:
    """Return the total log loss (settings, multipliers) of `scores` scaled by each of `multipliers`.

    A multiplier is twice the one `_STEPS_PER_DOUBLING` before it, so its odds are the squares of that one's.
    """
    n_settings, n_classes, n_samples = scores.shape
    losses = np.empty((n_settings, len(multipliers)))
    odds, true_odds, total_odds = np.empty((n_classes, n_samples)), np.empty(n_samples), np.empty(n_samples)
    for setting in range(n_settings):
        for first_step in range(_STEPS_PER_DOUBLING):
            for k in range(n_classes):
                for sample in range(n_samples):
                    odds[k, sample] = fast_exp(multipliers[first_step] * scores[setting, k, sample])
            for step in range(first_step, len(multipliers), _STEPS_PER_DOUBLING):
                for sample in range(n_samples):
                    true_odds[sample], total_odds[sample] = 0.0, 0.0
                for k in range(n_classes):
                    for sample in range(n_samples):
                        value = max(odds[k, sample], _MIN_ODDS)
                        total_odds[sample] += value
                        true_odds[sample] += value * (labels[sample] == k)
                        odds[k, sample] = value * value
                loss = 0.0
                for sample in range(n_samples):
                    probability = (1 - smoothing) * true_odds[sample] / total_odds[sample] + smoothing / n_classes
                    loss -= weights[sample] * fast_log(probability)
                losses[setting, step] = loss
    return losses
