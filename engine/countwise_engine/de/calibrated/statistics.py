"""Moderated F statistics that compare the null and full models of a hypothesis, for every gene."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.hypervariable_genes import HypervariableComponent, compute_tail_df
from countwise_engine.de.calibrated.model_comparison import StratumSummary, compare_models
from countwise_engine.de.calibrated.moderation import correct_heteroscedasticity, squeeze_variances
from countwise_engine.de.calibrated.preparation import PreparedExperiment
from countwise_engine.design.nested_models import Hypothesis


@dataclass(frozen=True, kw_only=True)
class ModeratedStatistics:
    """Arrays of shape (genes,). Coefficients and variances are in natural log expression."""

    f_statistic: Floats  # the square of t, for a hypothesis of rank 1
    df_total: Floats  # the denominator degrees of freedom of the main prior, which don't depend on the statistic
    df_tail: Floats  # those of the p-value, which also allow for hypervariable genes
    coefficient: Floats  # the full model's last coefficient, minus its null value
    null_variance: Floats  # of `coefficient`, evaluated at the null fit
    fitted_variance: Floats  # of `coefficient`, evaluated at the full fit
    mean_variance: Floats  # of the mean log expression of all samples, if they were as precise as the compared ones
    biological_fraction: Floats  # the non-Poisson fraction of the variance
    df_residual: Floats  # of the error strata that the test depends on

    def scale_variances(self, scales: Floats | float) -> ModeratedStatistics:
        """Return the statistics with their null variances multiplied by `scales`, a scalar or (genes,).

        `fitted_variance` is never reduced, so that it remains above the variance from counting alone.
        """
        return replace(
            self,
            f_statistic=self.f_statistic / scales,
            null_variance=self.null_variance * scales,
            fitted_variance=self.fitted_variance * np.maximum(scales, 1),
        )


class _ModeratedVariances(NamedTuple):
    """Arrays of shape (genes,), of one error stratum or of all. Variances are relative to the working variance."""

    variance: Floats
    homoscedastic_variance: Floats
    poisson_variance: Floats
    mean_variance: Floats  # see `ModeratedStatistics`
    df_total: Floats
    df_residual: Floats
    hypervariable_probability: Floats
    hypervariable_variance_ratio: Floats


def compute_test_statistics(
    prepared: PreparedExperiment,
    hypothesis: Hypothesis,
    *,
    variance_inflation: Floats | float,
    ridge: float,
    null_coefficients: Floats | None = None,
) -> ModeratedStatistics:
    """Fit both models of `hypothesis` to the genes of `prepared`, and moderate the variances of each error stratum.

    Variances are multiplied by `variance_inflation`, a scalar or (genes,), and `ridge` penalizes the last coefficient.
    `null_coefficients` (genes,) gives that coefficient's value under the null hypothesis, in natural log expression;
    the default is 0.
    """
    chi_square, coefficient, information, strata = compare_models(prepared, hypothesis, ridge, null_coefficients)
    null_information, fitted_information, poisson_information = information
    moderated = _combine_strata(_moderate_strata(prepared, strata, variance_inflation), strata, hypothesis.rank)
    variance, df_total = moderated.variance, np.maximum(moderated.df_total, 0.5)
    fitted_scale = np.maximum(variance, moderated.homoscedastic_variance)
    # A variance below the working variance doesn't reduce the counting noise, which dominates after a large decrease.
    missing_poisson_fraction = np.maximum(1 - fitted_scale * prepared.dispersions.poisson_scales, 0)
    f_statistic = np.maximum(chi_square, 0) / (hypothesis.rank * variance)
    hypervariable = HypervariableComponent(moderated.hypervariable_probability, moderated.hypervariable_variance_ratio)
    return ModeratedStatistics(
        f_statistic=f_statistic,
        df_total=df_total,
        df_tail=compute_tail_df(hypervariable, f_statistic, hypothesis.rank, df_total, moderated.df_residual),
        coefficient=coefficient,
        null_variance=variance / null_information,
        fitted_variance=fitted_scale / fitted_information + missing_poisson_fraction / poisson_information,
        mean_variance=moderated.mean_variance,
        biological_fraction=1 - moderated.poisson_variance / variance,
        df_residual=moderated.df_residual,
    )


def _moderate_strata(
    prepared: PreparedExperiment, strata: StratumSummary, variance_inflation: Floats | float
) -> list[_ModeratedVariances]:
    """Moderate the variance of each stratum. The noise of one stratum is part of the next one's."""
    genes, dispersions, results = prepared.genes, prepared.dispersions, []
    unit_counts = len(genes.sample_variances), 0 if genes.subjects is None else genes.subjects.max() + 1
    # The first stratum contains only Poisson noise besides its dispersion.
    min_variance = dispersions.poisson_scales
    relative_trend = dispersions.trend_ratios[0] * dispersions.shrunk[0] / dispersions.trend[0]
    biological_fractions: Floats = np.zeros(len(min_variance))
    for index, stratum in enumerate(map(StratumSummary._make, zip(*strata, strict=True))):
        fractions, df_residual = stratum.dispersion_fractions, stratum.df_residual
        pooled_variance = stratum.residual_sums / df_residual
        # A gene's residuals are scaled by its working dispersion, but the prior is on variances relative to the trend.
        relative_trend = relative_trend + fractions * (dispersions.trend_ratios[index] - relative_trend)
        biological_fractions = fractions + (1 - fractions) * biological_fractions
        min_variance = min_variance * stratum.remaining_variances
        posterior_variance, df_total, hypervariable = squeeze_variances(
            pooled_variance / relative_trend, df_residual, biological_fractions, prepared.bins
        )
        homoscedastic_variance = variance_inflation * posterior_variance * relative_trend

        sandwich_variance = stratum.sandwich_variances + stratum.unreplicated_fractions * pooled_variance
        variance_ratios = (sandwich_variance + 1e-9) / (pooled_variance + 1e-9)
        null_ratio_variance = np.maximum(2 * (stratum.inverse_sandwich_df * df_residual - 1) / (df_residual + 2), 1e-9)
        multiplier, inverse_df_increment = correct_heteroscedasticity(
            posterior_variance, variance_ratios, null_ratio_variance, prepared.bins
        )
        variance = np.maximum(homoscedastic_variance * multiplier, min_variance)
        variances = variance, homoscedastic_variance, min_variance, variance / (unit_counts[index] * stratum.precisions)
        results.append(
            _ModeratedVariances(*variances, 1 / (1 / df_total + inverse_df_increment), df_residual, *hypervariable)
        )
    return results


