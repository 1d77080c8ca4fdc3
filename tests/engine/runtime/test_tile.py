import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from countwise_engine.runtime.simd.tile import allocate_tile, gather_tile, load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT


@numba.njit
def store_sums_and_products(a, b, outputs):
    for start in range(0, len(a), LANE_COUNT):
        x, y = load_lanes((a, b), start)
        store_lanes(outputs, (0, start), (x + y, x * y))


@numba.njit
def gather_columns(matrix, rows, columns):
    tile, outputs = allocate_tile(len(columns)), np.empty((len(columns), len(rows)))
    for start in range(0, len(rows), LANE_COUNT):
        gather_tile(matrix, rows, start, len(rows), columns, tile, 0.0)
        for index in range(len(tile)):
            store_lanes(outputs, (index, start), tile[index])
    return outputs


@pytest.mark.parametrize("gene_count", [1, LANE_COUNT, 2 * LANE_COUNT + 5])
def test_store_lanes_writes_only_within_rows(gene_count):
    a, b = np.random.default_rng(0).normal(size=(2, gene_count))
    outputs = np.zeros((3, gene_count))
    store_sums_and_products(a, b, outputs)
    assert_array_equal(outputs, [a + b, a * b, np.zeros(gene_count)])


def test_gather_tile_matches_fancy_indexing():
    rng = np.random.default_rng(0)
    matrix, rows, columns = rng.integers(0, 2**31, (50, 7), np.int32), rng.permutation(50)[:37], np.array([6, 0, 3])
    assert_array_equal(gather_columns(matrix, rows, columns), matrix[rows][:, columns].T)
