"""The logarithm and the exponential of a float or of `Lanes`, without calls or branches, so that loops vectorize.

Each function reduces its argument to a small range and evaluates a polynomial there. Only the range reduction depends
on the type: a float supports integer operations on its bits, and `Lanes` has intrinsics for the exponent instead.
"""

import math
from typing import Any

import numpy as np

from countwise_engine.runtime.jit import inlined
from countwise_engine.runtime.simd.vector import (
    Lanes,
    binary_exponent,
    floor,
    floor_power_of_two,
    overload_for_lanes,
    power_of_two,
)

type FloatOrLanes = Any

LOG_2 = 0.6931471805599453
_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10  # the Cody-Waite split of log 2
_SQRT_2 = math.sqrt(2)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inlined
def fast_log(x: FloatOrLanes) -> FloatOrLanes:
    """Return log x for a positive, finite, normal `x`, with a relative error of about 1e-15."""
    exponent, numerator, denominator = _reduce_log_argument(x)
    return _evaluate_log(exponent, numerator / denominator)


@inlined
def fast_log_and_reciprocal(x: FloatOrLanes) -> tuple[FloatOrLanes, FloatOrLanes]:
    """Return log x and 1 / x for `x` in [1e-150, 1e150]. They share one division, which is most of their cost."""
    exponent, numerator, denominator = _reduce_log_argument(x)
    inverse_product = 1.0 / (x * denominator)
    return _evaluate_log(exponent, numerator * x * inverse_product), denominator * inverse_product


@inlined
def fast_exp(x: FloatOrLanes) -> FloatOrLanes:
    """Return exp x.

    A float is clipped to [-700, 700], and the relative error is about 1e-15. `Lanes` are clipped to [-300, 300], so
    that the square of the result is finite, and the relative error is below 1e-13.
    """
    r, scale = _reduce_exp_argument(x)
    high_terms = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600))))
    middle_terms = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * high_terms)))
    return (1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * middle_terms)))) * scale


@inlined
def _evaluate_log(exponent: FloatOrLanes, s: FloatOrLanes) -> FloatOrLanes:
    """Return `exponent` log 2 + 2 atanh s. Estrin's scheme has a shorter chain of dependent steps than Horner's."""
    z = s * s
    z2 = z * z
    high_terms = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    series = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9)) + z2 * z2 * high_terms
    return exponent * LOG_2 + s * (2.0 + z * series)


def _reduce_log_argument(x: float) -> tuple[np.int32, float, float]:
    """Return e and the two terms of (m - 1) / (m + 1), where x = m 2^e and the mantissa m is in [√½, √2]."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    return np.int32(exponent), mantissa - 1.0, mantissa + 1.0


def _reduce_lanes_log_argument(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    scale = floor_power_of_two(x * _SQRT_2)
    return binary_exponent(x * _SQRT_2), x - scale, x + scale


def _reduce_exp_argument(x: float) -> tuple[float, float]:
    """Return r and 2^e, where x = r + e log 2 and |r| ≤ log √2."""
    x = min(max(x, -700.0), 700.0)
    exponent = np.floor(x * (1 / LOG_2) + 0.5)
    remainder = x - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    return remainder, np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)


def _reduce_lanes_exp_argument(x: Lanes) -> tuple[Lanes, Lanes]:
    x = min(max(x, -300.0), 300.0)
    exponent = floor(x * (1 / LOG_2) + 0.5)
    return x - exponent * LOG_2, power_of_two(exponent)


overload_for_lanes(_reduce_log_argument, _reduce_lanes_log_argument)
overload_for_lanes(_reduce_exp_argument, _reduce_lanes_exp_argument)
