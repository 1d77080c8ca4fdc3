"""Estimate how noisy each sample is, relative to the others."""

import numpy as np
from scipy.special import chdtri

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.gene_effects import GeneEffects
from countwise_engine.stats.robust import compute_median

_PRIOR_GENE_COUNT = 50  # pseudo-observations that shrink the sample variances towards equality
_MAX_NULL_STATISTIC = 25.0  # a squared t statistic that null genes rarely exceed
_MAX_NULL_INFLATION = 2.0  # of the median statistic, when correlated samples are split into groups by chance


def estimate_sample_variances(effects: GeneEffects) -> Floats:
    """Return relative variances (samples,), with geometric mean 1, from the residuals plus the chance `effects`.

    The residuals alone would upweight the samples that agree with their group by chance, which with correlated genes
    causes false discoveries. Real effects aren't noise, however, so each principal direction of the effects is scaled
    down by how far it exceeds the size that chance could explain.
    """
    z_scores = effects.values / np.sqrt(effects.variances)
    bounded_scores = z_scores / np.sqrt(1 + (z_scores**2).mean(axis=0))
    directions = np.linalg.eigh(bounded_scores @ bounded_scores.T).eigenvectors
    null_variances = (directions * (effects.correlations @ directions)).sum(axis=0)
    statistics = (directions.T @ z_scores) ** 2 / null_variances[:, None]
    inflations = np.maximum(compute_median(statistics, axis=1) / chdtri(1, 0.5), 1)
    retained_fractions = np.minimum(_MAX_NULL_INFLATION / inflations, 1) ** 2
    is_null = retained_fractions @ statistics < _MAX_NULL_STATISTIC * len(directions)

    sample_scores = effects.basis @ directions
    retained_effects = sample_scores * np.sqrt(retained_fractions) @ (directions.T @ effects.values)
    squares = (effects.residuals + retained_effects) ** 2 * effects.precisions
    retained_df = sample_scores**2 @ np.minimum(retained_fractions * inflations, 1)
    df = 1 - effects.leverages + retained_df[:, None]
    # One pass only: iterating would keep upweighting the most similar samples, which gains little power and adds false
    # discoveries.
    observed = squares @ (is_null * df.sum(axis=0) / (squares.sum(axis=0) + 1e-9))
    variances = (observed + _PRIOR_GENE_COUNT) / (df @ is_null + _PRIOR_GENE_COUNT)
    return variances / np.exp(np.log(variances).mean())
