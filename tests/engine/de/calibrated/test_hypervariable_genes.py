import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from countwise_engine.de.calibrated.hypervariable_genes import (
    HypervariableComponent,
    compute_max_prior_probability,
    compute_tail_df,
)
from countwise_engine.de.calibrated.moderation import compute_posteriors


def test_posterior_odds_match_f_densities():
    variances, df_residual, df_prior = np.geomspace(0.1, 5, 30), np.full(30, 6.0), np.full(30, 50.0)
    prior_roots = np.full(30, stats.invgamma(25, scale=25).expect(lambda variance: variance**0.25))
    inputs = variances, df_residual, np.zeros(30), prior_roots, df_prior, df_prior
    actual = compute_posteriors(inputs, compute_max_prior_probability(df_prior))[2]
    likelihood_ratios = stats.f.pdf(variances, 6, 3, scale=3) / stats.f.pdf(variances, 6, 50)
    prior_probability = 0.05 * (1 - 5 / 50) ** 2
    assert_allclose(actual / (1 - actual), likelihood_ratios * prior_probability / (1 - prior_probability), rtol=0.01)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("probability", [1e-12, 0.01, 0.5])
def test_tail_df_reproduces_mixture_tail(rank, probability):
    statistics, ones = np.geomspace(4, 400, 30), np.ones(30)
    component = HypervariableComponent(probability * ones, 2 * ones)
    scaled_statistics = statistics * (1 - probability + probability / 2)
    df = compute_tail_df(component, scaled_statistics, rank, 100 * ones, 6 * ones)
    expected = (1 - probability) * stats.f.sf(statistics, rank, 100) + probability * stats.f.sf(statistics / 2, rank, 9)
    assert_allclose(stats.f.logsf(scaled_statistics, rank, df), np.log(expected), rtol=0.08)
