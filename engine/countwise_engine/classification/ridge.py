"""Ridge regression of class indicators, which is linear discriminant analysis with a shrunken covariance matrix."""

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.runtime.jit import kernel


class RidgeRegression:
    """Regresses the class indicators of the training samples on any features, with classes weighted equally."""

    def __init__(self, rows: Indices, labels: Indices, n_classes: int, penalties: Floats) -> None:
        """Train on the samples `rows`, whose classes are `labels` (rows,).

        Each of `penalties` is relative to the mean squared norm of a centered sample.
        """
        self._rows, self._penalties = rows, penalties
        self._sample_weights = compute_balanced_weights(labels)
        indicators = np.eye(n_classes)[labels]
        self._target_means = self._sample_weights @ indicators / len(labels)
        self._targets = ((indicators - self._target_means).T * np.sqrt(self._sample_weights)).astype(np.float32, "C")

    def fit(self, features: Singles, scales: Floats) -> tuple[Singles, Floats, Floats]:
        """Fit `features` (features, samples), whose coefficients have the prior standard deviations `scales`.

        Return the coefficients (penalties, classes, features), the intercepts (penalties, classes), and the scores
        (penalties, classes, samples) of all samples.
        """
        coefficients, intercepts, products = _fit_ridge(
            features, scales, self._rows, self._sample_weights, self._targets, self._target_means, self._penalties
        )
        return coefficients, intercepts, products + intercepts[..., None]


def compute_balanced_weights(labels: Indices) -> Floats:
    """Return sample weights (samples,) that average 1 and have the same sum in each class of `labels`."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.mean()


@kernel
def _fit_ridge(
    features: Singles,
    scales: Floats,
    rows: Indices,
    weights: Floats,
    targets: Singles,
    target_means: Floats,
    penalties: Floats,
) -> tuple[Singles, Floats, Singles]:
    """Solve the smaller of the primal and dual systems. Return coefficients, intercepts and scores without them.

    As separate NumPy calls, these short steps would leave the threads waiting for the GIL.
    """
    design, means = _build_design(features, scales, rows, weights)
    if len(design) > len(rows):
        solutions = _solve_penalized_systems(design.T @ design, targets, penalties, len(rows)) @ design.T
    else:
        solutions = _solve_penalized_systems(design @ design.T, targets @ design.T, penalties, len(rows))
    coefficients = solutions.reshape(len(penalties), len(targets), len(features))
    intercepts = np.empty((len(penalties), len(targets)))
    for index in range(len(penalties)):
        for k in range(len(targets)):
            intercept = target_means[k]
            for feature in range(len(features)):
                coefficients[index, k, feature] *= scales[feature]
                intercept -= coefficients[index, k, feature] * means[feature]
            intercepts[index, k] = intercept
    return coefficients, intercepts, (solutions @ features).reshape(len(penalties), len(targets), features.shape[1])


@kernel
def _solve_penalized_systems(gram: Singles, right_sides: Singles, penalties: Floats, n_samples: int) -> Singles:
    """Solve (`gram` + λ I) x = b for each of `penalties` and each row b of `right_sides`. Return the rows x."""
    n_classes, size = right_sides.shape
    solutions, x = np.empty((len(penalties) * n_classes, size), np.float32), np.empty(size)
    system, trace = np.empty((size, size)), 0.0
    for row in range(size):
        trace += gram[row, row]
        for column in range(size):
            system[row, column] = gram[row, column]
    for index in range(len(penalties)):
        for row in range(size):
            system[row, row] = gram[row, row] + penalties[index] * max(trace / n_samples, 1e-12)
        factor = np.linalg.cholesky(system)
        for k in range(n_classes):
            for row in range(size):
                remainder = np.float64(right_sides[k, row])
                for column in range(row):
                    remainder -= factor[row, column] * x[column]
                x[row] = remainder / factor[row, row]
            for row in range(size - 1, -1, -1):
                value = solutions[index * n_classes + k, row] = x[row] / factor[row, row]
                for column in range(row):
                    x[column] -= factor[row, column] * value
    return solutions


@kernel
def _build_design(features: Singles, scales: Floats, rows: Indices, weights: Floats) -> tuple[Singles, Singles]:
    """Return the centered, scaled and weighted design (features, rows), and the weighted means of the features."""
    design, means = np.empty((len(features), len(rows)), np.float32), np.empty(len(features), np.float32)
    fractions, roots = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        fractions[index], roots[index] = weights[index] / len(rows), np.sqrt(weights[index])
    for feature in range(len(features)):
        mean, scale = np.float32(0), np.float32(scales[feature])
        for index in range(len(rows)):
            design[feature, index] = features[feature, np.uint64(rows[index])]
        for index in range(len(rows)):
            mean += fractions[index] * design[feature, index]
        for index in range(len(rows)):
            design[feature, index] = (design[feature, index] - mean) * scale * roots[index]
        means[feature] = mean
    return design, means
