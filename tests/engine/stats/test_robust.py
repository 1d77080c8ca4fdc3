import numpy as np
import pytest
from scipy.stats import median_abs_deviation

from countwise_engine.stats.robust import (
    compute_log_scale_median_inplace,
    compute_median,
    compute_median_inplace,
    compute_scaled_mad,
)


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_estimators_match_numpy_and_scipy(size):
    values = np.random.default_rng(size).lognormal(size=size)
    assert compute_median_inplace(values.copy()) == np.median(values)
    assert compute_log_scale_median_inplace(values.copy()) == pytest.approx(np.exp(np.median(np.log(values))))
    assert compute_scaled_mad(values) == pytest.approx(median_abs_deviation(values, scale="normal"), rel=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_compute_median_matches_numpy_without_overflow(axis):
    counts = np.random.default_rng(0).integers(2**30, 2**31, (6, 7), np.int32)
    assert np.array_equal(compute_median(counts, axis), np.median(counts, axis))
