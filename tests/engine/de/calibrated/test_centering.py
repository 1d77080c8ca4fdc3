from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from countwise_engine.de.calibrated.centering import fit_robust_regression, select_comparisons

GROUP = np.repeat([0, 1, 2], 6)
N_GENES = 3000


def test_one_set_of_size_factors_serves_all_contrasts(make_study):
    study = make_study(group=GROUP)
    is_changed = study.rng.random((N_GENES, 3)) < [0, 0.3, 0.3]
    counts = study.simulate_counts(2 * is_changed[:, GROUP], dispersion=0.03, log_mean=6)
    contrasts = [study.build_contrast("group", levels=levels) for levels in combinations("012", 2)]
    fit = study.fit(counts, contrasts, size_factors=2 ** np.array([0, 0.4, 0.2])[GROUP], recenter=True)
    size_factors = fit.experiment.normalization.size_factors
    assert np.ptp(np.log2(size_factors)) < 0.04
    assert_allclose(fit.base_mean, (counts / size_factors).mean(axis=1))

    first_second, first_third, second_third = (result.log2_fold_change for result in fit.contrasts)
    assert_allclose((first_second + second_third - first_third)[fit.base_mean > 50], 0, atol=0.01)
    rerun = study.run_test(counts, contrasts[1], size_factors=size_factors)
    assert_allclose(rerun.log2_fold_change, first_third, atol=0.01)


def test_no_recentering_without_peak_of_unchanged_genes(make_study):
    study = make_study(group=GROUP[:12])
    counts = study.simulate_counts(
        np.outer(study.rng.gamma(3, 0.7, N_GENES) - 2, GROUP[:12]), dispersion=0.01, log_mean=6
    )
    assert study.fit(counts, recenter=True).metrics["log2_recentring"] == 0


def test_recentering_ignores_changes_that_overlap_peak_at_low_depth(make_study):
    group = GROUP[:12]
    study, size_factors = make_study(group=group), 4.0**group
    decreases = (np.arange(N_GENES) % 5 < 2) * study.rng.uniform(0.5, 2.5, N_GENES)
    counts = study.simulate_counts(np.outer(decreases, group - 1), size_factors=size_factors, log_mean=-2)
    assert study.fit(counts, size_factors=size_factors, recenter=True).metrics["log2_recentring"] < 0.2


def test_recentering_finds_peak_among_subject_effects(make_study):
    group, subject = np.tile([0, 1], 15), np.repeat(range(15), 2)
    study = make_study("subject + group", group=group, subject=subject)
    effects = np.outer(np.arange(N_GENES) % 5 < 2, group) + study.rng.normal(0, 1, (N_GENES, 15))[:, subject]
    fit = study.fit(study.simulate_counts(effects, log_mean=6), size_factors=2 ** (0.3 * group), recenter=True)
    assert np.ptp(np.log2(fit.experiment.normalization.size_factors)) < 0.05


@pytest.mark.parametrize(("formula", "expected_count"), [("group", 3), ("batch + group", 4), ("batch * group", 15)])
def test_select_comparisons_gives_pairs_of_levels(make_study, formula, expected_count):
    matrix = make_study(formula, group=GROUP, batch=np.tile([0, 1], 9)).model.design.matrix
    assert len(select_comparisons(np.linalg.qr(matrix).Q[:, 1:])) == expected_count


@pytest.mark.parametrize("loading_count", [1, 3])
def test_fit_robust_regression_converges_to_kernel_weighted_least_squares(loading_count):
    rng = np.random.default_rng(0)
    loadings, variances = rng.normal(1, 1, (loading_count, 501)), rng.uniform(0.005, 0.02, (2, 501))
    true_slopes, changes = rng.normal(0, 1, (2, loading_count)), 2 * (rng.random((2, 501)) < 0.2)
    values = rng.normal(true_slopes @ loadings + changes, np.sqrt(variances))
    slopes = fit_robust_regression(values, variances, loadings)
    assert_allclose(slopes, true_slopes, atol=0.03)
    for row_values, row_variances, row_slopes in zip(values, variances, slopes, strict=True):
        precisions = 1 / (row_variances + np.median(row_values**2) / 2**11)
        scales = np.sqrt(np.exp(-((row_values - row_slopes @ loadings) ** 2) * precisions / 2) * precisions)
        expected = np.linalg.lstsq((loadings * scales).T, row_values * scales)[0]
        assert_allclose(row_slopes, expected, atol=2e-3)
