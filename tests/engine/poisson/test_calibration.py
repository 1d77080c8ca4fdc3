import numpy as np
from scipy.special import softmax

from countwise_engine.poisson.calibration import fit_inverse_temperature


def test_inverse_temperature_matches_naive_grid_search():
    rng = np.random.default_rng(0)
    labels, weights = np.arange(30) % 3, rng.uniform(0.5, 1.5, 30)
    scores = rng.normal(size=(4, 3, 30)) + np.array([0, 1, 3, 50])[:, None, None] * np.eye(3)[:, labels]
    scores -= scores.max(axis=1, keepdims=True)
    grid = 2 ** np.arange(-5, 9, 1 / 3)
    for setting_scores, *actual in zip(scores, *fit_inverse_temperature(scores, labels, weights), strict=True):
        candidates = grid / -np.sort(setting_scores, axis=0)[-2].mean()
        probabilities = softmax(candidates[:, None, None] * setting_scores, axis=1)[:, labels, np.arange(30)]
        losses = np.log1p(grid) / 2 - np.log(probabilities * 31 / 32 + 1 / 96) @ weights
        np.testing.assert_allclose(actual, [candidates[losses.argmin()], losses.min()], rtol=1e-9)
