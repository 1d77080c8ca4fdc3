"""Correct fold changes for unequal variances, so that they compare arithmetic means.

The mean of the logarithms is below the logarithm of the mean by the Jensen gap, about half the variance. Equal gaps
cancel in a fold change, and unequal gaps bias it. One gene's gaps are noisy, so their differences are shrunk across
genes, and are ignored without clear evidence.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.gene_effects import GeneEffects, MeasuredGaps
from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.design.nested_models import Hypothesis

_MIN_GENES = 100
_MIN_DF_RESIDUAL = 8  # with fewer, the bias is a small fraction of a standard error, and can't be estimated
_COMMON_GAP_CONFIDENCE = 0.999
_MAX_NULL_SPREAD = 1.3  # the ratio of observed to sampling variance that equal variances can give in real samples


@dataclass(frozen=True, kw_only=True)
class GapPrior:
    """How the gaps differ along a design, relative to each gene's mean gap. Vectors are coordinates in `basis`."""

    basis: Floats  # (samples, rank)
    common_deviation: Floats  # (rank,), of all genes
    shrinkage: Floats  # (rank, rank), applied to a gene's difference from the common deviation

    def shrink_gaps(self, gaps: MeasuredGaps) -> tuple[Floats, Floats]:
        """Return the posterior gaps (rank, genes), in natural log expression, and their noise (genes,).

        The noise is the variance of a sample's gap relative to that of its log expression.
        """
        expected = np.outer(self.common_deviation, gaps.biological_fractions)
        differences = np.dot(self.shrinkage, gaps.coordinates - expected)
        # The variance of the log expression is twice the mean gap, divided by the biological fraction.
        relative_noise = gaps.means * gaps.sampling_variances * gaps.biological_fractions / 2
        return gaps.means * (expected + gaps.biological_fractions * differences), relative_noise

    def estimate_gaps(self, genes: GeneFitter, hypothesis: Hypothesis) -> tuple[Floats, Floats]:
        """Call `shrink_gaps` on those of `genes`. `hypothesis` compares the design with an intercept."""
        return self.shrink_gaps(MeasuredGaps.from_fit(genes.marginalize().fit(hypothesis, gap_basis=self.basis)))

    def compute_noise_fraction(self, tested_basis: Floats) -> float:
        """Return the fraction of a gap's noise that enters the effects along `tested_basis` (samples, tested rank)."""
        directions = self.basis.T @ tested_basis
        covariance = self.shrinkage + np.outer(self.common_deviation, self.common_deviation) / len(self.basis)
        return float(np.trace(directions.T @ covariance @ directions)) / directions.shape[1]


def fit_gap_prior(effects: GeneEffects) -> GapPrior | None:
    """Fit the prior to the `effects` of a whole design, or return None if the gaps don't clearly differ along it."""
    (n_samples, rank), n_genes, gaps = effects.basis.shape, len(effects.variances), effects.gaps
    df_residual = n_samples - rank - 1
    if df_residual < _MIN_DF_RESIDUAL or n_genes < _MIN_GENES:
        return None
    fractions = gaps.biological_fractions
    # Squared residuals are correlated within a subject, and within a small group.
    null_inflation = max(np.linalg.eigvalsh(effects.correlations)[-1], 1) * n_samples / df_residual

    # Genes share the noise of a sample, so the evidence for a common deviation is counted in samples.
    sample_deviations = effects.gap_deviations @ fractions / (fractions @ fractions)
    common_deviation = effects.basis.T @ sample_deviations
    residual_variance = ((sample_deviations - effects.basis @ common_deviation) ** 2).sum() / df_residual
    critical_square = rank * null_inflation * residual_variance * fdtri(rank, df_residual, _COMMON_GAP_CONFIDENCE)
    common_weight = _compute_evidence_weights(np.array(common_deviation @ common_deviation), critical_square)

    differences = gaps.coordinates - np.outer(common_deviation, fractions)
    scores = differences * fractions / np.sqrt(gaps.sampling_variances * null_inflation * (fractions @ fractions))
    spreads, directions = np.linalg.eigh(scores @ scores.T)
    # The largest eigenvalue of pure noise is at the edge of the Marchenko-Pastur distribution.
    weights = _compute_evidence_weights(spreads, _MAX_NULL_SPREAD * (1 + np.sqrt(rank / n_genes)) ** 2)
    if common_weight == 0 and not weights.any():
        return None
    return GapPrior(
        basis=effects.basis,
        common_deviation=common_weight * common_deviation,
        shrinkage=directions * weights @ directions.T,
    )


def _compute_evidence_weights(statistics: Floats, critical_value: float) -> Floats:
    """Return weights that are 0 up to `critical_value`, and approach 1 quickly above it."""
    return 1 - ((critical_value + 1e-12) / np.maximum(statistics, critical_value + 1e-12)) ** 2
