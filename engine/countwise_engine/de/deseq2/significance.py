"""Wald and likelihood ratio tests."""

import numpy as np
from scipy.special import chdtrc, ndtr

from countwise_engine.arrays import Floats
from countwise_engine.de.deseq2.glm import MIN_MEAN, RIDGE, compute_fitted_means, compute_log_likelihoods, fit_glm
from countwise_engine.de.deseq2.linear import (
    DesignLayout,
    allocate_ldl,
    compute_group_variances,
    factorize_ldl,
    solve_ldl,
)
from countwise_engine.de.deseq2.tiles import GeneChunk
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.tile import allocate_tile, fill_tile, view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, broadcast


@kernel
def compute_variances_and_leverages(
    layout: DesignLayout, means: Floats, dispersions: Floats, contrast_matrix: Floats
) -> tuple[Floats, Floats]:
    """Return the variances (contrasts, genes) of the contrasts, in natural log, and the leverages (samples, genes).

    `means` has shape (samples, genes), `dispersions` (genes,) and `contrast_matrix` (contrasts, coefficients).
    """
    variances, leverages = np.empty((len(contrast_matrix), len(dispersions))), np.empty(means.shape)
    weights, group_variances = allocate_tile(len(layout.group_rows)), allocate_tile(len(layout.group_rows))
    vector, ldl = allocate_tile(layout.n_coefficients), allocate_ldl(layout)
    for start in range(0, len(dispersions), LANE_COUNT):
        mu, variance, leverage = view_tile(means, start), view_tile(variances, start), view_tile(leverages, start)
        dispersion = view_tile(dispersions, start)[0]
        fill_tile(weights, 0.0)
        for sample in range(len(mu)):
            leverage[sample] = 1.0 / (1.0 / max(mu[sample], MIN_MEAN) + dispersion)
            weights[layout.sample_groups[sample]] += leverage[sample]
        factorize_ldl(layout, weights, RIDGE, ldl)
        compute_group_variances(layout, ldl, vector, group_variances)
        for sample in range(len(mu)):
            leverage[sample] *= group_variances[layout.sample_groups[sample]]
        for contrast in range(len(contrast_matrix)):
            for j in range(len(vector)):
                vector[j] = contrast_matrix[contrast, j]
            solve_ldl(layout, ldl, vector)
            # The sandwich variance of the ridge estimator: with u = (XᵀWX + λI)⁻¹c, uᵀXᵀWXu = uᵀ(c − λu).
            total = broadcast(0.0)
            for j in range(len(vector)):
                total += vector[j] * (contrast_matrix[contrast, j] - RIDGE * vector[j])
            variance[contrast] = total
    return variances, leverages


def compute_wald_test(
    log2_fold_changes: Floats, standard_errors: Floats, lfc_threshold: float
) -> tuple[Floats, Floats]:
    """Return statistics and p-values (genes,) for the null hypothesis |log2 fold change| <= `lfc_threshold`.

    As in DESeq2 1.44 and later, the statistic doesn't depend on the threshold, and the p-value is the sum of the tails
    beyond both boundaries of the null interval.
    """
    magnitudes = np.abs(log2_fold_changes)
    near_tails = ndtr((lfc_threshold - magnitudes) / standard_errors)
    far_tails = ndtr((-lfc_threshold - magnitudes) / standard_errors) if lfc_threshold else near_tails
    return log2_fold_changes / standard_errors, np.minimum(near_tails + far_tails, 1.0)


def compute_likelihood_ratio_test(
    full: DesignLayout, reduced: DesignLayout, chunk: GeneChunk, full_means: Floats, dispersions: Floats
) -> tuple[Floats, Floats]:
    """Fit the `reduced` design to `chunk`, and compare it with `full_means` (samples, genes) from the `full` design.

    Return the chi-square statistics and p-values (genes,).
    """
    factors = chunk.normalization_factors
    if reduced.n_coefficients == 1:
        # For an intercept-only design, DESeq2 uses the mean of the normalized counts.
        reduced_means = factors * (chunk.counts / factors).mean(axis=0)
    else:
        coefficients, _ = fit_glm(reduced, chunk, dispersions)
        reduced_means = compute_fitted_means(reduced, coefficients, factors, log_link=True, min_mean=0.0)
    full_log_likelihoods = compute_log_likelihoods(chunk.counts, full_means, dispersions)
    reduced_log_likelihoods = compute_log_likelihoods(chunk.counts, reduced_means, dispersions)
    statistics = 2 * (full_log_likelihoods - reduced_log_likelihoods)
    return statistics, chdtrc(full.n_coefficients - reduced.n_coefficients, np.maximum(statistics, 0))
