"""Adaptive shrinkage of fold changes (Stephens 2017, Biostatistics 18:275).

The prior is a point mass at zero and a mixture of zero-mean normals. It is symmetric and fitted per contrast, so the
result depends on neither the direction of the comparison nor the reference level. Where a standard error is itself an
estimate, all components are scaled by the unknown variance, which makes their marginals t distributions (Smyth 2004).
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, broadcast, sqrt
from countwise_engine.stats.linear_systems import solve_positive_definite

# Pseudo-observations of the point mass: where the data can't separate tiny effects from zero, the prior favors zero.
_NULL_PSEUDOCOUNT = 9.0
_MAX_COMPONENTS = 20
_NORMAL_DF = 1e6  # a t distribution with this many degrees of freedom stands in for the normal
_GENES_PER_CHUNK = 2048


@dataclass(frozen=True, kw_only=True)
class ShrinkageResult:
    """Arrays of shape (genes,), NaN where the estimate or its standard error is unusable."""

    log2_fold_change: Floats  # the posterior mean
    lfsr: Floats  # local false sign rate: the posterior probability that the effect is zero or has the other sign


def shrink_fold_changes(log2_fold_changes: Floats, standard_errors: Floats, df: Floats | None) -> ShrinkageResult:
    """Fit the prior to `log2_fold_changes` and `standard_errors`, both of shape (genes,), and return the posterior.

    `df` (genes,) holds the degrees of freedom of the standard errors, or is None if they are treated as known.
    """
    n_genes = len(log2_fold_changes)
    result = ShrinkageResult(log2_fold_change=np.full(n_genes, np.nan), lfsr=np.full(n_genes, np.nan))
    usable = np.flatnonzero(np.isfinite(log2_fold_changes) & np.isfinite(standard_errors) & (standard_errors > 0))
    if len(usable) == 0:
        return result
    estimates, variances = log2_fold_changes[usable], standard_errors[usable] ** 2
    squared_scores = estimates**2 / variances
    usable_df = np.full(len(usable), _NORMAL_DF)
    if df is not None:
        usable_df = np.fmin(df[usable], usable_df)
    prior = _fit_mixture_prior(squared_scores, variances, usable_df)
    posterior = np.empty((2, len(usable)))
    fill_chunk = partial(_fill_posterior, (squared_scores, variances, usable_df), *prior, posterior)
    map_chunks(fill_chunk, len(usable), _GENES_PER_CHUNK)
    result.log2_fold_change[usable], result.lfsr[usable] = estimates * posterior[0], posterior[1]
    return result


def _bin_genes(squared_scores: Floats, variances: Floats, df: Floats) -> list[Floats]:
    """Bin genes with nearly equal z² and variance. Return the bin sizes, then the per-bin mean of each argument."""
    rows = (2 * np.log(variances / variances.min())).astype(np.int64)
    columns = (6 * np.log(1 + squared_scores)).astype(np.int64)
    bins = rows * (columns.max() + 1) + columns
    sizes = np.bincount(bins)
    nonempty = np.flatnonzero(sizes)
    means = (np.bincount(bins, values)[nonempty] / sizes[nonempty] for values in (squared_scores, variances, df))
    return [sizes[nonempty].astype(float), *means]


def _fit_mixture_prior(squared_scores: Floats, variances: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Return the variances, ascending from 0, and the weights of the prior's components."""
    # Fitting to bins makes the cost independent of the number of genes.
    bin_sizes, squared_scores, variances, df = _bin_genes(squared_scores, variances, df)
    min_variance = variances.min() / 10
    max_variance = max(4 * (variances * (squared_scores - 1)).max(), 64 * min_variance)
    n_components = min(math.ceil(math.log2(max_variance / min_variance)) + 1, _MAX_COMPONENTS)
    prior_variances = np.append(0.0, np.geomspace(min_variance, max_variance, n_components))
    noise_fractions = variances / (variances + prior_variances[:, None])
    exponents = -(df + 1) / 2 * np.log1p(squared_scores * noise_fractions / df)
    likelihoods = np.sqrt(noise_fractions) * np.exp(np.maximum(exponents - exponents[-1], -100))
    is_null = prior_variances == 0
    weights = _fit_mixture_weights(np.column_stack([likelihoods, is_null]), np.append(bin_sizes, _NULL_PSEUDOCOUNT))
    is_retained = (weights * bin_sizes.sum() > 1e-3) | is_null
    return prior_variances[is_retained], weights[is_retained]


