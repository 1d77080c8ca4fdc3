import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from countwise_engine.normalization.expression import (
    compute_moments,
    compute_principal_components,
    compute_shifted_logs,
    normalize_counts,
    select_largest,
)
from countwise_engine.normalization.size_factors import Normalization


@pytest.mark.parametrize("has_lengths", [False, True])
def test_compute_moments_matches_numpy(has_lengths):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 4, (9000, 1)), (9000, 37)).astype(np.int32)
    gene_factors = rng.uniform(0.5, 2, counts.shape).astype(np.float32) if has_lengths else None
    normalization = Normalization(size_factors=rng.uniform(0.5, 2, 37), gene_factors=gene_factors)
    moments, values = compute_moments(counts, normalization), normalize_counts(counts, normalization, slice(None))
    log2_values = compute_shifted_logs(counts, normalization, np.arange(9000))
    assert_allclose(moments.means, values.mean(axis=1))
    assert_allclose(moments.totals, counts.sum(axis=1))
    assert_allclose(moments.variances, values.var(axis=1, ddof=1))
    assert_allclose(moments.log_variances, log2_values.var(axis=1, ddof=1) * np.log(2) ** 2, atol=1e-20)
    assert_array_equal(moments.genes_detected, np.count_nonzero(counts, axis=0))


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_compute_principal_components_matches_svd(shape):
    values = np.random.default_rng(0).normal(size=shape)
    _, singular_values, axes = np.linalg.svd(values - values.mean(axis=1, keepdims=True), full_matrices=False)
    components = compute_principal_components(values)
    assert_allclose(np.abs(components.scores), np.abs(axes[:5] * singular_values[:5, None]))
    assert_allclose(components.variance_fractions, singular_values[:5] ** 2 / (singular_values**2).sum())
    assert_allclose(compute_principal_components(-values).scores, components.scores)


def test_select_largest_skips_nan_and_breaks_ties_by_index():
    values = np.array([1, np.nan, 3, 1, 0, 1])
    assert select_largest(values, 3).tolist() == [0, 2, 3]
    assert select_largest(values, 9).tolist() == [0, 2, 3, 4, 5]
