"""Estimate the scale of one experiment's null distribution from its genes (Efron 2007).

Genes are correlated, so a chance difference between the groups inflates or deflates the statistics of all null genes
together. Many small real changes also inflate them, so an inflation is accepted only as far as chance can explain it.
"""

import math

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.gene_effects import GeneEffects
from countwise_engine.de.calibrated.statistics import ModeratedStatistics
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log
from countwise_engine.runtime.simd.tile import load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, where
from countwise_engine.stats.robust import compute_median

_MIN_GENES, _MAX_GENES = 200, 2000
_MIN_BIOLOGICAL_FRACTION = 0.5  # Poisson noise is independent among genes, so low-count genes carry little information
_PRIOR_GENE_COUNT = 100  # pseudo-observations that shrink the scale towards 1
_ITERATION_COUNT = 8
_CHANGED_GENE_WEIGHT = 0.01  # for one coefficient, the weight at |z| = 3
_BIAS_PER_CHANGED_GENE, _MAX_BIAS = 2.0, 0.07  # in the log scale; the first is per unit fraction of the genes
_MIN_LOG_SCALE = -0.7
# Real changes that follow the residual patterns can't be told from chance, so this bounds the loss of power. Repeated
# measures remove much of the independent noise, which leaves the genes more correlated.
_MAX_LOG_SCALE, _MAX_REPEATED_MEASURES_LOG_SCALE = 0.45, 0.8
# Chance explains a log scale of up to 1 / √df plus the overlap, and never more than this.
_MAX_CHANCE_LOG_SCALE = 1.0
_TAPER_WIDTH = 0.5  # this far beyond what chance explains, the log scale is attributed to real changes alone
_FULL_CORRECTION_CORRELATION = 0.1  # independent genes follow the theoretical null, so below this the scale tends to 1
_UNINFORMATIVE_DF = 2
_MAX_Z_SCORE = 2.5  # so that changed genes don't dominate the overlap
_MAX_PATTERN_SAMPLES = 128  # bounds the cost of the decomposition


