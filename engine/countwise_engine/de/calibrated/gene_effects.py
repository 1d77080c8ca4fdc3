"""One-step estimates of all of a design's effects. The steps that all contrasts have in common start from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.de.calibrated.gene_kernel import FitOutputs
from countwise_engine.de.calibrated.moderation import regularize_variances
from countwise_engine.de.calibrated.residuals import summarize_residual_sums
from countwise_engine.design.nested_models import Hypothesis
from countwise_engine.stats.labels import sum_by_group


class MeasuredGaps(NamedTuple):
    """The Jensen gaps that the residuals of a fit show (see `jensen_gaps`)."""

    means: Floats  # (genes,), over the samples, in natural log expression
    coordinates: Floats  # (rank, genes), of the samples' relative deviations from the mean, in the design's basis
    sampling_variances: Floats  # (genes,), of a deviation
    biological_fractions: Floats  # (genes,); Poisson noise has the same gap in every group

    @classmethod
    def from_fit(cls, fit: FitOutputs) -> MeasuredGaps:
        """Return the gaps of a `fit` that compares the whole design with an intercept."""
        return cls(np.log1p(fit.gaps[0]), fit.gap_coordinates, *fit.gaps[1:])


@dataclass(frozen=True, kw_only=True)
class GeneEffects:
    """The effects of a subsample of genes, as coordinates in `basis`, from a fit that ignores any random intercept."""

    basis: Floats  # (samples, rank), orthonormal
    values: Floats  # (rank, genes), in natural log expression
    variances: Floats  # (genes,), of one coordinate, if the samples are independent
    correlations: Floats  # (rank, rank), the covariances of the coordinates relative to `variances`
    residuals: Floats  # (samples, genes), in natural log expression
    precisions: Floats  # (samples, genes), of the log expression, under the working dispersion
    leverages: Floats  # (samples, genes)
    gaps: MeasuredGaps
    gap_deviations: Floats  # (samples, genes), each sample's gap divided by the gene's mean gap, minus 1

    def project(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return the effects along the unit vectors `directions` (k, rank), and their variances, both (k, genes)."""
        return directions @ self.values, np.outer(np.vecdot(directions @ self.correlations, directions), self.variances)


def estimate_gene_effects(subsample: GeneFitter, hypothesis: Hypothesis) -> GeneEffects:
    """Estimate the effects that `hypothesis` tests in each gene of `subsample`, by one step from the null fit."""
    basis = hypothesis.tested_basis
    fit = subsample.marginalize().fit(hypothesis, gap_basis=basis, by_sample=True)
    residuals, precisions, leverages, steps, gap_deviations = fit.by_sample.swapaxes(0, 1)
    residual_sums, df_residual, _ = summarize_residual_sums(fit.residual_sums)
    residual_variances = regularize_variances(residual_sums[0], df_residual[0])
    correlations = np.eye(hypothesis.rank)
    if subsample.subjects is not None:
        correlations += _compute_subject_covariances(subsample, subsample.subjects, basis)
    return GeneEffects(
        basis=basis,
        values=basis.T @ steps,
        variances=(basis**2).mean(axis=1) @ (1 / precisions) * residual_variances,
        correlations=correlations,
        residuals=residuals,
        precisions=precisions,
        leverages=leverages,
        gaps=MeasuredGaps.from_fit(fit),
        gap_deviations=gap_deviations,
    )


def _compute_subject_covariances(subsample: GeneFitter, subjects: Indices, basis: Floats) -> Floats:
    """Return what the typical correlation within `subjects` adds to the covariances (rank, rank) along `basis`."""
    within, between = subsample.dispersions
    correlation = np.median(between / (between + within + 1 / subsample.mean_counts))
    subject_sums = sum_by_group(basis, subjects)
    return correlation * (subject_sums.T @ subject_sums - np.eye(basis.shape[1]))
