"""The steps of the `calibrated` method that depend on the design but not on the contrasts, and so run once per job."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.centering import estimate_size_factor_shifts
from countwise_engine.de.calibrated.empirical_null import EmpiricalNull
from countwise_engine.de.calibrated.gene_effects import estimate_gene_effects
from countwise_engine.de.calibrated.hidden_factors import (
    HiddenFactors,
    complete_hidden_factors,
    estimate_hidden_factors,
)
from countwise_engine.de.calibrated.jensen_gaps import GapPrior, fit_gap_prior
from countwise_engine.de.calibrated.preparation import PreparedExperiment, prepare_experiment
from countwise_engine.de.calibrated.sample_weights import estimate_sample_variances
from countwise_engine.de.calibrated.statistics import ModeratedStatistics, compute_test_statistics
from countwise_engine.de.experiment import Experiment
from countwise_engine.design.nested_models import Hypothesis, build_group_model


@dataclass(frozen=True, kw_only=True)
class SharedFit:
    """Everything that the tests of a design's contrasts have in common."""

    prepared: PreparedExperiment  # with the final normalization, sample variances and offsets
    log2_recentering: float  # the largest change in the ratio of two size factors
    hidden_factors: HiddenFactors
    empirical_null: EmpiricalNull
    gap_prior: GapPrior | None
    gap_noise: Floats | float  # (genes,), see `GapPrior.estimate_gaps`

    def compute_statistics(
        self, hypothesis: Hypothesis, *, ridge: float, null_coefficients: Floats | None = None
    ) -> ModeratedStatistics:
        """Call `compute_test_statistics`, allowing for the noise of the hidden factors and of the gaps."""
        variance_inflation: Floats | float = self.hidden_factors.variance_inflation
        if self.gap_prior is not None:
            variance_inflation *= 1 + self.gap_prior.compute_noise_fraction(hypothesis.tested_basis) * self.gap_noise
        return compute_test_statistics(
            self.prepared,
            hypothesis,
            variance_inflation=variance_inflation,
            ridge=ridge,
            null_coefficients=null_coefficients,
        )


def fit_shared_steps(experiment: Experiment, *, hidden_factors: int | Literal["auto"], recenter: bool) -> SharedFit:
    """Estimate the dispersions, size factor shifts, Jensen gaps, hidden factors and sample variances of `experiment`.

    The options are those of `fit_calibrated`.
    """
    prepared = prepare_experiment(experiment)
    subsample, n_samples = prepared.genes.subsample(), experiment.counts.shape[1]
    intercept = build_group_model(np.zeros(n_samples, np.int64))
    all_effects = Hypothesis(null=intercept, full=prepared.model)
    effects = estimate_gene_effects(subsample, all_effects)
    gap_prior = fit_gap_prior(effects)

    genes, shifts = prepared.genes, np.zeros(n_samples)
    if recenter:
        gaps = 0.0 if gap_prior is None else gap_prior.shrink_gaps(effects.gaps)[0]
        shifts = estimate_size_factor_shifts(replace(effects, values=effects.values + gaps))
    if shifts.any():
        # The design absorbs the shifts, so the dispersions remain valid. The other steps are repeated, so that a job
        # that is given the reported size factors has the same results.
        genes = replace(genes, experiment=_shift_size_factors(experiment, shifts))
        subsample = genes.subsample()
        effects = estimate_gene_effects(subsample, all_effects)
        gap_prior = fit_gap_prior(effects)

    factors = estimate_hidden_factors(subsample, prepared.model, hidden_factors)
    if len(factors.values):
        factors = replace(factors, values=complete_hidden_factors(factors.values, effects))
        effects = estimate_gene_effects(subsample, factors.add_to(all_effects))
    gap_noise: Floats | float = 0.0
    if gap_prior is not None:
        gaps, gap_noise = gap_prior.estimate_gaps(genes, all_effects)
        genes = genes.add_offsets(gap_prior.basis, -gaps)
    return SharedFit(
        prepared=replace(prepared, genes=replace(genes, sample_variances=estimate_sample_variances(effects))),
        log2_recentering=float(np.ptp(shifts) / np.log(2)),
        hidden_factors=factors,
        empirical_null=EmpiricalNull(effects, has_random_intercept=genes.subjects is not None),
        gap_prior=gap_prior,
        gap_noise=gap_noise,
    )


def _shift_size_factors(experiment: Experiment, log_shifts: Floats) -> Experiment:
    normalization, multipliers = experiment.normalization, np.exp(log_shifts)
    normalization = replace(normalization, size_factors=normalization.size_factors * multipliers)
    if normalization.gene_factors is not None:
        normalization = replace(normalization, gene_factors=normalization.gene_factors * multipliers.astype(np.float32))
    return replace(experiment, normalization=normalization)