class EmpiricalNull:
    """The patterns across genes that an experiment's residuals show, and the null scale of each of its contrasts."""

    def __init__(self, effects: GeneEffects, *, has_random_intercept: bool) -> None:
        """Decompose the residuals of the more highly expressed half of the genes in `effects`."""
        self._max_log_scale = _MAX_REPEATED_MEASURES_LOG_SCALE if has_random_intercept else _MAX_LOG_SCALE
        genes, n_samples = slice(len(effects.variances) // 2, None), len(effects.basis)
        samples = np.linspace(0, n_samples - 1, min(n_samples, _MAX_PATTERN_SAMPLES)).round().astype(np.int64)
        residuals = (effects.residuals[:, genes] * np.sqrt(effects.precisions[:, genes]))[samples]
        residuals /= np.sqrt((residuals**2).sum(axis=0) + 1e-9)
        # Otherwise, unequal sample variances would look like patterns. A sample that is fitted exactly stays at 0.
        sample_squares = (residuals**2).sum(axis=1, keepdims=True)
        residuals /= np.sqrt(np.maximum(sample_squares, 0.01 * sample_squares.mean()) + 1e-9)
        eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
        is_pattern = eigenvalues > 0.01 * eigenvalues[-1] + 1e-9
        self._patterns = (eigenvectors[:, is_pattern] / np.sqrt(eigenvalues[is_pattern])).T @ residuals
        self._z_scores = effects.values[:, genes] / np.sqrt(effects.variances[genes])
        self._effects = effects
        self._correlation = _estimate_gene_correlation(eigenvalues[is_pattern], residuals.shape[1])

    def estimate_variance_scales(self, statistics: ModeratedStatistics, tested_basis: Floats) -> Floats | float:
        """Return the multipliers (genes,) of the variances of `statistics`, or 1 if there are too few genes.

        `tested_basis` (samples, rank) spans the tested effects.
        """
        genes = np.flatnonzero(statistics.biological_fraction > _MIN_BIOLOGICAL_FRACTION)
        if len(genes) < _MIN_GENES:
            return 1.0
        genes = genes[np.linspace(0, len(genes) - 1, min(len(genes), _MAX_GENES)).round().astype(np.int64)]
        log_scale = _fit_null_log_scale(
            statistics.f_statistic[genes],
            tested_basis.shape[1],
            statistics.df_total[genes],
            statistics.biological_fraction[genes],
        )
        log_scale *= len(genes) / (len(genes) + _PRIOR_GENE_COUNT)
        df_residual = max(compute_median(statistics.df_residual[genes]), 1)
        chance_limit = min(1 / np.sqrt(df_residual) + self._compute_overlap(tested_basis), _MAX_CHANCE_LOG_SCALE)
        chance_weight = np.clip(1 - (log_scale - chance_limit) / _TAPER_WIDTH, 0, 1)
        log_scale = chance_weight * min(log_scale, chance_limit, self._max_log_scale)
        # Few residual patterns can't show that genes are independent, so an inflation then needs no evidence from them.
        min_weight = (_UNINFORMATIVE_DF / df_residual) ** 2 if log_scale > 0 else 0
        log_scale *= min(self._correlation / _FULL_CORRECTION_CORRELATION + min_weight, 1)
        return 1 + np.expm1(log_scale) * statistics.biological_fraction

    def _compute_overlap(self, tested_basis: Floats) -> float:
        """Return the mean square of the z-scores along `tested_basis` that the residual patterns explain."""
        directions = self._effects.basis.T @ tested_basis
        null_variance = np.trace(directions.T @ self._effects.correlations @ directions) / directions.shape[1]
        z_scores = np.clip(directions.T @ self._z_scores / np.sqrt(null_variance), -_MAX_Z_SCORE, _MAX_Z_SCORE)
        explained_sum = ((z_scores @ self._patterns.T) ** 2).sum(axis=1).mean()
        return max(float(explained_sum - len(self._patterns)) / z_scores.shape[1], 0.0)


def _estimate_gene_correlation(eigenvalues: Floats, n_genes: int) -> float:
    """Return a lower bound on the root mean square correlation of `n_genes` genes, from their nonzero `eigenvalues`."""
    df = len(eigenvalues)
    if df < 2:
        return 0.0
    # Independent genes give the eigenvalues a squared coefficient of variation of about df / n_genes.
    excess = eigenvalues.var() / eigenvalues.mean() ** 2 - 2 * (df + 1) / n_genes
    return float(np.sqrt(max(excess, 0) / (df - 1)))


def _fit_null_log_scale(f_statistics: Floats, rank: int, df: Floats, biological_fractions: Floats) -> float:
    """Return the log scale of the biological variance that fits F(`rank`, `df`) to the center of `f_statistics`.

    Genes are weighted by a power of the null density (Windham 1995), so clearly changed genes count little. All arrays
    have shape (genes,).
    """
    log_scale, power = 0.0, 1 / math.sqrt(rank)
    for _ in range(_ITERATION_COUNT):
        terms = _evaluate_scale((f_statistics, df, biological_fractions), rank, power, math.exp(log_scale))
        score, information, changed_count = terms.sum(axis=1).tolist()
        log_scale = max(log_scale + min((1 + power) * score / information, 1.0), _MIN_LOG_SCALE)
    # Where some genes clearly changed, others changed too little to leave the center, and inflate the estimate.
    return log_scale - power * min(_BIAS_PER_CHANGED_GENE * changed_count / len(df), _MAX_BIAS)


@kernel
def _evaluate_scale(genes: tuple[Floats, ...], rank: int, power: float, biological_scale: float) -> Floats:
    """Return (3, genes): the weighted score and information of the log scale, and 1 for a clearly changed gene."""
    outputs = np.empty((3, len(genes[0])))
    for start in range(0, len(genes[0]), LANE_COUNT):
        f_statistic, df, biological_fraction = load_lanes(genes, start)
        scale = 1.0 + (biological_scale - 1) * biological_fraction
        gradient = biological_scale * biological_fraction / scale
        # Under the weights, this follows a beta distribution with the parameters rank / 2 and (1 + power) df / 2.
        explained_fraction = rank * f_statistic / (rank * f_statistic + df * scale)
        weight = fast_exp(max(0.5 * power * df * fast_log(max(1.0 - explained_fraction, 1e-12)), -50.0))
        score = weight * gradient * (explained_fraction * (rank + (1 + power) * df) / rank - 1.0)
        is_changed = where(weight < _CHANGED_GENE_WEIGHT, 1.0, 0.0)
        store_lanes(outputs, (0, start), (score, weight * gradient * gradient, is_changed))
    return outputs
