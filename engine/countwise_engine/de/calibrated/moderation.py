"""Empirical Bayes moderation of the gene-wise variances, with the resulting degrees of freedom."""

import numpy as np
from scipy.special import poch

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.hypervariable_genes import (
    HypervariableComponent,
    compute_max_prior_probability,
    compute_variance_multiplier,
    estimate_hypervariable_component,
)
from countwise_engine.de.calibrated.trends import MeanCountBins
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.special_functions import log_gamma_ratio
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, sqrt, where

# The assumed root mean square correlation between genes. Because of it, the precision of the trend is limited by the
# number of samples, however many genes there are. The empirical null corrects only part of that error.
_GENE_CORRELATION = 0.2
_GENES_PER_PRIOR_DF = 4
_FIXED_DF_PRIOR = 4
_HOMOSCEDASTICITY_GENE_COUNT = 10  # with about this few genes or fewer, a gene's variance ratio is barely shrunk
_DF_PRIOR_BIN_PRECISION = 0.2  # one bin's estimate of the prior df is noisy, so it is smoothed over about four bins
_DF_PRIOR_GRID = np.geomspace(1000, 1.2, 200)
# For X = df / χ² at each df of the grid, E √X / (E ∜X)².
_MOMENT_RATIO_GRID = poch(_DF_PRIOR_GRID / 2, -0.5) / poch(_DF_PRIOR_GRID / 2, -0.25) ** 2


def squeeze_variances(
    variances: Floats, df_residual: Floats, biological_fractions: Floats, bins: MeanCountBins
) -> tuple[Floats, Floats, HypervariableComponent]:
    """Shrink `variances` under a scaled inverse chi-square prior (Smyth 2004) whose scale and df trend with the mean.

    `biological_fractions` is the non-Poisson fraction of each variance, which can be correlated across genes.
    Return the posterior variances, their total degrees of freedom under that prior, and the posterior of the prior's
    heavy-tailed second component. All arrays have shape (genes,).
    """
    root_trend, fitted_df = _fit_variance_prior(variances, df_residual, bins)
    max_df_prior = (len(variances) - 1) / _GENES_PER_PRIOR_DF
    df_prior = fitted_df * max_df_prior / (fitted_df + max_df_prior)
    inputs = variances, df_residual, biological_fractions, root_trend, fitted_df, df_prior
    posterior_variances, df_total, *hypervariable = compute_posteriors(inputs, compute_max_prior_probability(df_prior))
    return posterior_variances, df_total, HypervariableComponent(*hypervariable)


def regularize_variances(residual_sums: Floats, df_residual: Floats) -> Floats:
    """Return residual variances (genes,), relative to the working variance, shrunk towards 1 with a fixed prior df."""
    return (residual_sums + _FIXED_DF_PRIOR) / (df_residual + _FIXED_DF_PRIOR)


def correct_heteroscedasticity(
    variances: Floats, variance_ratios: Floats, null_ratio_variance: Floats, bins: MeanCountBins
) -> tuple[Floats, Floats]:
    """Shrink each gene's ratio of HC2 sandwich variance to pooled variance towards its trend in the mean count.

    `variances` are the moderated pooled variances, and `null_ratio_variance` is the sampling variance of
    `variance_ratios` under homoscedasticity. Return the multiplier of `variances` and the increment of 1 / df. All
    arrays have shape (genes,).
    """
    trend = np.maximum(bins.smooth(variance_ratios), 1e-3)
    deviations = variance_ratios / trend - 1
    variance_floor = null_ratio_variance * _HOMOSCEDASTICITY_GENE_COUNT / len(variance_ratios)
    between_gene_variance = np.maximum(bins.smooth(deviations**2 - null_ratio_variance), 0) + variance_floor
    shrinkage_weights = between_gene_variance / (between_gene_variance + null_ratio_variance)
    # A noisier group's excess variance may be additive, so it isn't assumed to be smaller in genes that vary little.
    additive_excess = np.maximum(trend - 1, 0) * np.maximum(bins.smooth(variances) / variances - 1, 0)
    return trend * (1 + shrinkage_weights * deviations) + additive_excess, shrinkage_weights * null_ratio_variance / 2


