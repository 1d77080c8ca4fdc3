import numpy as np
import pytest
from scipy.stats import f_oneway

from countwise_engine.classification.expression import fit_expression_transform
from countwise_engine.classification.gene_statistics import compute_gene_statistics
from countwise_engine.classification.ridge import RidgeRegression

LABELS = np.repeat([0, 1, 2], [4, 6, 10])
ROWS = np.delete(np.arange(23), [3, 4, 14])  # the training samples


@pytest.mark.parametrize("n_features", [5, 60], ids=["primal", "dual"])
def test_ridge_matches_augmented_least_squares(n_features):
    rng = np.random.default_rng(0)
    all_features, scales = rng.normal(3, 1, (n_features, 23)).astype(np.float32), rng.uniform(0.5, 2, n_features)
    penalties = np.array([0.3, 2])
    fits = RidgeRegression(ROWS, LABELS, 3, penalties).fit(all_features, scales)
    features, weights = all_features.T[ROWS] * scales, 20 / 3 / np.bincount(LABELS)[LABELS]
    squared_norms = ((features - np.average(features, axis=0, weights=weights)) ** 2).sum(axis=1)
    roots = np.sqrt(weights)[:, None]
    for penalty, coefficients, intercepts, scores in zip(penalties, *fits, strict=True):
        ridge = np.sqrt(penalty * np.average(squared_norms, weights=weights)) * np.eye(n_features, n_features + 1)
        design = np.vstack([roots * np.column_stack([features, np.ones(20)]), ridge])
        expected = np.linalg.lstsq(design, np.vstack([roots * np.eye(3)[LABELS], np.zeros((n_features, 3))]))[0]
        np.testing.assert_allclose(np.column_stack([coefficients / scales, intercepts]), expected.T, atol=1e-5)
        np.testing.assert_allclose(scores, coefficients @ all_features + intercepts[:, None], atol=1e-5)


def test_adjusted_statistic_finds_gene_masked_by_shared_factor():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, 300)) + 10 * rng.normal(size=(20, 1))
    values[:, 7] += 4 * LABELS
    values[:, 8] = rng.normal(size=20) + LABELS
    left, singular_values, _ = np.linalg.svd(values, full_matrices=False)
    all_values = np.insert(values, [3, 3, 12], 100, axis=0).astype(np.float32)
    marginal, adjusted = compute_gene_statistics(all_values, ROWS, LABELS, left * singular_values)
    expected = f_oneway(*(values[index == LABELS] for index in range(3))).statistic
    assert np.corrcoef(np.delete(marginal, 8), np.delete(expected, 8))[0, 1] > 0.999
    assert adjusted.argmax() == 7
    assert adjusted[7] / np.median(adjusted) > 3 * marginal[7] / np.median(marginal)


def test_gene_statistics_are_independent_of_tile_boundaries():
    rng = np.random.default_rng(0)
    values, coordinates = rng.normal(size=(23, 2500)).astype(np.float32), rng.normal(size=(20, 9))
    expected = np.flip(compute_gene_statistics(values, ROWS, LABELS, coordinates), axis=1)
    actual = compute_gene_statistics(values[:, ::-1].copy(), ROWS, LABELS, coordinates)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("fraction", [0.25, 0.05, 0.01])
def test_mean_standardized_value_is_independent_of_depth(fraction):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(3, 1.5, 1000) * rng.lognormal(0, 0.3, (200, 1000)))
    transform = fit_expression_transform(counts.astype(np.float32))
    thinned = rng.binomial(counts, fraction).astype(np.float32)
    size_factors = transform.compute_size_factors(thinned)
    assert np.median(size_factors) == pytest.approx(fraction, rel=0.03)
    assert abs(transform.standardize(thinned, size_factors).mean()) < 0.05
