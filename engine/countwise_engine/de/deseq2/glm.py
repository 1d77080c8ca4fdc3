"""The negative binomial GLM with a log link, at known dispersions. Coefficients are on the natural log scale."""

import math

import numpy as np

from countwise_engine.arrays import Floats, Mask
from countwise_engine.de.deseq2.linear import (
    DesignLayout,
    allocate_ldl,
    compute_linear_predictor,
    factorize_ldl,
    fit_least_squares,
    multiply_transposed,
    solve_ldl,
)
from countwise_engine.de.deseq2.tiles import GeneChunk
from countwise_engine.de.gene_chunks import pad_to_tiles
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.special_functions import log_gamma
from countwise_engine.runtime.simd.tile import Tile, allocate_tile, view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, any_lane, broadcast, where

# DESeq2's constants. The floor on the means keeps the fold change and standard error of an all-zero group finite.
MIN_MEAN = 0.5
RIDGE = 1e-6 / math.log(2) ** 2
_MAX_ITERATIONS = 100
_DEVIANCE_TOLERANCE = 1e-8
_MAX_COEFFICIENT = 30.0

_LOG_MIN_MEAN = math.log(MIN_MEAN)
_MAX_NEWTON_STEP = 3.0


def fit_glm(layout: DesignLayout, chunk: GeneChunk, dispersions: Floats) -> tuple[Floats, Mask]:
    """Fit `chunk` at `dispersions` (genes,) by IRLS, and by damped Newton steps for the genes where IRLS fails.

    Return the coefficients (coefficients, genes) and whether each gene's fit converged.
    """
    coefficients, has_converged = fit_glm_irls(layout, chunk, dispersions)
    failed = pad_to_tiles(np.flatnonzero(~has_converged))
    refitted = coefficients.take(failed, axis=1)
    has_converged[failed] = _run_damped_newton(layout, chunk.select_genes(failed), dispersions[failed], refitted) > 0
    coefficients[:, failed] = refitted
    return coefficients, has_converged


def fit_glm_irls(layout: DesignLayout, chunk: GeneChunk, dispersions: Floats) -> tuple[Floats, Mask]:
    """Fit `chunk` at `dispersions` (genes,) by iteratively reweighted least squares from a fit to the log counts.

    Return the coefficients (coefficients, genes) and whether each gene's fit converged.
    """
    coefficients = fit_least_squares(layout, np.log(chunk.counts / chunk.normalization_factors + 0.1))
    return coefficients, _run_irls(layout, chunk, dispersions, coefficients) > 0


@kernel
def compute_fitted_means(
    layout: DesignLayout, coefficients: Floats, normalization_factors: Floats, log_link: bool, min_mean: float
) -> Floats:
    """Return the expected counts (samples, genes), clipped below at `min_mean`.

    `coefficients` has shape (coefficients, genes), and `normalization_factors` (samples, genes). The link is the
    identity unless `log_link` is set.
    """
    means = np.empty(normalization_factors.shape)
    group_means = allocate_tile(len(layout.group_rows))
    for start in range(0, normalization_factors.shape[1], LANE_COUNT):
        beta, factors = view_tile(coefficients, start), view_tile(normalization_factors, start)
        mu = view_tile(means, start)
        for group in range(len(group_means)):
            eta = compute_linear_predictor(layout, beta, group)
            group_means[group] = fast_exp(eta) if log_link else eta
        for sample in range(len(mu)):
            mu[sample] = max(group_means[layout.sample_groups[sample]] * factors[sample], min_mean)
    return means


@inlined
def _log_density(count: Lanes, mu: Lanes, log_mu: Lanes, dispersion: Lanes, size: Lanes) -> Lanes:
    """Return the terms of the negative binomial log density that depend on the mean. `size` is 1 / `dispersion`."""
    return count * log_mu - (count + size) * fast_log(1.0 + dispersion * mu)


@inlined
def _sum_log_density_constants(y: Tile, dispersion: Lanes) -> Lanes:
    """Return the terms of the log density that don't depend on the mean, summed over the samples."""
    size, log_dispersion = 1.0 / dispersion, fast_log(dispersion)
    total = -len(y) * log_gamma(size)
    for sample in range(len(y)):
        total += log_gamma(y[sample] + size) - log_gamma(y[sample] + 1.0) + y[sample] * log_dispersion
    return total


@kernel
def compute_log_likelihoods(counts: Floats, means: Floats, dispersions: Floats) -> Floats:
    """Return the log likelihoods (genes,) of `counts` at `means`, both (samples, genes), up to a per-gene constant."""
    log_likelihoods = np.zeros(len(dispersions))
    for start in range(0, len(dispersions), LANE_COUNT):
        y, mu, total = view_tile(counts, start), view_tile(means, start), view_tile(log_likelihoods, start)
        dispersion = view_tile(dispersions, start)[0]
        for sample in range(len(y)):
            total[0] += _log_density(y[sample], mu[sample], fast_log(mu[sample]), dispersion, 1.0 / dispersion)
    return log_likelihoods


