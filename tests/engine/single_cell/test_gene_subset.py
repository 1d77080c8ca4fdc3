import numpy as np

from countwise_engine.single_cell.cell_counts import DenseCounts
from countwise_engine.single_cell.gene_subset import read_gene_subset


def test_read_gene_subset_matches_dense_indexing(rng):
    counts = rng.poisson(0.5, (30, 9000)).astype(np.int32)
    cell_indices, gene_indices = np.sort(rng.choice(9000, 500, replace=False)), rng.permutation(30)[:12]
    actual = read_gene_subset(DenseCounts(counts), cell_indices, gene_indices)
    np.testing.assert_array_equal(actual, counts[np.ix_(gene_indices, cell_indices)].T)


def test_read_gene_subset_normalizes_with_size_factors(rng):
    counts, size_factors = rng.poisson(rng.lognormal(1, 2, (30, 50))).astype(np.int32), rng.lognormal(size=25)
    actual = read_gene_subset(DenseCounts(counts), np.arange(0, 50, 2), np.array([7, 3, 20]), size_factors)
    np.testing.assert_allclose(actual, np.log1p(counts[[7, 3, 20], ::2] / size_factors).T, rtol=1e-6)
