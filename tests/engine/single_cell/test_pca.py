import numpy as np
import pytest
from sklearn.decomposition import PCA

from countwise_engine.single_cell.expression import compute_gene_moments
from countwise_engine.single_cell.pca import compute_pca
from countwise_engine.single_cell.variable_genes import select_variable_genes


@pytest.mark.parametrize(
    ("n_cells", "n_genes", "n_selected", "n_components", "scale"),
    [
        (19_000, 90, 70, 10, 1),
        (700, 400, 300, 70, 1),
        (40, 200, 130, 50, 5000),
        (300, 5, 2000, 50, 1),
        (900, 800, 700, 20, 1),
    ],
)
def test_pca_matches_scikit_learn(
    rng, make_expression, assert_thread_invariant, noop_progress, n_cells, n_genes, n_selected, n_components, scale
):
    means = np.exp(rng.normal(size=(n_cells, 4)) @ rng.normal(scale=0.4, size=(4, n_genes)) + rng.normal(size=n_genes))
    counts = rng.poisson(means) * scale
    expression, values = make_expression(counts, np.flatnonzero(counts.any(axis=1) & (rng.random(n_cells) < 0.95)))
    genes = select_variable_genes(compute_gene_moments(expression, noop_progress), n_selected)
    actual = assert_thread_invariant(lambda _: compute_pca(expression, genes, n_components, noop_progress))

    values = values[:, genes.indices] * genes.weights
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    expected = PCA(min(n_components, len(values) - 1, values.shape[1]), svd_solver="full").fit(values)
    # The covariance is accumulated in float32. An eigenvector's error is that rounding error divided by the eigengap.
    np.testing.assert_allclose(actual.variance, expected.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(actual.variance_ratio, expected.explained_variance_ratio_, rtol=1e-5)
    np.testing.assert_allclose(actual.loadings, expected.components_.T, atol=1e-4)
    np.testing.assert_allclose(actual.scores, expected.transform(values), atol=1e-4)


def test_pca_projects_all_cells_on_the_components_of_the_training_cells(rng, make_expression, noop_progress):
    counts = rng.poisson(np.exp(rng.normal(size=(600, 2)) @ rng.normal(scale=0.5, size=(2, 60)) + 1))
    expression, values = make_expression(counts, np.arange(600))
    genes = select_variable_genes(compute_gene_moments(expression, noop_progress), 40)
    sample = expression.sample_cells(200, rng)
    actual = compute_pca(expression, genes, 3, noop_progress, sample)

    values = values[:, genes.indices] * genes.weights
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    np.testing.assert_allclose(actual.scores, PCA(3).fit(values[sample.cell_indices]).transform(values), atol=1e-4)


def test_pca_of_cells_that_differ_only_in_depth_has_zero_variance(make_expression, noop_progress):
    expression, _ = make_expression(np.outer(np.arange(1, 31), np.arange(20)), np.arange(30))
    genes = select_variable_genes(compute_gene_moments(expression, noop_progress), 20)
    result = compute_pca(expression, genes, 5, noop_progress)
    assert not result.scores.any()
    assert not result.variance_ratio.any()
