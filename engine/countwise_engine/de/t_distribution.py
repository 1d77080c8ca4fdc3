"""P-values and confidence intervals from the t and F distributions.

Input arrays have one value per expressed gene, in the order of `ExpressedGenes.rows`. Results cover all genes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import fdtrc, stdtrit

from countwise_engine.arrays import Floats
from countwise_engine.de.experiment import ContrastResult, ExpressedGenes, GeneStatus, TestingOptions
from countwise_engine.de.t_tails import compute_t_tails
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, sqrt, where
from countwise_engine.stats.interpolation import tabulate_function

PvalueAdjustment = Callable[[Floats], Floats]

_DF_RANGE = 0.5, 1e5


@dataclass(frozen=True, kw_only=True)
class FoldChangeEstimates:
    """Arrays of shape (expressed genes,), in log2."""

    log2_fold_changes: Floats
    null_standard_errors: Floats  # evaluated under the null hypothesis
    fitted_standard_errors: Floats  # evaluated at the estimate; never smaller, and larger where a group has few reads


def compute_t_test(
    genes: ExpressedGenes, estimates: FoldChangeEstimates, df: Floats, options: TestingOptions, adjust: PvalueAdjustment
) -> ContrastResult:
    """Test `estimates` against |log2 fold change| <= `options.lfc_threshold`, as TREAT does (McCarthy & Smyth 2009).

    `df` (expressed genes,) holds the degrees of freedom, and `adjust` maps p-values to adjusted p-values.
    """
    fold_changes, standard_errors = estimates.log2_fold_changes, estimates.null_standard_errors
    critical_values = np.exp(_tabulate_critical_values(options.alpha)(df))
    inputs = fold_changes, standard_errors, estimates.fitted_standard_errors, critical_values
    statistics, t_near, t_far, ci_low, ci_high = _compute_statistics(inputs, float(options.lfc_threshold))
    near_tails = compute_t_tails(t_near, df)
    pvalues = np.minimum(near_tails + (compute_t_tails(t_far, df) if options.lfc_threshold else near_tails), 1.0)
    effect_columns = fold_changes, estimates.fitted_standard_errors, ci_low, ci_high
    return _build_result(genes, statistics, pvalues, df, adjust, effect_columns)


def compute_f_test(
    genes: ExpressedGenes, statistics: Floats, df_numerator: int, df_denominator: Floats, adjust: PvalueAdjustment
) -> ContrastResult:
    """Compute p-values for the F `statistics`, which like `df_denominator` have shape (expressed genes,).

    `adjust` maps p-values to adjusted p-values. The result has no fold changes.
    """
    pvalues = fdtrc(df_numerator, df_denominator, statistics)
    return _build_result(genes, statistics, pvalues, df_denominator, adjust, (np.nan,) * 4)


@kernel
def _compute_statistics(inputs: tuple[Floats, ...], threshold: float) -> Floats:
    """Return (5, genes): the signed t, t from the nearer and the farther bound of the null interval, and the CI.

    The CI inverts the test, interpolating 1 / standard error linearly between the estimate and the null hypothesis.
    Its inner bound is then at the null value exactly when the statistic equals the critical value.
    """
    outputs = np.empty((5, len(inputs[0])))
    for start in range(0, len(inputs[0]), LANE_COUNT):
        fold_change, null_error, fitted_error, critical_value = load_lanes(inputs, start)
        t_near, t_far = (abs(fold_change) - threshold) / null_error, (abs(fold_change) + threshold) / null_error
        error_ratio, critical_ratio = null_error / fitted_error, critical_value / max(t_near, critical_value)
        discriminant = error_ratio * error_ratio + 4.0 * (1.0 - error_ratio) * critical_ratio
        inner_margin = 2.0 * critical_value * null_error / (error_ratio + sqrt(discriminant))
        outer_margin, is_positive = critical_value * fitted_error, fold_change > 0.0
        ci_low = fold_change - where(is_positive, inner_margin, outer_margin)
        ci_high = fold_change + where(is_positive, outer_margin, inner_margin)
        statistic = where(t_near > 0.0, where(is_positive, t_near, -t_near), 0.0)
        store_lanes(outputs, (0, start), (statistic, t_near, t_far, ci_low, ci_high))
    return outputs


@lru_cache(maxsize=8)
def _tabulate_critical_values(alpha: float) -> Callable[[Floats], Floats]:
    """Return the function from df to the logarithm of the two-sided t quantile at the level `alpha`."""
    return tabulate_function(lambda df: np.log(-stdtrit(df, alpha / 2)), *_DF_RANGE)


def _build_result(
    genes: ExpressedGenes,
    statistics: Floats,
    pvalues: Floats,
    df: Floats,
    adjust: PvalueAdjustment,
    effect_columns: tuple[Floats | float, ...],
) -> ContrastResult:
    fold_changes, standard_errors, ci_low, ci_high = map(genes.expand, effect_columns)
    status = np.full(genes.n_genes, GeneStatus.ALL_ZERO, np.int8)
    status[genes.rows] = GeneStatus.TESTED
    return ContrastResult(
        log2_fold_change=fold_changes,
        standard_error=standard_errors,
        statistic=genes.expand(statistics),
        pvalue=genes.expand(pvalues),
        padj=genes.expand(adjust(pvalues)),
        ci_low=ci_low,
        ci_high=ci_high,
        df=genes.expand(df),
        status=status,
    )
