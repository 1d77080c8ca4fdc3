"""Gene-wise and maximum a posteriori (MAP) dispersions: DESeq2's `estimateDispersionsGeneEst` and `...MAP`."""

from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.de.deseq2.cox_reid import MIN_DISPERSION, get_max_dispersion
from countwise_engine.de.deseq2.glm import MIN_MEAN, compute_fitted_means, fit_glm
from countwise_engine.de.deseq2.line_search import maximize_likelihood, maximize_posterior
from countwise_engine.de.deseq2.linear import DesignLayout, build_layout, compute_linear_predictor, fit_least_squares
from countwise_engine.de.deseq2.prior import DispersionPrior
from countwise_engine.de.deseq2.tiles import GeneChunk, map_gene_chunks
from countwise_engine.de.experiment import Experiment
from countwise_engine.de.gene_chunks import pad_to_tiles
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.tile import view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, broadcast

_OUTLIER_SD = 2.0  # a gene-wise estimate more than this many residual SDs above the log trend isn't shrunk


class GeneWiseEstimates(NamedTuple):
    """Estimates from each gene's counts alone."""

    base_mean: Floats  # (genes,), of the normalized counts
    dispersion: Floats  # (genes,)
    coefficients: Floats  # (coefficients, genes), of the means at which the dispersion's likelihood is evaluated

    def select_genes(self, gene_slice: slice) -> GeneWiseEstimates:
        """Return the estimates of the genes in `gene_slice`, as contiguous arrays."""
        return GeneWiseEstimates(
            self.base_mean[gene_slice], self.dispersion[gene_slice], self.coefficients[:, gene_slice].copy()
        )


def estimate_gene_dispersions(experiment: Experiment) -> tuple[Floats, Floats]:
    """Return the base means and gene-wise dispersions (genes,) of `experiment`. An all-zero gene has 0 and NaN."""
    rows = find_expressed_rows(experiment)
    estimates = fit_gene_wise(experiment, build_layout(experiment.design), rows)
    base_mean, dispersion = np.zeros(len(experiment.counts)), np.full(len(experiment.counts), np.nan)
    base_mean[rows], dispersion[rows] = estimates.base_mean, estimates.dispersion
    return base_mean, dispersion


def find_expressed_rows(experiment: Experiment) -> Indices:
    """Return the row indices of the genes of `experiment` that have a nonzero count, padded to whole tiles."""
    return pad_to_tiles(np.flatnonzero(experiment.counts.any(axis=1)))


def fit_gene_wise(experiment: Experiment, layout: DesignLayout, rows: Indices) -> GeneWiseEstimates:
    """Compute the gene-wise estimates for `rows` of the count matrix, which must be padded to whole tiles."""
    base_mean, dispersion = np.empty(len(rows)), np.empty(len(rows))
    coefficients = np.empty((layout.n_coefficients, len(rows)))
    poisson_noise = compute_poisson_noise(experiment)

    def fit_chunk(chunk: GeneChunk, gene_slice: slice) -> None:
        estimates = fit_gene_wise_chunk(layout, chunk, poisson_noise)
        base_mean[gene_slice], dispersion[gene_slice], coefficients[:, gene_slice] = estimates

    map_gene_chunks(fit_chunk, experiment, rows)
    return GeneWiseEstimates(base_mean, dispersion, coefficients)


def compute_poisson_noise(experiment: Experiment) -> float:
    """Return the Poisson variance-to-mean ratio of the normalized counts of `experiment`: the mean 1 / size factor."""
    size_factors, gene_factors = experiment.normalization.size_factors, experiment.normalization.gene_factors
    return float(np.mean(1 / (size_factors if gene_factors is None else gene_factors.mean(axis=0, dtype=np.float64))))


