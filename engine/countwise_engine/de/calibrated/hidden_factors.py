"""Estimate unrecorded sources of variation and add them as covariates (Wang, Zhao, Hastie & Owen 2017)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.centering import fit_robust_regression, select_comparisons
from countwise_engine.de.calibrated.gene_effects import GeneEffects
from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.design.nested_models import Hypothesis, LinearModel
from countwise_engine.errors import InvalidInputError

_MIN_GENES_PER_FACTOR = 20
_MAX_AUTO_FACTORS = 20
# "auto" minimizes the detectable effect size at this tail probability and prior df. Each factor reduces the residual
# variance but costs a degree of freedom.
_REFERENCE_TAIL_PROBABILITY, _REFERENCE_DF_PRIOR = 0.001, 4
_PENALTY_PER_FACTOR = 1.01  # a factor must remove at least 1% of the variance to justify changing the model


@dataclass(frozen=True, kw_only=True)
class HiddenFactors:
    """Estimated factors, and the correction for having fitted them to the residuals."""

    values: Floats  # (factors, samples), orthogonal to the design until `complete_hidden_factors`
    variance_inflation: float  # the ratio of held-out to in-sample residual variance, at least 1

    def add_to(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return `hypothesis` with the factors as covariates in both of its models."""
        return Hypothesis(
            null=hypothesis.null.prepend_columns(self.values), full=hypothesis.full.prepend_columns(self.values)
        )


def estimate_hidden_factors(
    subsample: GeneFitter, model: LinearModel, n_factors: int | Literal["auto"]
) -> HiddenFactors:
    """Return the first `n_factors` principal components of the standardized residuals of `subsample` under `model`.

    Raise `InvalidInputError` if there are too few genes or residual degrees of freedom for `n_factors`, or if
    `subsample` has a random intercept, with which "auto" selects no factors.
    """
    n_samples, n_genes = len(model.blocks), len(subsample.rows)
    df_residual = n_samples - model.rank
    no_factors = HiddenFactors(values=np.empty((0, n_samples)), variance_inflation=1.0)
    if n_factors == 0 or (n_factors == "auto" and subsample.subjects is not None):
        return no_factors
    if subsample.subjects is not None:
        # The principal components would fit the subjects, whose variance the random intercept must estimate.
        raise InvalidInputError(
            "too_many_hidden_factors",
            f"`hidden_factors` is {n_factors}, but must be 0 in a design with a random intercept. Put known batches in "
            "`design`.",
            fields=["hidden_factors"],
        )

    by_sample = subsample.fit(Hypothesis(null=model, full=model), by_sample=True).by_sample
    residuals = by_sample[:, 0] * np.sqrt(by_sample[:, 1])
    residuals = model.compute_residuals(residuals / np.sqrt((residuals**2).sum(axis=0) + 1e-6))
    eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
    rank = int(np.count_nonzero(eigenvalues > 1e-6))
    max_factors = max(min(rank - 2, n_genes // _MIN_GENES_PER_FACTOR), 0)
    if n_factors != "auto" and n_factors > max_factors:
        raise InvalidInputError(
            "too_many_hidden_factors",
            f"`hidden_factors` is {n_factors}, but can be at most {max_factors} for this data. Each factor requires "
            f"{_MIN_GENES_PER_FACTOR} expressed genes and one of the design's {df_residual} residual degrees of "
            "freedom, of which 2 must remain. Set a lower value, or 'auto'.",
            fields=["hidden_factors"],
        )
    if max_factors == 0:
        return no_factors
    held_out_variances, variance_inflations = _estimate_held_out_variances(eigenvalues[-rank:], max_factors)
    if n_factors == "auto":
        factor_counts = np.arange(min(max_factors, _MAX_AUTO_FACTORS) + 1)
        critical_values = stdtrit(df_residual - factor_counts + _REFERENCE_DF_PRIOR, _REFERENCE_TAIL_PROBABILITY)
        penalties = critical_values**2 * _PENALTY_PER_FACTOR**factor_counts
        n_factors = int((held_out_variances[factor_counts] * penalties).argmin())
    return HiddenFactors(
        values=eigenvectors.T[::-1][:n_factors], variance_inflation=max(float(variance_inflations[n_factors]), 1.0)
    )


def complete_hidden_factors(factors: Floats, effects: GeneEffects) -> Floats:
    """Return `factors` (factors, samples) plus their components within the design.

    Residuals carry no information on those components. They are estimated by a robust regression of the genes'
    `effects` on their loadings, which the null genes dominate.
    """
    comparisons = select_comparisons(effects.basis)
    loadings = np.vstack([factors @ effects.residuals, np.ones(len(effects.variances))])
    slopes = fit_robust_regression(*effects.project(comparisons), loadings)[:, :-1]
    return factors + (effects.basis @ np.linalg.lstsq(comparisons, slopes)[0]).T


def _estimate_held_out_variances(eigenvalues: Floats, max_factors: int) -> tuple[Floats, Floats]:
    """Hold out an average direction of the residual space, as a tested effect is, and adjust it for the other factors.

    Return, for 0 to `max_factors` factors, the residual variance of the held-out direction, and its ratio to the
    variance that the training directions predict.
    """
    rotation = np.linalg.qr(np.ones((len(eigenvalues), 1)), mode="complete").Q
    gram_matrix = rotation.T * eigenvalues @ rotation
    ascending_eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix[1:, 1:])
    training_eigenvalues = ascending_eigenvalues[::-1]
    slopes = (gram_matrix[0, 1:] @ eigenvectors / ascending_eigenvalues)[::-1]

    def accumulate(values: Floats) -> Floats:
        return np.append(0.0, np.cumsum(values[:max_factors]))

    held_out_variances = gram_matrix[0, 0] - accumulate(slopes**2 * training_eigenvalues)
    residual_sums = training_eigenvalues.sum() - accumulate(training_eigenvalues)
    df_residual = len(training_eigenvalues) - np.arange(max_factors + 1)
    predicted_variances = (1 + accumulate(slopes**2)) * residual_sums / df_residual
    return held_out_variances, held_out_variances / predicted_variances
