"""Tail probabilities of Student's t distribution, vectorized across genes. SciPy's take several times as long."""

import math
from functools import partial

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.special_functions import log_gamma_ratio
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, any_lane, broadcast, where

_VALUES_PER_CHUNK = 4096
_MAX_ITERATIONS = 400
_TOLERANCE = 1e-10


def compute_t_tails(statistics: Floats, df: Floats) -> Floats:
    """Return P(T > `statistics`) for t distributions with `df` degrees of freedom. All have shape (genes,)."""
    tails = np.empty(len(df))
    map_chunks(partial(_fill_tails, statistics, df, tails), len(df), _VALUES_PER_CHUNK)
    return tails


@kernel
def _fill_tails(statistics: Floats, df: Floats, tails: Floats, first: int, stop: int) -> None:
    for start in range(first, stop, LANE_COUNT):
        t, half_df = load_lanes(statistics, start), load_lanes(df, start) * 0.5
        # The two-sided tail is the incomplete beta function I_x(df / 2, ½), at x = df / (df + t²). Its continued
        # fraction converges slowly for small t, where that of the complement I_(1-x)(½, df / 2) is fast.
        half_square = 0.5 * t * t
        is_central = half_square * (half_df + 1.0) < 2.0 * half_df
        x, complement = half_df / (half_df + half_square), half_square / (half_df + half_square)
        a, b = where(is_central, 0.5, half_df), where(is_central, half_df, 0.5)
        log_factor = log_gamma_ratio(half_df, 0.5) + half_df * fast_log(x) + 0.5 * fast_log(complement + 1e-300)
        fraction = _evaluate_beta_fraction(a, b, where(is_central, complement, x))
        # The exponential of `Lanes` has a limited range, so the exponent is divided by 3.
        cube_root = fast_exp(max(log_factor, -700.0) * (1 / 3))
        area = cube_root * cube_root * cube_root * fraction / (a * math.sqrt(math.pi))
        tail = 0.5 * where(is_central, 1.0 - area, area)
        store_lanes(tails, start, where(t > 0.0, tail, 1.0 - tail))


@inlined
def _evaluate_beta_fraction(a: Lanes, b: Lanes, x: Lanes) -> Lanes:
    """Evaluate the continued fraction of I_x(a, b) (Abramowitz & Stegun 26.5.8) by its forward recurrence."""
    # The previous convergent is scaled so that the denominator of the current one, `value`, is 1.
    value, previous_numerator, previous_denominator = broadcast(1.0), broadcast(0.0), broadcast(1.0)
    for m in range(_MAX_ITERATIONS):
        base = a + 2 * m
        common = x / (base * (base + 1.0) * (base + 2.0))
        odd_term = -(a + m) * (a + b + m) * (base + 2.0) * common
        even_term = (b - (m + 1)) * (m + 1) * base * common
        numerator, denominator = value + odd_term * previous_numerator, 1.0 + odd_term * previous_denominator
        scale = 1.0 / (denominator + even_term)
        previous_value, value = value, (numerator + even_term * value) * scale
        previous_numerator, previous_denominator = numerator * scale, denominator * scale
        if not any_lane(abs(value - previous_value) > _TOLERANCE * abs(value)):
            break
    return value
