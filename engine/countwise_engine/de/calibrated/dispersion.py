"""Working dispersions, which parameterize each gene's transform. The test doesn't treat them as known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.de.calibrated.moderation import regularize_variances
from countwise_engine.de.calibrated.residuals import summarize_residual_sums
from countwise_engine.de.calibrated.trends import MeanCountBins
from countwise_engine.design.nested_models import LinearModel

_MIN_WORKING_DISPERSION, _MAX_WORKING_DISPERSION = 1e-4, 4.0
_MIN_GENE_WISE_DISPERSION = 1e-8
_MIN_UPDATE_FACTOR = 0.1  # a moment estimate can be negative
_TREND_CURVATURE_SD = 0.1  # the prior SD of the log trend's second differences across bins
# The cap on a gene's ratio of observed to expected variance, in each iteration of the trend fit.
_VARIANCE_RATIO_CAPS = (30.0, 10.0)


@dataclass(frozen=True, kw_only=True)
class DispersionEstimates:
    """Arrays of shape (strata, genes), in the order of the `GeneFitter`."""

    gene_wise: Floats
    trend: Floats
    shrunk: Floats

    @cached_property
    def trend_ratios(self) -> Floats:
        """The variance of the log expression that `trend` gives, relative to the one that `shrunk` gives."""
        return np.log1p(self.trend) / np.log1p(self.shrunk)

    @cached_property
    def poisson_scales(self) -> Floats:
        """log(1 + φ) / φ (genes,) in the first stratum, by which the transform compresses the step from 0 to 1 read."""
        return np.log1p(self.shrunk[0]) / self.shrunk[0]


def estimate_dispersions(genes: GeneFitter, model: LinearModel) -> DispersionEstimates:
    """Estimate the extra-Poisson variance of the log expression of `genes` under `model`, by the method of moments.

    That variance is approximately the φ of Var = μ + φμ².
    """
    trend = _fit_dispersion_trend(genes, model)
    variance_ratios, df_residual, biological_fractions = _compute_variance_ratios(
        replace(genes, dispersions=trend), model
    )
    relative_excess = (variance_ratios - 1) / biological_fractions
    # The linear Bayes estimate, for a prior whose mean and standard deviation both equal the trend.
    shrinkage_weights = 1 / (1 + 2 / (df_residual * biological_fractions**2))
    expected_variances = np.log1p(trend)
    gene_wise = expected_variances * (1 + relative_excess)
    shrunk = expected_variances * np.maximum(1 + shrinkage_weights * relative_excess, _MIN_UPDATE_FACTOR)
    return DispersionEstimates(
        gene_wise=np.clip(gene_wise, _MIN_GENE_WISE_DISPERSION, max(10, len(genes.sample_variances))),
        trend=trend,
        shrunk=np.clip(shrunk, _MIN_WORKING_DISPERSION, _MAX_WORKING_DISPERSION),
    )


def _fit_dispersion_trend(genes: GeneFitter, model: LinearModel) -> Floats:
    subsample = genes.subsample()
    bins = MeanCountBins(subsample.mean_counts)
    bin_dispersions = bins.average(subsample.dispersions)
    for cap in _VARIANCE_RATIO_CAPS:
        variance_ratios, df_residual, biological_fractions = _compute_variance_ratios(subsample, model)
        information = bins.average(df_residual * biological_fractions**2)
        scores = bins.average(df_residual * biological_fractions * (np.minimum(variance_ratios, cap) - 1))
        log_dispersions = np.log(np.log1p(bin_dispersions) * np.maximum(1 + scores / information, _MIN_UPDATE_FACTOR))
        # Poisson noise dominates the variance of low-count genes, so their bins get less weight than their neighbors.
        precisions = bins.sizes / (1 + 2 / information)
        smoothers = np.array([bins.build_smoother(row * _TREND_CURVATURE_SD**2) for row in precisions])
        smoothed = np.exp(np.matvec(smoothers, log_dispersions))
        bin_dispersions = np.clip(smoothed, _MIN_WORKING_DISPERSION, _MAX_WORKING_DISPERSION)
        subsample = replace(subsample, dispersions=np.exp([bins.interpolate(row) for row in np.log(bin_dispersions)]))
    return np.exp([np.interp(np.log(genes.mean_counts), bins.centers, row) for row in np.log(bin_dispersions)])


def _compute_variance_ratios(genes: GeneFitter, model: LinearModel) -> tuple[Floats, Floats, Floats]:
    """Return the ratios of residual to working variance, their df and the fractions due to the stratum's dispersion.

    All three have shape (strata, genes).
    """
    residual_sums, df_residual, fractions = summarize_residual_sums(genes.sum_residuals(model))
    variance_ratios = residual_sums / df_residual
    # Excess variance within subjects also appears between them. Without a random intercept, the slices are empty.
    variance_ratios[1:] -= (1 - fractions[1:]) * (regularize_variances(residual_sums[0], df_residual[0]) - 1)
    return variance_ratios, df_residual, fractions
