import numba
import numpy as np
from scipy.special import digamma, gammaln

from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.special_functions import GAMMA_SHIFT, gamma_remainders, log_gamma
from countwise_engine.runtime.simd.tile import view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT


@numba.njit
def evaluate_log_gamma_and_digamma(values):
    results = np.empty((2, len(values)))
    for start in range(0, len(values), LANE_COUNT):
        x, output = view_tile(values, start)[0], view_tile(results, start)
        output[0], output[1] = log_gamma(x), fast_log(x + GAMMA_SHIFT) + gamma_remainders(x)[2]
    return results


def test_log_gamma_and_digamma_match_scipy_over_range_of_dispersion_fits():
    x = np.geomspace(1e-5, 1e14, 100 * LANE_COUNT)
    np.testing.assert_allclose(evaluate_log_gamma_and_digamma(x), [gammaln(x), digamma(x)], rtol=1e-13, atol=2e-9)
