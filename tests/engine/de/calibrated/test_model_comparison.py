import numpy as np
import pytest
from numpy.testing import assert_allclose

from countwise_engine.de.calibrated import model_comparison


@pytest.mark.parametrize("lfc_threshold", [0, 0.5])
def test_shared_fit_of_other_groups_matches_fit_of_all_samples(make_study, monkeypatch, lfc_threshold):
    group = np.repeat(range(5), [3, 2, 4, 1, 4])
    study = make_study(group=group)
    factors = study.rng.lognormal(0, 0.4, (600, 14)).astype(np.float32)
    log2_effects = study.rng.normal(0, 1, (600, 5))[:, group] + study.rng.normal(0, np.linspace(0, 1, 14), (600, 14))
    counts = study.simulate_counts(log2_effects, size_factors=factors, log_mean=2)
    actual = study.run_test(counts, gene_factors=factors, lfc_threshold=lfc_threshold)
    monkeypatch.setattr(model_comparison, "_MAX_COMPARED_FRACTION", 0)
    expected = study.run_test(counts, gene_factors=factors, lfc_threshold=lfc_threshold)
    assert not np.array_equal(actual.pvalue, expected.pvalue, equal_nan=True)
    assert_allclose(actual.pvalue, expected.pvalue, rtol=5e-3)
    assert_allclose(actual.log2_fold_change, expected.log2_fold_change, atol=2e-3)
    assert_allclose(actual.standard_error, expected.standard_error, rtol=0.02)
