import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from countwise_engine.design.nested_models import Hypothesis, LinearModel
from countwise_engine.errors import InvalidInputError

N_GENES = 4000
SUBJECT, VISIT = np.repeat(range(8), 3), np.tile(range(3), 8)
GROUP = SUBJECT // 4
IS_OBSERVED = ~np.isin(np.arange(24), [1, 3, 5, 11, 14, 15, 16])


def draw_large_counts(n_samples):
    """Return counts (samples, 16) so large that the model is linear, and their response for a variance of 1."""
    counts = np.random.default_rng(0).lognormal(17, 1, (n_samples, 16)).round()
    return counts, np.log1p((np.e - 1) * counts)


def simulate_visits(study, subjects, log2_effects=0.0):
    """Draw counts whose correlation within `subjects` ranges from 0 to about 0.9 among genes."""
    subject_effects = study.rng.normal(0, study.rng.uniform(0, 1, (N_GENES, 1)), (N_GENES, 8))
    return study.simulate_counts(subject_effects[:, subjects] + log2_effects, dispersion=0.04, log_mean=4)


def test_fit_matches_generalized_least_squares(make_gene_fitter):
    subjects, matrix = SUBJECT[IS_OBSERVED], np.array([np.ones(24), VISIT, GROUP]).T[IS_OBSERVED]
    counts, response = draw_large_counts(len(subjects))
    genes = make_gene_fitter(counts, np.expm1([1, 0.7]), subjects=subjects)
    null, full = (LinearModel(np.zeros_like(subjects), matrix.T[1:stop]) for stop in (2, 3))
    _, coefficients, _, information, _ = genes.fit(Hypothesis(null=null, full=full), ridge=0.0).comparison
    weighted = matrix.T @ np.linalg.inv(np.eye(len(subjects)) + 0.7 * (subjects == subjects[:, None]))
    covariance = np.linalg.inv(weighted @ matrix)
    assert_allclose(coefficients, (covariance @ weighted @ response)[-1], atol=1e-6)
    assert_allclose(information, 1 / covariance[-1, -1], rtol=1e-6)


@pytest.mark.parametrize("subject_dispersion", [0.001, 2.0])
def test_strata_match_split_plot_anova(make_gene_fitter, subject_dispersion):
    counts, response = draw_large_counts(24)
    genes = make_gene_fitter(counts, [np.e - 1, subject_dispersion], subjects=SUBJECT)
    within, between = genes.sum_residuals(LinearModel(GROUP, np.empty((0, 24))))
    subject_means = response.reshape(8, 3, -1).mean(axis=1)
    deviations = subject_means - subject_means.reshape(2, 4, -1).mean(axis=1).repeat(4, axis=0)
    assert_allclose(within[0], ((response - subject_means[SUBJECT]) ** 2).sum(axis=0), rtol=1e-5)
    assert_allclose(between[0], (deviations**2).sum(axis=0) / (np.log1p(subject_dispersion) + 1 / 3), rtol=1e-5)
    assert_allclose([within[1], between[1]], np.outer([16, 6], np.ones(16)), rtol=1e-5)


@pytest.mark.parametrize("samples", [slice(None), IS_OBSERVED], ids=["balanced", "missing_visits"])
def test_error_rate_of_every_form_of_contrast(make_study, samples):
    sheet = {"group": GROUP[samples], "dose": 1.0 * VISIT[samples], "subject": SUBJECT[samples]}
    study = make_study("group * dose + (1|subject)", **sheet)
    additive = make_study("group + dose + (1|subject)", **sheet)
    counts = simulate_visits(study, SUBJECT[samples])
    results = [
        *study.fit(counts, [study.build_contrast("dose", "group"), study.build_reduced_contrast("dose")]).contrasts,
        *additive.fit(counts, [additive.build_contrast("group"), additive.build_contrast("dose")]).contrasts,
        additive.run_test(simulate_visits(study, SUBJECT[samples], 2 * GROUP[samples]), lfc_threshold=2),
    ]
    for result in results:
        assert 0.03 < np.mean(result.pvalue < 0.05) < 0.07
        assert np.mean(result.pvalue < 0.005) < 0.009
    assert np.mean(make_study("group + dose", **sheet).run_test(counts).pvalue < 0.05) > 0.1


def test_single_gene_approximates_t_test_of_subject_means(make_study):
    study = make_study("group + (1|subject)", group=GROUP, subject=SUBJECT)
    log_counts = 10 + study.rng.normal(0, 0.3, 8)[SUBJECT] + study.rng.normal(0, 0.1, 24) + GROUP
    expected = stats.ttest_ind(*log_counts.reshape(2, 4, 3).mean(axis=2)[::-1])
    result = study.run_test([np.exp(log_counts)])
    assert result.statistic[0] == pytest.approx(expected.statistic, rel=0.05)
    assert result.df[0] == pytest.approx(6, abs=0.1)


def test_lanes_give_results_of_their_sums(make_study):
    libraries = make_study(group=GROUP[::3])
    sums = libraries.simulate_counts(np.outer(np.resize([2, -2] + [0] * 8, N_GENES), GROUP[::3]), log_mean=4)
    lanes = libraries.rng.multinomial(sums, [1 / 3] * 3).reshape(N_GENES, 24)
    fit = make_study("group + (1|subject)", group=GROUP, subject=SUBJECT).fit(lanes)
    actual, expected = fit.contrasts[0].padj < 0.05, libraries.run_test(sums).padj < 0.05
    assert (actual & expected).sum() > 0.9 * (actual | expected).sum()
    assert fit.metrics["subject_correlation"] > 0.95


def test_no_df_within_subjects_gives_fixed_effects_results(make_study):
    sheet = {"group": [0, 0, 0, 1, 1, 1], "visit": [0, 1, 0, 0, 0, 0], "subject": [0, 0, 1, 2, 3, 4]}
    mixed, fixed = make_study("visit + group + (1|subject)", **sheet), make_study("visit + group", **sheet)
    counts = mixed.simulate_counts(np.zeros((300, 6)))
    assert_allclose(mixed.run_test(counts).pvalue, fixed.run_test(counts).pvalue)


def test_hidden_factors_are_unavailable(make_study):
    study = make_study("group + (1|subject)", group=GROUP, subject=SUBJECT)
    counts = simulate_visits(study, SUBJECT)[:300]
    assert "No hidden factors" in study.fit(counts, hidden_factors="auto").notes[0]
    with pytest.raises(InvalidInputError, match="must be 0 in a design with a random intercept"):
        study.fit(counts, hidden_factors=1)
