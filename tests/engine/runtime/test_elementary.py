import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from countwise_engine.runtime.simd.elementary import fast_exp, fast_log, fast_log_and_reciprocal
from countwise_engine.runtime.simd.tile import view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT

LOG_ARGUMENTS = np.concatenate([np.geomspace(1e-300, 1e300, 320 * LANE_COUNT), np.linspace(0.5, 2, 320 * LANE_COUNT)])


def apply_to_scalars(function, values):
    @numba.njit
    def apply(values):
        return np.array([function(value) for value in values])

    return apply(values)


def apply_to_lanes(function, values):
    @numba.njit
    def apply(values):
        results = np.empty(len(values))
        for start in range(0, len(values), LANE_COUNT):
            view_tile(results, start)[0] = function(view_tile(values, start)[0])
        return results

    return apply(values)


@pytest.mark.parametrize("apply", [apply_to_scalars, apply_to_lanes])
def test_fast_log_matches_numpy(apply):
    assert_allclose(apply(fast_log, LOG_ARGUMENTS), np.log(LOG_ARGUMENTS), rtol=2e-15)


def test_fast_log_and_reciprocal_match_numpy():
    x = np.sqrt(LOG_ARGUMENTS)
    logs, reciprocals = np.transpose(numba.njit(lambda x: [fast_log_and_reciprocal(value) for value in x])(x))
    assert_allclose(logs, np.log(x), rtol=2e-15)
    assert_allclose(reciprocals, 1 / x, rtol=2e-15)


@pytest.mark.parametrize(
    ("apply", "clip_limit", "tolerance"), [(apply_to_scalars, 700, 2e-15), (apply_to_lanes, 300, 1e-13)]
)
def test_fast_exp_matches_numpy_and_clips_its_argument(apply, clip_limit, tolerance):
    x = np.linspace(-800, 800, 640 * LANE_COUNT)
    assert_allclose(apply(fast_exp, x), np.exp(x.clip(-clip_limit, clip_limit)), rtol=tolerance)