def estimate_initial_dispersions(layout: DesignLayout, chunk: GeneChunk, poisson_noise: float) -> GeneWiseEstimates:
    """Estimate the dispersions of `chunk` by the method of moments, around a linear fit to the normalized counts.

    `poisson_noise` is the result of `compute_poisson_noise`.
    """
    normalized_counts = chunk.counts / chunk.normalization_factors
    coefficients = fit_least_squares(layout, normalized_counts)
    max_dispersion = get_max_dispersion(len(normalized_counts))
    base_mean, dispersion = _match_moments(layout, normalized_counts, coefficients, poisson_noise, max_dispersion)
    return GeneWiseEstimates(base_mean, dispersion, coefficients)


def fit_gene_wise_chunk(layout: DesignLayout, chunk: GeneChunk, poisson_noise: float) -> GeneWiseEstimates:
    """Maximize the Cox-Reid adjusted likelihood of each gene in `chunk`, starting from its moment estimate."""
    base_mean, initial_dispersions, coefficients = estimate_initial_dispersions(layout, chunk, poisson_noise)
    log_link = needs_log_link(layout)
    if log_link:
        coefficients, _ = fit_glm(layout, chunk, initial_dispersions)
    means = compute_fitted_means(layout, coefficients, chunk.normalization_factors, log_link, MIN_MEAN)
    dispersions = maximize_likelihood(layout, chunk.counts, means, initial_dispersions)
    return GeneWiseEstimates(base_mean, dispersions, coefficients)


def estimate_map_dispersions(
    layout: DesignLayout, chunk: GeneChunk, gene_wise: GeneWiseEstimates, prior: DispersionPrior
) -> tuple[Floats, Floats]:
    """Return the trend and the posterior mode under `prior`, both (genes,), for the genes in `chunk`.

    A dispersion outlier, far above the trend, keeps its `gene_wise` estimate.
    """
    trend = prior.trend(gene_wise.base_mean)
    log_link = needs_log_link(layout)
    means = compute_fitted_means(layout, gene_wise.coefficients, chunk.normalization_factors, log_link, MIN_MEAN)
    initial_dispersions = np.where(gene_wise.dispersion > 0.1 * trend, gene_wise.dispersion, trend)
    modes = maximize_posterior(layout, chunk.counts, means, initial_dispersions, trend, prior.variance)
    is_outlier = gene_wise.dispersion > trend * np.exp(_OUTLIER_SD * np.sqrt(prior.residual_variance))
    return trend, np.where(is_outlier, gene_wise.dispersion, modes)


def needs_log_link(layout: DesignLayout) -> bool:
    """Return False if `layout` has one coefficient per replicate group, so that group averages serve as the means."""
    return len(layout.group_rows) > layout.n_coefficients


@kernel
def _match_moments(
    layout: DesignLayout, normalized_counts: Floats, coefficients: Floats, poisson_noise: float, max_dispersion: float
) -> tuple[Floats, Floats]:
    """Return the base means, and the smaller of two moment estimates: around the linear fit, and around the mean."""
    n_samples, n_genes = normalized_counts.shape
    base_means, dispersions = np.empty(n_genes), np.empty(n_genes)
    for start in range(0, n_genes, LANE_COUNT):
        y, beta = view_tile(normalized_counts, start), view_tile(coefficients, start)
        mean, sum_of_squares, excess_variance = broadcast(0.0), broadcast(0.0), broadcast(0.0)
        for sample in range(n_samples):
            mean += y[sample]
        mean /= n_samples
        for sample in range(n_samples):
            fitted = max(compute_linear_predictor(layout, beta, layout.sample_groups[sample]), 1.0)
            excess_variance += ((y[sample] - fitted) * (y[sample] - fitted) - fitted) / (fitted * fitted)
            sum_of_squares += (y[sample] - mean) * (y[sample] - mean)
        rough_estimate = excess_variance / (n_samples - layout.n_coefficients)
        moments_estimate = (sum_of_squares / (n_samples - 1) - poisson_noise * mean) / (mean * mean)
        dispersion = min(max(min(rough_estimate, moments_estimate), MIN_DISPERSION), max_dispersion)
        view_tile(base_means, start)[0] = mean
        view_tile(dispersions, start)[0] = dispersion
    return base_means, dispersions
