"""Compare the outputs of `GeneFitter.fit` with dense linear algebra, one gene at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import root
from scipy.special import expit

from countwise_engine.design.nested_models import Hypothesis, LinearModel

N_SAMPLES, N_GENES, DISPERSION = 12, 41, 0.2
FULL = LinearModel(
    np.arange(N_SAMPLES) % 3, np.array([np.linspace(-1, 1, N_SAMPLES).round(), np.arange(N_SAMPLES) // 6])
)
HYPOTHESIS = Hypothesis(null=LinearModel(FULL.blocks, FULL.columns[:1]), full=FULL)
DESIGN_MATRIX = np.hstack([np.eye(3)[FULL.blocks], FULL.columns.T])
SAMPLE_VARIANCES = np.geomspace(0.5, 2, N_SAMPLES)
WEIGHTS = 1 / (SAMPLE_VARIANCES * np.log1p(DISPERSION))
OFFSETS = np.random.default_rng(1).normal(0, 0.5, (N_SAMPLES, N_GENES))


def softplus(eta):
    return np.logaddexp(0, eta)


def solve_estimating_equations(response, offsets, column_count, ridge=0.0):
    """Return the last coefficient and η of the first `column_count` columns of the design."""
    matrix = DESIGN_MATRIX[:, :column_count]

    def evaluate_equations(coefficients):
        scores = matrix.T @ (WEIGHTS * (response - softplus(matrix @ coefficients + offsets)))
        return scores - np.eye(column_count)[-1] * ridge * coefficients[-1]

    coefficients = root(evaluate_equations, np.linalg.lstsq(matrix, response - offsets)[0]).x
    return coefficients[-1], matrix @ coefficients + offsets


def compute_information(precisions):
    return 1 / np.linalg.inv(DESIGN_MATRIX.T * precisions @ DESIGN_MATRIX)[-1, -1]


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    # Every tenth gene has a large effect, and needs several more iterations than the others.
    effects = np.where(np.arange(N_GENES) % 10, 0, rng.uniform(8, 12, N_GENES))
    means = np.geomspace(1, 1e5, N_GENES) * np.exp(np.outer(FULL.columns[1] - 0.5, effects))
    return 1 + rng.poisson(means * rng.lognormal(0, 0.5, means.shape))


@pytest.fixture(scope="module")
def genes(make_gene_fitter, counts):
    genes = make_gene_fitter(counts, DISPERSION, sample_variances=SAMPLE_VARIANCES)
    return genes.add_offsets(np.eye(N_SAMPLES), OFFSETS)


@pytest.mark.parametrize("ridge", [0.0, 2.0])
def test_comparison_matches_solution_of_estimating_equations(genes, counts, ridge):
    fit = genes.fit(HYPOTHESIS, ridge=ridge, by_sample=True)
    for gene, response in enumerate(np.log1p(DISPERSION * counts).T):
        null_eta = solve_estimating_equations(response, OFFSETS[:, gene], 4)[1]
        coefficient, eta = solve_estimating_equations(response, OFFSETS[:, gene], 5, ridge)
        integrals = [quad(softplus, *bounds)[0] for bounds in zip(null_eta, eta, strict=True)]
        deviance_reduction = 2 * WEIGHTS @ (response * (eta - null_eta) - integrals)
        score_statistic = fit.by_sample[:, 1, gene] @ fit.by_sample[:, 3, gene] ** 2
        assert fit.comparison[0, gene] == pytest.approx(min(score_statistic, deviance_reduction), abs=1e-4, rel=1e-6)
        assert fit.comparison[1, gene] == pytest.approx(coefficient, abs=1e-4)
        precisions = WEIGHTS * expit(null_eta), WEIGHTS * expit(eta), np.exp(eta) / DISPERSION
        assert_allclose(fit.comparison[2:, gene], [compute_information(row) + ridge for row in precisions], rtol=0.01)


def test_linearized_fit_matches_weighted_least_squares(genes, counts):
    fit = genes.fit(HYPOTHESIS, by_sample=True)
    for gene, response in enumerate(np.log1p(DISPERSION * counts).T):
        eta = solve_estimating_equations(response, OFFSETS[:, gene], 4)[1]
        precisions, working_response = WEIGHTS * expit(eta), (response - softplus(eta)) / expit(eta)
        weighted = DESIGN_MATRIX.T * precisions
        hat_matrix = DESIGN_MATRIX @ np.linalg.solve(weighted @ DESIGN_MATRIX, weighted)
        step = hat_matrix @ working_response
        expected = working_response - step, precisions, hat_matrix.diagonal(), step
        assert_allclose(fit.by_sample[:, :4, gene].T, expected, atol=1e-4, rtol=1e-4)
        assert_allclose(fit.residual_sums[0, :2, gene], [precisions @ expected[0] ** 2, N_SAMPLES - 5], rtol=1e-4)


def test_gaps_match_array_formula(genes, counts):
    fit = genes.fit(HYPOTHESIS, gap_basis=DESIGN_MATRIX, by_sample=True)
    log_residuals, precisions, leverages, _, actual_deviations = fit.by_sample.swapaxes(0, 1)
    residuals, df = log_residuals * precisions / WEIGHTS[:, None], 1 - leverages
    derivatives = np.maximum(-np.expm1(residuals - np.log1p(DISPERSION * counts)), 0.05)
    residuals = np.minimum(residuals, 3 * np.sqrt((residuals**2).mean(axis=0)))
    gaps = (np.expm1(residuals) - residuals) / derivatives
    means = gaps.sum(axis=0) / df.sum(axis=0)
    deviations = (gaps / means - df) / np.maximum(df, 0.5)
    assert_allclose(actual_deviations, deviations, atol=1e-7)
    assert_allclose(fit.gap_coordinates, DESIGN_MATRIX.T @ deviations, atol=1e-7)
    assert_allclose(fit.gaps, [means, (deviations**2).mean(axis=0), derivatives.mean(axis=0)])
