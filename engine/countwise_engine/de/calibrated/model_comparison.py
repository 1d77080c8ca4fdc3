"""Fit the null and full models of a hypothesis to every gene."""

from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.de.calibrated.gene_kernel import FitOutputs
from countwise_engine.de.calibrated.preparation import PreparedExperiment
from countwise_engine.de.calibrated.residuals import summarize_residual_sums
from countwise_engine.design.nested_models import Hypothesis, LinearModel, build_group_model

_MAX_COMPARED_FRACTION = 0.5  # of the samples; above this, fitting all of them is faster than using the shared fit
_POISSON_VARIANCE_ROW = 4  # among the results of `average_over_compared_units`


class StratumSummary(NamedTuple):
    """The outputs of `summarize_residual_sums` and `average_over_compared_units`, each of shape (strata, genes)."""

    residual_sums: Floats
    df_residual: Floats
    dispersion_fractions: Floats  # of the working variance, due to the stratum's own dispersion
    sandwich_variances: Floats
    unreplicated_fractions: Floats
    inverse_sandwich_df: Floats
    precisions: Floats
    remaining_variances: Floats  # the part of the working variance that isn't due to the stratum's dispersion
    contributions: Floats  # to the variance of the tested effects


class ModelComparison(NamedTuple):
    """The unmoderated results, under the working dispersions."""

    chi_square: Floats  # (genes,)
    coefficient: Floats  # (genes,), the full model's last coefficient, minus its null value
    information: Floats  # (3, genes), of `coefficient`: at the null fit, at the full fit, and for Poisson counts
    strata: StratumSummary


def compare_models(
    prepared: PreparedExperiment, hypothesis: Hypothesis, ridge: float, null_coefficients: Floats | None
) -> ModelComparison:
    """Fit both models of `hypothesis`. The arguments are those of `compute_test_statistics`.

    If the test involves few of the design's groups, only their samples are fitted. The others contribute only their
    residuals, which are computed once for all contrasts.
    """
    genes = prepared.genes
    if null_coefficients is not None:
        genes = genes.add_offsets(hypothesis.tested_column[:, None], null_coefficients[None])
    samples = _select_compared_samples(hypothesis) if genes.subjects is None else None
    if samples is None:
        fit = genes.fit(hypothesis, ridge=ridge)
    else:
        fit = _fit_compared_samples(prepared, genes, hypothesis, ridge, samples)
    strata = StratumSummary(*summarize_residual_sums(fit.residual_sums), *fit.averages.swapaxes(0, 1))
    return ModelComparison(fit.comparison[0], fit.comparison[1], np.maximum(fit.comparison[2:], 1e-12), strata)


def _fit_compared_samples(
    prepared: PreparedExperiment, genes: GeneFitter, hypothesis: Hypothesis, ridge: float, samples: Indices
) -> FitOutputs:
    """Fit `samples` of `genes`, and complete the outputs with the other samples' residuals in `prepared`."""
    null = build_group_model(hypothesis.null.blocks[samples])
    full = LinearModel(null.blocks, hypothesis.full.columns.take(samples, axis=1))
    fit = genes.fit(Hypothesis(null=null, full=full), samples=samples, ridge=ridge)
    group_model = build_group_model(prepared.model.distinct_rows.sample_rows[samples])
    other_sums = prepared.group_residual_sums - prepared.genes.sum_residuals(group_model, samples)
    # The Poisson variances must be relative to the mean weight of all samples.
    weights = 1 / genes.sample_variances
    fit.averages[:, _POISSON_VARIANCE_ROW] *= weights[samples].mean() / weights.mean()
    return fit._replace(residual_sums=np.maximum(fit.residual_sums + other_sums, 1e-30))


def _select_compared_samples(hypothesis: Hypothesis) -> Indices | None:
    """Return the samples of the blocks in which the two models differ, or None if all samples should be fitted."""
    null, full = hypothesis.null, hypothesis.full
    if len(null.columns) or len(full.columns) != 1 or not np.array_equal(null.blocks, full.blocks):
        return None
    magnitudes = np.abs(hypothesis.tested_column)
    is_compared = np.isin(null.blocks, null.blocks[magnitudes > 1e-9 * magnitudes.max()])
    return np.flatnonzero(is_compared) if is_compared.mean() <= _MAX_COMPARED_FRACTION else None
