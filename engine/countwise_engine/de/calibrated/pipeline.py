"""The steps of the `calibrated` method, from counts to adjusted p-values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.gene_weights import adjust_weighted_pvalues, compute_gene_weights
from countwise_engine.de.calibrated.shared_fit import SharedFit, fit_shared_steps
from countwise_engine.de.calibrated.statistics import ModeratedStatistics
from countwise_engine.de.experiment import ContrastResult, Experiment, MethodResult, TestingOptions
from countwise_engine.de.t_distribution import FoldChangeEstimates, compute_f_test, compute_t_test
from countwise_engine.design.contrasts import Contrast, LinearContrast
from countwise_engine.design.nested_models import Hypothesis, LinearModel, build_hypothesis, find_distinct_rows
from countwise_engine.runtime.parallel import map_items

_LOG_2 = np.log(2)
# Both are standard deviations of the difference in natural log expression across the compared samples.
_TYPICAL_EFFECT_SD = 1.0
_RIDGE_PRIOR_SD = 5.0  # keeps the estimate finite when a group has no reads, and barely shrinks any other
_MIN_SQUARED_T = 1e-4  # below this, fold change / t is numerically 0 / 0
_MIN_REPORTED_SHIFT = 0.05  # log2


def fit_calibrated(
    experiment: Experiment,
    contrasts: Sequence[Contrast],
    options: TestingOptions,
    *,
    hidden_factors: int | Literal["auto"],
    recenter: bool,
) -> MethodResult:
    """Test each of `contrasts` by a moderated quasi-likelihood t or F test.

    `hidden_factors` is the number of unrecorded covariates to estimate and adjust for. Set `recenter` if the size
    factors assume that most genes are unchanged: they are then shifted to move the peak of unchanged genes to zero.
    A contrast's result doesn't depend on the other `contrasts`.
    """
    fit = fit_shared_steps(experiment, hidden_factors=hidden_factors, recenter=recenter)
    prepared = fit.prepared
    result = prepared.build_result(
        map_items(partial(_test_contrast, fit, options=options), contrasts),
        final_dispersions=prepared.dispersions.shrunk,
        metrics=_collect_metrics(fit),
        notes=_collect_notes(fit, hidden_factors),
    )
    return replace(result, hidden_factors=fit.hidden_factors.values)


def _test_contrast(fit: SharedFit, contrast: Contrast, options: TestingOptions) -> ContrastResult:
    hypothesis = fit.hidden_factors.add_to(build_hypothesis(fit.prepared.genes.experiment.design, contrast))
    if isinstance(contrast, LinearContrast):
        return _test_linear_contrast(fit, _convert_groups_to_blocks(hypothesis), options)
    return _test_dropped_terms(fit, hypothesis, options)


def _convert_groups_to_blocks(hypothesis: Hypothesis) -> Hypothesis:
    """If the null model of a linear contrast is one mean per group, express the groups as blocks, which fit faster."""
    null, full = hypothesis.null, hypothesis.full
    groups = find_distinct_rows(np.vstack([null.blocks, null.columns.round(12)]).T)[1]
    if groups.max() + 1 > null.rank:
        return hypothesis
    return Hypothesis(null=LinearModel(groups, full.columns[:0]), full=LinearModel(groups, full.columns[-1:]))


def _test_linear_contrast(fit: SharedFit, hypothesis: Hypothesis, options: TestingOptions) -> ContrastResult:
    genes, column_range = fit.prepared.expressed, float(np.ptp(hypothesis.tested_column))
    ridge = (column_range / _RIDGE_PRIOR_SD) ** 2
    statistics = fit.compute_statistics(hypothesis, ridge=ridge)
    signal_to_noise = (_TYPICAL_EFFECT_SD / column_range) ** 2 / statistics.null_variance
    scales = fit.empirical_null.estimate_variance_scales(statistics, hypothesis.tested_basis)
    statistics = statistics.scale_variances(scales)
    coefficients = statistics.coefficient
    standard_errors = _compute_implied_errors(coefficients, statistics)
    if options.lfc_threshold:
        # At low counts the variance depends on the true fold change, so test again at the null interval's boundary.
        boundaries = np.clip(coefficients, -options.lfc_threshold * _LOG_2, options.lfc_threshold * _LOG_2)
        boundary_statistics = fit.compute_statistics(hypothesis, ridge=ridge, null_coefficients=boundaries)
        boundary_errors = _compute_implied_errors(
            coefficients - boundaries, boundary_statistics.scale_variances(scales)
        )
        is_within_threshold = coefficients == boundaries
        standard_errors = np.where(is_within_threshold, standard_errors, np.maximum(standard_errors, boundary_errors))
    weights = compute_gene_weights(signal_to_noise, statistics.df_total, 1)
    adjust = partial(adjust_weighted_pvalues, weights=weights, method=options.fdr_method)
    estimates = FoldChangeEstimates(
        log2_fold_changes=coefficients / _LOG_2,
        null_standard_errors=standard_errors / _LOG_2,
        fitted_standard_errors=np.maximum(standard_errors, np.sqrt(statistics.fitted_variance)) / _LOG_2,
    )
    result = compute_t_test(genes, estimates, statistics.df_tail, options, adjust)
    # Shrinkage uses the errors that the test implies, so that the false sign rates agree with the p-values.
    return replace(
        result, moderated_uncertainty=(genes.expand(standard_errors / _LOG_2), genes.expand(statistics.df_tail))
    )


def _test_dropped_terms(fit: SharedFit, hypothesis: Hypothesis, options: TestingOptions) -> ContrastResult:
    statistics = fit.compute_statistics(hypothesis, ridge=0.0)
    # The weights assume that half of the samples differ from the others by a typical effect.
    signal_to_noise = _TYPICAL_EFFECT_SD**2 / (4 * hypothesis.rank * statistics.mean_variance)
    scales = fit.empirical_null.estimate_variance_scales(statistics, hypothesis.tested_basis)
    weights = compute_gene_weights(signal_to_noise, statistics.df_total, hypothesis.rank)
    adjust = partial(adjust_weighted_pvalues, weights=weights, method=options.fdr_method)
    return compute_f_test(
        fit.prepared.expressed, statistics.f_statistic / scales, hypothesis.rank, statistics.df_tail, adjust
    )


def _compute_implied_errors(coefficients: Floats, statistics: ModeratedStatistics) -> Floats:
    """Return the standard errors |`coefficients`| / t, or their limit where both numerator and denominator vanish."""
    implied_variances = coefficients**2 / np.maximum(statistics.f_statistic, _MIN_SQUARED_T)
    return np.sqrt(np.where(statistics.f_statistic > _MIN_SQUARED_T, implied_variances, statistics.null_variance))


def _collect_metrics(fit: SharedFit) -> dict[str, float | int | str]:
    metrics: dict[str, float | int | str] = {
        "hidden_factors": len(fit.hidden_factors.values),
        "log2_recentring": fit.log2_recentering,
    }
    if fit.prepared.genes.subjects is not None:
        within, between = fit.prepared.genes.subsample().dispersions
        metrics["subject_correlation"] = float(np.median(between / (between + within)))
    return metrics


def _collect_notes(fit: SharedFit, hidden_factors: int | Literal["auto"]) -> tuple[str, ...]:
    notes = []
    if fit.log2_recentering > _MIN_REPORTED_SHIFT:
        notes.append(
            f"With the initial size factors, unchanged genes would have a log2 fold change of up to "
            f"{fit.log2_recentering:.2f}, so the size factors were recentered to make it 0. Provide your own "
            "`size_factors` to prevent this."
        )
    if hidden_factors == "auto" and fit.prepared.genes.subjects is not None:
        notes.append("No hidden factors were estimated, because the design has a random intercept.")
    return tuple(notes)
