"""Weighted FDR control, with larger weights for genes that have more power (Genovese, Roeder & Wasserman 2006)."""

import math

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, where
from countwise_engine.stats.fdr import RANK_DISCOUNT, FdrMethod, adjust_pvalues, estimate_pi0

_LIKELIHOOD_RATIO_CUTOFF = 20.0  # approximately that of the last discovery when 10% of the genes are non-null
# Above about this ratio the optimal weight decreases, but only if no effects are small; in real data most are.
_MAX_SIGNAL_TO_NOISE = 10.0
_UNIFORM_WEIGHT_FRACTION = 0.1  # of the total weight, reserved for effects far larger than the typical one


def compute_gene_weights(signal_to_noise: Floats, df: Floats, rank: int) -> Floats:
    """Return p-value weights (genes,) with mean 1, which depend on a gene's precision and never on its fold change.

    `signal_to_noise` (genes,) is the variance of a typical effect divided by the variance of the gene's estimate.
    `rank` and `df` (genes,) are the numerator and denominator degrees of freedom. Power is maximal when all genes are
    thresholded at the same likelihood ratio, so a weight is approximately the F tail area at that threshold.
    """
    log_tails, is_detectable = _compute_log_tails(signal_to_noise, df, rank)
    tails = np.exp(np.maximum(log_tails - log_tails.max(), -50)) * is_detectable + 1e-30
    return _UNIFORM_WEIGHT_FRACTION + (1 - _UNIFORM_WEIGHT_FRACTION) / tails.mean() * tails


def adjust_weighted_pvalues(pvalues: Floats, weights: Floats, method: FdrMethod) -> Floats:
    """Adjust `pvalues` / `weights`, both of shape (genes,), by `method`.

    The result is at least the raw p-value, so that neither a weight nor Storey's π₀ can make a discovery of a gene
    whose confidence interval includes the null value.
    """
    # π₀ is estimated from the unweighted p-values, because only they are uniform under the null hypothesis.
    pi0 = (estimate_pi0(pvalues) or 1.0) if method == "storey" else 1.0
    adjusted = adjust_pvalues(pvalues / weights, "bh" if method == "storey" else method, discount=RANK_DISCOUNT)
    return np.maximum(pi0 * adjusted, pvalues)


@kernel
def _compute_log_tails(signal_to_noise: Floats, df_denominators: Floats, rank: int) -> Floats:
    """Return (2, genes): the log tail area at the threshold, up to a constant, and 1 if F can reach it or else 0."""
    outputs = np.empty((2, len(signal_to_noise)))
    for start in range(0, len(signal_to_noise), LANE_COUNT):
        ratio, df = load_lanes((signal_to_noise, df_denominators), start)
        noise_fraction = 1.0 / (1.0 + min(max(ratio, 1e-9), _MAX_SIGNAL_TO_NOISE))
        log_ratio = rank * fast_log(noise_fraction) - 2 * math.log(_LIKELIHOOD_RATIO_CUTOFF)
        margin = fast_exp(log_ratio / (df + rank)) - noise_fraction
        # The threshold on the beta scale, df / (df + rank F).
        cutoff = min(max(margin / (1.0 - noise_fraction), 1e-12), 1 - 1e-12)
        log_tail = 0.5 * df * fast_log(cutoff) + (rank / 2 - 1) * fast_log(df * (1.0 - cutoff))
        store_lanes(outputs, (0, start), (log_tail, where(margin > 0.0, 1.0, 0.0)))
    return outputs