def _fit_mixture_weights(likelihoods: Floats, bin_sizes: Floats) -> Floats:
    """Maximize Σ bin_sizes log(weights @ likelihoods) - Σ bin_sizes Σ weights by a primal-dual interior point method.

    `likelihoods` has shape (components, bins). The weights sum to 1 at the optimum. EM would need thousands of
    iterations, because adjacent components are nearly collinear.
    """
    bin_fractions, n_components = bin_sizes / bin_sizes.sum(), len(likelihoods)
    weights, slacks = np.full(n_components, 1 / n_components), np.ones(n_components)
    step, root_fractions = np.empty(n_components), np.sqrt(bin_fractions)
    for _ in range(100):
        scaled_ratios = likelihoods * (root_fractions / (weights @ likelihoods))
        gradient = 1 - scaled_ratios @ root_fractions
        duality_gap = weights @ slacks
        if duality_gap < 1e-9 and gradient.min() > -1e-6:
            break
        _take_newton_step(
            scaled_ratios @ scaled_ratios.T, gradient, 0.1 * duality_gap / n_components, weights, slacks, step
        )
    return weights / weights.sum()


@kernel
def _take_newton_step(
    hessian: Floats, gradient: Floats, barrier: float, weights: Floats, slacks: Floats, step: Floats
) -> None:
    """Move the positive `weights` and `slacks` towards `gradient` = `slacks` and `weights` × `slacks` = `barrier`.

    `hessian` (components, components), `gradient` and `step` (components,) are overwritten.
    """
    for index in range(len(weights)):
        hessian[index, index] += slacks[index] / weights[index]
        step[index] = barrier / weights[index] - gradient[index]
    solve_positive_definite(hessian, step)
    slack_step, weight_divisor, slack_divisor = gradient, 1.0, 1.0
    for index in range(len(weights)):
        slack_step[index] = (barrier - slacks[index] * step[index]) / weights[index] - slacks[index]
        weight_divisor = max(weight_divisor, -step[index] / (0.9 * weights[index]))
        slack_divisor = max(slack_divisor, -slack_step[index] / (0.9 * slacks[index]))
    for index in range(len(weights)):
        weights[index] += step[index] / weight_divisor
        slacks[index] += slack_step[index] / slack_divisor


@kernel
def _fill_posterior(
    genes: tuple[Floats, ...], prior_variances: Floats, prior_weights: Floats, outputs: Floats, first: int, stop: int
) -> None:
    """Write each gene's ratio of posterior mean to estimate, and its local false sign rate, into `outputs` (2, genes).

    `genes` holds their squared z-scores, variances and df.
    """
    for start in range(first, stop, LANE_COUNT):
        score, variance, df = load_lanes(genes, start)
        # Likelihoods are relative to that of the widest component, so that their sum can't underflow.
        null_log = fast_log(df + score)
        widest_log = fast_log(df + score * variance / (variance + prior_variances[-1]))
        # The point mass has no sign, so all of it counts as a sign error.
        total = error_sum = prior_weights[0] * fast_exp(0.5 * (df + 1.0) * (widest_log - null_log))
        shrinkage_sum = broadcast(0.0)
        for component in range(1, len(prior_variances)):
            noise_fraction = variance / (variance + prior_variances[component])
            log = fast_log(df + score * noise_fraction)
            mass = prior_weights[component] * sqrt(noise_fraction) * fast_exp(0.5 * (df + 1.0) * (widest_log - log))
            total += mass
            shrinkage_sum += mass * (1.0 - noise_fraction)
            # The posterior t has df + 1 degrees of freedom, and nearly the normal tail at this z².
            error_sum += mass * _approximate_normal_tail((df + 0.5) * max(null_log - log, 0.0))
        store_lanes(outputs, (0, start), (shrinkage_sum / total, min(error_sum / total, 1.0)))


@inlined
def _approximate_normal_tail(z_squared: Lanes) -> Lanes:
    """Return P(Z > z), by Abramowitz & Stegun's 26.2.17."""
    u = 1.0 / (1.0 + 0.2316419 * sqrt(z_squared))
    series = u * (0.319381530 + u * (-0.356563782 + u * (1.781477937 + u * (-1.821255978 + u * 1.330274429))))
    return series * fast_exp(-0.5 * z_squared) * (1 / math.sqrt(2 * math.pi))