@kernel
def _run_irls(layout: DesignLayout, chunk: GeneChunk, dispersions: Floats, coefficients: Floats) -> Floats:
    """Update `coefficients` in place by IRLS with floored means. Return 1 for each gene that converged, else 0.

    A gene that fails is refitted without the floor, which has a different optimum. Newton's method would be faster,
    but only the same iteration as DESeq2's fails on the same genes.
    """
    convergence_flags = np.zeros(len(dispersions))
    n_groups = len(layout.group_rows)
    eta, group_means = allocate_tile(n_groups), allocate_tile(n_groups)
    weights, responses = allocate_tile(n_groups), allocate_tile(n_groups)
    log_factors = allocate_tile(len(layout.sample_groups))
    next_beta, ldl = allocate_tile(layout.n_coefficients), allocate_ldl(layout)
    for start in range(0, len(dispersions), LANE_COUNT):
        y, factors = view_tile(chunk.counts, start), view_tile(chunk.normalization_factors, start)
        beta, dispersion = view_tile(coefficients, start), view_tile(dispersions, start)[0]
        size, constant_terms = 1.0 / dispersion, _sum_log_density_constants(y, dispersion)
        for sample in range(len(y)):
            log_factors[sample] = fast_log(factors[sample])
        is_active = dispersion > 0.0
        has_converged, previous_log_likelihood = ~is_active, broadcast(0.0)
        for iteration in range(_MAX_ITERATIONS):
            for group in range(n_groups):
                eta[group] = compute_linear_predictor(layout, beta, group)
                group_means[group], weights[group], responses[group] = fast_exp(eta[group]), 0.0, 0.0
            log_likelihood = constant_terms
            for sample in range(len(y)):
                group = layout.sample_groups[sample]
                mu = max(group_means[group] * factors[sample], MIN_MEAN)
                log_mu = max(eta[group] + log_factors[sample], _LOG_MIN_MEAN)
                poisson_fraction = 1.0 / (1.0 + dispersion * mu)
                weights[group] += mu * poisson_fraction
                responses[group] += (mu * (log_mu - log_factors[sample]) + (y[sample] - mu)) * poisson_fraction
                log_likelihood += _log_density(y[sample], mu, log_mu, dispersion, size)
            if iteration > 1:
                tolerance = _DEVIANCE_TOLERANCE * (abs(log_likelihood) + 0.05)
                has_converged |= is_active & (abs(log_likelihood - previous_log_likelihood) < tolerance)
                is_active &= ~has_converged
                if not any_lane(is_active):
                    break
            previous_log_likelihood = log_likelihood
            factorize_ldl(layout, weights, RIDGE, ldl)
            multiply_transposed(layout, responses, next_beta)
            solve_ldl(layout, ldl, next_beta)
            for j in range(len(beta)):
                is_active &= abs(next_beta[j]) <= _MAX_COEFFICIENT
            for j in range(len(beta)):
                beta[j] = where(is_active, next_beta[j], beta[j])
        view_tile(convergence_flags, start)[0] = where(has_converged, 1.0, 0.0)
    return convergence_flags


@kernel
def _run_damped_newton(layout: DesignLayout, chunk: GeneChunk, dispersions: Floats, coefficients: Floats) -> Floats:
    """Maximize the concave, ridge-penalized likelihood over `coefficients`, in place. Return 1 where it converged."""
    convergence_flags = np.zeros(len(dispersions))
    n_groups, n_coefficients = len(layout.group_rows), layout.n_coefficients
    eta, curvatures, scores = allocate_tile(n_groups), allocate_tile(n_groups), allocate_tile(n_groups)
    trial, step, ldl = allocate_tile(n_coefficients), allocate_tile(n_coefficients), allocate_ldl(layout)
    for start in range(0, len(dispersions), LANE_COUNT):
        y, factors = view_tile(chunk.counts, start), view_tile(chunk.normalization_factors, start)
        beta, dispersion = view_tile(coefficients, start), view_tile(dispersions, start)[0]
        is_active, best_objective = dispersion > 0.0, broadcast(-np.inf)
        for j in range(n_coefficients):
            trial[j] = beta[j]
        for _ in range(3 * _MAX_ITERATIONS):
            objective = broadcast(0.0)
            for group in range(n_groups):
                eta[group], curvatures[group], scores[group] = compute_linear_predictor(layout, trial, group), 0.0, 0.0
            for sample in range(len(y)):
                group = layout.sample_groups[sample]
                mu = fast_exp(eta[group]) * factors[sample]
                poisson_fraction = 1.0 / (1.0 + dispersion * mu)
                scores[group] += (y[sample] - mu) * poisson_fraction
                curvatures[group] += mu * (1.0 + dispersion * y[sample]) * poisson_fraction * poisson_fraction
                objective += _log_density(y[sample], mu, eta[group], dispersion, 1.0 / dispersion)
            factorize_ldl(layout, curvatures, RIDGE, ldl)
            multiply_transposed(layout, scores, step)
            for j in range(n_coefficients):
                objective -= 0.5 * RIDGE * trial[j] * trial[j]
                step[j] -= RIDGE * trial[j]
            solve_ldl(layout, ldl, step)
            step_norm = broadcast(_MAX_NEWTON_STEP)
            for j in range(n_coefficients):
                step_norm = max(step_norm, abs(step[j]))
            has_improved, max_change = is_active & (objective > best_objective), broadcast(0.0)
            best_objective = where(has_improved, objective, best_objective)
            for j in range(n_coefficients):
                beta[j] = where(has_improved, trial[j], beta[j])
                change = where(has_improved, step[j] * _MAX_NEWTON_STEP / step_norm, (trial[j] - beta[j]) / 4)
                trial[j] = beta[j] + change
                max_change = max(max_change, abs(trial[j] - beta[j]))
            is_active &= max_change > 1e-5
            if not any_lane(is_active):
                break
        view_tile(convergence_flags, start)[0] = where(is_active, 0.0, 1.0)
    return convergence_flags
