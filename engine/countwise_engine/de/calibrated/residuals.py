"""Summarize the residuals of a fit, for `LANE_COUNT` genes at once.

The rows `first:stop` of the fit are one error stratum. Its units are samples, or subjects.
"""

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.quasi_likelihood import LinearizedFit
from countwise_engine.runtime.jit import subroutine
from countwise_engine.runtime.simd.elementary import fast_exp
from countwise_engine.runtime.simd.tile import Tile
from countwise_engine.runtime.simd.vector import Lanes, broadcast, sqrt, where

# A sample whose fitted count × n_samples is below this is in a group with no reads, and adds no residual df.
_MIN_EXPECTED_READS = 0.01
_EXACT_FIT_TOLERANCE = 1e-3  # a sample whose leverage is this close to 1 has no residual
_MAX_GAP_RESIDUAL = 3.0  # in root mean squares, so that one outlying count doesn't determine a gap
_MIN_DERIVATIVE = 0.05


@subroutine
def sum_residuals(fit: LinearizedFit, weights: Tile, dispersion: Lanes, first: int, stop: int) -> tuple[Lanes, ...]:
    """Return four sums over the units: the squared Pearson residuals, their df, and `fit.fractions` and its square."""
    r, h, fractions = fit
    min_fraction = dispersion * (_MIN_EXPECTED_READS / (stop - first))
    residual_sum = df_residual = fraction_sum = squared_fraction_sum = broadcast(0.0)
    for unit in range(first, stop):
        fraction = fractions[unit]
        df_residual += where(fraction > min_fraction, 1.0 - h[unit], 0.0)
        residual_sum += weights[unit] * fraction * r[unit] * r[unit]
        fraction_sum += fraction
        squared_fraction_sum += fraction * fraction
    return residual_sum, df_residual, fraction_sum, squared_fraction_sum


def summarize_residual_sums(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sums of squares, their df and biological fractions, from `sum_residuals` (strata, 4, genes)."""
    residual_sums, df_residual, fraction_sums, squared_fraction_sums = sums.swapaxes(0, 1)
    return residual_sums, np.maximum(df_residual, 1e-3), np.minimum(squared_fraction_sums / fraction_sums, 1 - 1e-10)


@subroutine
def average_over_compared_units(
    fit: LinearizedFit, null_leverages: Tile, weights: Tile, first: int, stop: int
) -> tuple[Lanes, ...]:
    """Average over the units, weighted by their contribution to the test: the leverage that the full model adds.

    Return the HC2 sandwich variance, the total contribution of the units that have no residual, 1 / the sandwich's
    degrees of freedom, the precision, the Poisson variance, and the sum of the contributions.
    """
    r, h, fractions = fit
    sandwich = unreplicated = inverse_df = precision_sum = poisson = total = weight_sum = broadcast(0.0)
    for unit in range(first, stop):
        contribution, unit_df = max(h[unit] - null_leverages[unit], 1e-12), 1.0 - h[unit]
        has_residual, precision = unit_df > _EXACT_FIT_TOLERANCE, weights[unit] * fractions[unit]
        hc2_weight = where(has_residual, contribution / unit_df, 0.0)
        sandwich += hc2_weight * precision * r[unit] * r[unit]
        unreplicated += where(has_residual, 0.0, contribution)
        inverse_df += hc2_weight * contribution
        precision_sum += contribution * precision
        poisson += contribution * abs(weights[unit] - precision)
        total += contribution
        weight_sum += weights[unit]
    scale = 1.0 / total
    poisson *= scale * (stop - first) / weight_sum
    return sandwich * scale, unreplicated * scale, inverse_df * scale * scale, precision_sum * scale, poisson, total


@subroutine
def measure_gaps(fit: LinearizedFit, response: Tile, deviations: Tile) -> tuple[Lanes, Lanes, Lanes]:
    """Write the relative `deviations` of the samples' Jensen gaps from their mean, given a `fit` at an intercept.

    Return the mean gap on the scale of the counts, the mean square of the deviations, and the mean derivative of the
    `response` by the log expression.
    """
    r, h, fractions = fit
    scale = 1 / len(r)
    residual_sum = gap_sum = df_sum = derivative_sum = deviation_sum = broadcast(0.0)
    for sample in range(len(r)):
        residual = r[sample] * fractions[sample]  # of the response
        residual_sum += residual * residual
    max_residual = _MAX_GAP_RESIDUAL * sqrt(residual_sum * scale)
    for sample in range(len(r)):
        residual = r[sample] * fractions[sample]
        derivative = max(1.0 - fast_exp(residual - response[sample]), _MIN_DERIVATIVE)
        residual = min(residual, max_residual)
        deviations[sample] = max(fast_exp(residual) - 1.0 - residual, 0.0) / derivative
        gap_sum += deviations[sample]
        df_sum += max(1.0 - h[sample], 1e-9)
        derivative_sum += derivative
    mean_gap = gap_sum / df_sum + 1e-12
    inverse_mean_gap = 1.0 / mean_gap
    for sample in range(len(r)):
        # A sample that the design fits exactly has no residual, and gets the mean gap.
        df = 1.0 - h[sample]
        deviations[sample] = (deviations[sample] * inverse_mean_gap - df) / max(df, 0.5)
        deviation_sum += deviations[sample] * deviations[sample]
    return mean_gap, deviation_sum * scale + 1e-12, derivative_sum * scale
