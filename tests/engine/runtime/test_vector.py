import numba
import numpy as np

from countwise_engine.runtime.simd.tile import view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, any_lane, sqrt, where


@numba.njit
def evaluate_operators(a, b):
    results = np.empty((4, len(a)))
    for start in range(0, len(a), LANE_COUNT):
        x, y, output = view_tile(a, start)[0], view_tile(b, start)[0], view_tile(results, start)
        total = 1.0
        total += x * y - 2 / y
        output[0], output[1] = total, max(-x, y) + min(sqrt(abs(x)), 0.5)
        output[2] = where((x < y) & ~(x >= 1.0) | (y > 1.5), x, 7.0)
        output[3] = any_lane(x > 2.0) * 1.0
    return results


def test_lanes_operators_match_numpy():
    x, y = np.random.default_rng(0).normal(size=(2, 20 * LANE_COUNT))
    has_large_value = (x > 2).reshape(-1, LANE_COUNT).any(axis=1)
    assert 0 < has_large_value.sum() < len(has_large_value)
    expected = [
        1 + x * y - 2 / y,
        np.maximum(-x, y) + np.minimum(np.sqrt(np.abs(x)), 0.5),
        np.where((x < y) & ~(x >= 1) | (y > 1.5), x, 7),
        has_large_value.repeat(LANE_COUNT),
    ]
    np.testing.assert_allclose(evaluate_operators(x, y), expected, rtol=1e-13)
