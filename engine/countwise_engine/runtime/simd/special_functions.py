"""The log-gamma and digamma functions of `Lanes`, without calls or branches."""

import math

from countwise_engine.runtime.jit import inlined, subroutine
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.vector import Lanes

# The recurrence Γ(x + 1) = x Γ(x) raises the argument by this amount, where Stirling's series is accurate to 1e-9.
GAMMA_SHIFT = 4.0
# A product of this many factors in [1e-19, 1e19] can't overflow or underflow, so it needs only one logarithm.
MAX_PRODUCT_TERMS = 16

_HALF_LOG_2_PI = math.log(2 * math.pi) / 2
_BERNOULLI_NUMBERS = {10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_LOG_GAMMA_SERIES = tuple(number / (k * (k - 1)) for k, number in _BERNOULLI_NUMBERS.items())
_DIGAMMA_SERIES = tuple(number / k for k, number in _BERNOULLI_NUMBERS.items())


@inlined
def gamma_remainders(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the terms (a, b, c) of log Γ and the digamma function ψ that need no logarithm, for `x` > 0.

        log Γ(x) = x log(x + GAMMA_SHIFT) − x + a + ½ log b,    ψ(x) = log(x + GAMMA_SHIFT) + c

    The caller can then combine these logarithms with its own.
    """
    z = x + GAMMA_SHIFT
    outer_product = x * (x + 3.0)
    rising_factorial = outer_product * (outer_product + 2.0)  # x (x + 1) (x + 2) (x + 3)
    inverse_product = 1.0 / (rising_factorial * z)  # one division gives both reciprocals
    inverse_z, inverse_factorial = inverse_product * rising_factorial, inverse_product * z
    inverse_square, cube_ratio = inverse_z * inverse_z, z * z * z * inverse_factorial
    series = _HALF_LOG_2_PI - GAMMA_SHIFT + inverse_z * _evaluate_polynomial(inverse_square, _LOG_GAMMA_SERIES)
    digamma_remainder = (
        -0.5 * inverse_z
        - inverse_square * _evaluate_polynomial(inverse_square, _DIGAMMA_SERIES)
        - (4.0 * x + 6.0) * (outer_product + 1.0) * inverse_factorial
    )
    return series, cube_ratio * cube_ratio * z, digamma_remainder


@inlined
def log_gamma(x: Lanes) -> Lanes:
    """Return log Γ(x) for `x` > 0, with an absolute error of about 1e-9."""
    series, squared_factor, _ = gamma_remainders(x)
    return x * (fast_log(x + GAMMA_SHIFT) - 1.0) + series + 0.5 * fast_log(squared_factor)


@subroutine
def log_gamma_ratio(x: Lanes, offset: float) -> Lanes:
    """Return log Γ(x + `offset`) / Γ(x), where both arguments are positive, with an absolute error of about 1e-9."""
    return log_gamma(x + offset) - log_gamma(x)


@inlined
def _evaluate_polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """Apply Horner's rule to `coefficients`, which start at the highest degree."""
    total = x * coefficients[0] + coefficients[1]
    for k in range(2, len(coefficients)):
        total = total * x + coefficients[k]
    return total