def _combine_strata(moderated: list[_ModeratedVariances], strata: StratumSummary, rank: int) -> _ModeratedVariances:
    """Average the `moderated` variances of `strata` by their contributions to a test with `rank` numerator df."""
    if len(moderated) == 1:
        return moderated[0]
    stacked = _ModeratedVariances(*np.stack(moderated, axis=1))
    weights = strata.contributions / strata.contributions.sum(axis=0)
    variance = (weights * stacked.variance).sum(axis=0)
    fractions = weights * stacked.variance / variance
    return _ModeratedVariances(
        variance=variance,
        homoscedastic_variance=(weights * stacked.homoscedastic_variance).sum(axis=0),
        poisson_variance=(weights * stacked.poisson_variance).sum(axis=0),
        mean_variance=(weights * stacked.mean_variance).sum(axis=0),
        # Satterthwaite's approximation for one coefficient. In a joint test, each may depend on one stratum.
        df_total=1 / (fractions * np.minimum(rank * fractions, 1) / stacked.df_total).sum(axis=0),
        df_residual=(fractions * stacked.df_residual).sum(axis=0),
        hypervariable_probability=(fractions * stacked.hypervariable_probability).sum(axis=0),
        hypervariable_variance_ratio=(fractions * stacked.hypervariable_variance_ratio).sum(axis=0),
    )