def _fit_variance_prior(variances: Floats, df_residual: Floats, bins: MeanCountBins) -> tuple[Floats, Floats]:
    """Return the prior's moment of order ¼ and its df (genes,), by matching those of order ¼ and ½ of `variances`.

    The moments of the logarithm, which limma matches, would be dominated by low-count genes with tied replicates.
    """
    gene_weights, fourth_roots, square_roots = _estimate_roots(variances, df_residual)
    mean_weights = bins.average(gene_weights)

    def average_by_bin(values: Floats) -> Floats:
        return bins.average(gene_weights * values) / mean_weights

    trend = bins.interpolate(average_by_bin(fourth_roots))
    fourth_roots /= trend
    square_roots /= trend**2
    smoother = bins.build_smoother(np.full(len(bins.sizes), _DF_PRIOR_BIN_PRECISION))
    standard_errors = np.sqrt(smoother**2 @ (average_by_bin((square_roots - 2 * fourth_roots + 1) ** 2) / bins.sizes))
    # Add one standard error, because a prior that is too narrow causes false discoveries.
    moment_ratios = smoother @ (average_by_bin(square_roots) / average_by_bin(fourth_roots) ** 2) + standard_errors
    return trend, 1 / bins.interpolate(np.interp(moment_ratios, _MOMENT_RATIO_GRID, 1 / _DF_PRIOR_GRID))


@kernel
def _estimate_roots(variances: Floats, df_residual: Floats) -> Floats:
    """Return (3, genes): each gene's weight, and unbiased estimates of the fourth and square root of its variance."""
    outputs = np.empty((3, len(variances)))
    for start in range(0, len(variances), LANE_COUNT):
        variance, df = load_lanes((variances, df_residual), start)
        deviation = sqrt(variance + 1e-12)
        fourth_root, square_root = (
            sqrt(deviation) / _chi_square_moment(df, 0.25),
            deviation / _chi_square_moment(df, 0.5),
        )
        store_lanes(outputs, (0, start), (where(df > 0.5, 1.0, 1e-9), fourth_root, square_root))
    return outputs


@kernel
def compute_posteriors(inputs: tuple[Floats, ...], max_hypervariable_probability: float) -> Floats:
    """Return the results of `squeeze_variances` as (4, genes).

    `inputs` has its three arrays, then the prior's moment of order ¼, its df as fitted, and its df as used.
    """
    outputs = np.empty((4, len(inputs[0])))
    for start in range(0, len(inputs[0]), LANE_COUNT):
        variance, df_residual, biological_fraction, root_trend, fitted_df, df_prior = load_lanes(inputs, start)
        prior_root = root_trend / _chi_square_moment(fitted_df, -0.25)
        prior_variance, inverse_df = prior_root * prior_root * prior_root * prior_root, 1.0 / (df_prior + df_residual)
        probability, variance_ratio = estimate_hypervariable_component(
            variance / prior_variance, df_residual, df_prior, max_hypervariable_probability
        )
        posterior_variance = (df_prior * prior_variance + df_residual * variance) * inverse_df
        posterior_variance *= compute_variance_multiplier(probability, variance_ratio)
        correlated_fraction = _GENE_CORRELATION * biological_fraction * df_prior * inverse_df
        inverse_df += correlated_fraction * correlated_fraction / max(df_residual, 1.0)
        store_lanes(outputs, (0, start), (posterior_variance, 1.0 / inverse_df, probability, variance_ratio))
    return outputs


@inlined
def _chi_square_moment(df: Lanes, order: float) -> Lanes:
    """Return E (χ² / df)^order."""
    return fast_exp(log_gamma_ratio(0.5 * df, order) - order * fast_log(0.5 * df))
