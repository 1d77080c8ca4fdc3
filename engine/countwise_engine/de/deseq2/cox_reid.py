"""The log posterior of a dispersion φ at fixed means: the Cox-Reid adjusted likelihood, and a normal prior on log φ.

Σ log NB(y; μ, φ) − ½ log det XᵀWX − ½ prior_precision (log φ − prior_mean)²,    W = μ / (1 + φμ)
"""

from countwise_engine.de.deseq2.linear import (
    DesignLayout,
    allocate_ldl,
    compute_group_variances,
    compute_log_determinant,
    factorize_ldl,
)
from countwise_engine.runtime.jit import inlined
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.special_functions import GAMMA_SHIFT, MAX_PRODUCT_TERMS, gamma_remainders
from countwise_engine.runtime.simd.tile import Tile, allocate_tile
from countwise_engine.runtime.simd.vector import Lanes, broadcast

MIN_DISPERSION = 1e-8


def get_max_dispersion(n_samples: int) -> float:
    """Return DESeq2's upper bound on a dispersion in an experiment with `n_samples` samples."""
    return max(10.0, float(n_samples))


@inlined
def allocate_scratch(layout: DesignLayout) -> tuple[Tile, ...]:
    """Allocate the `scratch` argument of `compute_log_posterior` for `layout`."""
    n_groups = len(layout.group_rows)
    return (
        allocate_tile(n_groups),
        allocate_tile(n_groups),
        allocate_tile(n_groups),
        allocate_tile(layout.n_coefficients),
        allocate_ldl(layout),
    )


@inlined
def compute_log_posterior(
    layout: DesignLayout,
    y: Tile,
    mu: Tile,
    log_dispersion: Lanes,
    prior_mean: Lanes,
    prior_precision: float,
    scratch: tuple[Tile, ...],
) -> tuple[Lanes, Lanes]:
    """Return the log posterior and its derivative in log φ, for the counts `y` and means `mu`, both (samples,).

    The value omits the terms y log μ − log y!, which are constant in φ. A `prior_precision` of 0 gives the likelihood.
    """
    weights, weight_derivatives, group_variances, coefficient_scratch, ldl = scratch
    for group in range(len(weights)):
        weights[group], weight_derivatives[group] = 0.0, 0.0
    size = fast_exp(-log_dispersion)
    series_at_size, square_at_size, digamma_at_size = gamma_remainders(size)
    shift_ratio = size / (size + GAMMA_SHIFT)
    value, size_derivative = -len(y) * (series_at_size + 0.5 * fast_log(square_at_size)), -len(y) * digamma_at_size
    log_shift_ratio = fast_log(shift_ratio)
    value += len(y) * size * log_shift_ratio
    size_derivative += len(y) * log_shift_ratio
    for start in range(0, len(y), MAX_PRODUCT_TERMS):
        square_product = broadcast(1.0)
        for sample in range(start, min(start + MAX_PRODUCT_TERMS, len(y))):
            shape, inverse_rate = y[sample] + size, 1.0 / (mu[sample] + size)
            series, square, digamma = gamma_remainders(shape)
            # A single logarithm covers the terms of log Γ, of ψ and of the mean.
            log_ratio = fast_log((shape + GAMMA_SHIFT) * inverse_rate)
            value += shape * log_ratio - y[sample] + series
            size_derivative += log_ratio + digamma + (mu[sample] - y[sample]) * inverse_rate
            square_product *= square
            biological_fraction, group = mu[sample] * inverse_rate, layout.sample_groups[sample]
            weights[group] += biological_fraction * size
            weight_derivatives[group] -= biological_fraction * size * biological_fraction
        value += 0.5 * fast_log(square_product)
    factorize_ldl(layout, weights, 0.0, ldl)
    compute_group_variances(layout, ldl, coefficient_scratch, group_variances)
    deviation = log_dispersion - prior_mean
    derivative = -size * size_derivative - prior_precision * deviation
    for group in range(len(weights)):
        derivative -= 0.5 * group_variances[group] * weight_derivatives[group]
    return value - 0.5 * (compute_log_determinant(layout, ldl) + prior_precision * deviation * deviation), derivative
