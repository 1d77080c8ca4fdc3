"""Allow for a minority of genes whose variance is far above the prior's range.

In pseudobulk samples, most genes are nearly Poisson, which gives the variance prior hundreds of degrees of freedom. A
gene that a few cells express highly varies many times more, and its few residuals often don't show that. The prior
therefore has a second, heavy-tailed component, and the null distribution of a statistic is a mixture of two.
"""

import math
from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, broadcast

_MAX_PRIOR_PROBABILITY = 0.05
_HIGH_EXPRESSION_QUANTILE = 15 / 16
_PRIOR_DF, _PRIOR_SCALE = 3.0, 3.0  # of the component; the scale is relative to that of the main prior
_HEAVY_TAILED_DF = 5.0  # a main prior with at most this many df needs no second component
_MIN_CHI_SQUARE = 4.0  # per numerator df; a smaller statistic gets the df of this one, which suit a 95% interval
_NEWTON_STEP_COUNT = 2


class HypervariableComponent(NamedTuple):
    """The posterior of the second component. Arrays have shape (genes,)."""

    probabilities: Floats
    variance_ratios: Floats  # to the posterior variance under the main prior; at least 1


def compute_max_prior_probability(df_prior: Floats) -> float:
    """Return the component's prior probability for a gene whose main prior has infinite df.

    Low counts always give a narrow main prior. It is a risk mainly if that of highly expressed genes is narrow too.
    `df_prior` (genes,) is in ascending order of mean count.
    """
    top_df = df_prior[int(_HIGH_EXPRESSION_QUANTILE * len(df_prior)) :]
    return _MAX_PRIOR_PROBABILITY * float(1 - (_HEAVY_TAILED_DF / np.maximum(top_df, _HEAVY_TAILED_DF)).mean())


@inlined
def estimate_hypervariable_component(
    variance_ratio: Lanes, df_residual: Lanes, df_prior: Lanes, max_prior_probability: float
) -> tuple[Lanes, Lanes]:
    """Return the fields of a `HypervariableComponent`, given the ratio of the residual variance to the main prior's."""
    residual_sum, df_prior = df_residual * variance_ratio, max(df_prior, _HEAVY_TAILED_DF)
    main_variance, main_log_marginal = _compute_posterior(residual_sum, df_residual, df_prior, 1.0)
    variance, log_marginal = _compute_posterior(residual_sum, df_residual, broadcast(_PRIOR_DF), _PRIOR_SCALE)
    prior_probability = max_prior_probability * (1.0 - _HEAVY_TAILED_DF / df_prior) + 1e-30
    mass = prior_probability * fast_exp(min(max(log_marginal - main_log_marginal, -30.0), 30.0))
    return mass / (mass + 1.0 - prior_probability), max(variance / main_variance, 1.0)


@inlined
def compute_variance_multiplier(probability: Lanes, variance_ratio: Lanes) -> Lanes:
    """Return the harmonic mean of the mixture's variances, relative to the variance under the main prior."""
    return variance_ratio / ((1.0 - probability) * variance_ratio + probability)


@kernel
def compute_tail_df(
    component: HypervariableComponent, f_statistics: Floats, rank: int, df_totals: Floats, df_residuals: Floats
) -> Floats:
    """Return the denominator df (genes,) with which F has the mixture's tail area at `f_statistics`.

    The statistics have `rank` numerator df, and their variances include `compute_variance_multiplier`. `df_totals` are
    the denominator df under the main prior. A tail area is approximated by (1 + rank F / df) ^ (-df / 2).
    """
    tail_df = np.empty(len(f_statistics))
    for start in range(0, len(tail_df), LANE_COUNT):
        probability, variance_ratio = load_lanes((component.probabilities, component.variance_ratios), start)
        f_statistic, df_total, df_residual = load_lanes((f_statistics, df_totals, df_residuals), start)
        statistic = rank * max(f_statistic, _MIN_CHI_SQUARE)
        main_statistic = statistic * compute_variance_multiplier(probability, variance_ratio)
        component_df = min(df_residual + _PRIOR_DF, df_total)
        main_log_tail = -0.5 * df_total * fast_log(1.0 + main_statistic / df_total)
        log_tail = -0.5 * component_df * fast_log(1.0 + main_statistic / (variance_ratio * component_df))
        log_tail += fast_log(probability + (1.0 - probability) * fast_exp(max(main_log_tail - log_tail, -100.0)))
        # With x = rank F / df, solve x / log(1 + x) = rank F / (-2 log tail) = 1 + y by Newton's method.
        excess = max(statistic / (-2.0 * log_tail) - 1.0, 1e-12)
        y = max(excess, 1e-4)  # below this, x is proportional to y
        x = (1.0 + y) * fast_log(1.0 + 2.0 * y)
        for _ in range(_NEWTON_STEP_COUNT):
            x -= (x - (1.0 + y) * fast_log(1.0 + x)) * (1.0 + x) / (x - y)
        store_lanes(tail_df, start, min(statistic * y / (excess * x), df_total))
    return tail_df


@inlined
def _compute_posterior(residual_sum: Lanes, df_residual: Lanes, df_prior: Lanes, scale: float) -> tuple[Lanes, Lanes]:
    """Return the posterior variance under a scaled inverse chi-square prior, and the log marginal likelihood.

    The latter omits terms that don't depend on the prior.
    """
    df_total = df_prior + df_residual
    inverse_df = 1.0 / df_total
    variance = (df_prior * scale + residual_sum) * inverse_df
    # The ratio of gamma functions is expanded by Stirling's formula.
    stirling_terms = 0.5 * fast_log(df_prior * inverse_df) + (inverse_df - 1.0 / df_prior) * (1 / 6)
    return variance, 0.5 * (df_prior * math.log(scale) - df_total * fast_log(variance)) + stirling_terms
