"""Fit E log(1 + φY) = log(1 + exp η) to `LANE_COUNT` genes at once, by quasi-likelihood.

Each tile has one row per sample, followed by one per pseudo-observation of a random intercept.
"""

from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Indices
from countwise_engine.de.calibrated.least_squares import Workspace, orthogonalize_columns, solve_steps
from countwise_engine.design.nested_models import DistinctRows
from countwise_engine.runtime.jit import inlined, subroutine
from countwise_engine.runtime.simd.elementary import fast_exp, fast_log, fast_log_and_reciprocal
from countwise_engine.runtime.simd.tile import Tile, fill_tile
from countwise_engine.runtime.simd.vector import Lanes, any_lane, broadcast, where

_EPSILON = 1e-12  # keeps means and precisions positive
_MAX_ITERATIONS = 40
_MAX_STEP = 4.0  # in η
_CONVERGENCE_TOLERANCE = 1e-4  # on the chi-square statistic of the last step
# A step that changes the working weights by less than this fraction is nearly exact, so the tolerance is relaxed.
_SMALL_WEIGHT_CHANGE = 0.1


class FitState(NamedTuple):
    """The data and the current predictor. The functions of η are stored, so that each is evaluated once."""

    response: Tile  # log(1 + φ count)
    weights: Tile  # the precisions of the log expression, if there were no Poisson noise
    eta: Tile  # log φμ
    scaled_means: Tile  # φμ
    fitted: Tile  # log(1 + φμ)
    derivatives: Tile  # of `fitted` by `eta`: φμ / (1 + φμ)


class LinearizedFit(NamedTuple):
    """A weighted least squares fit of the model linearized at some η."""

    residuals: Tile  # of the log expression
    leverages: Tile
    fractions: Tile  # the biological (non-Poisson) part of the variance; a row's precision is this times its weight


@subroutine
def initialize_predictor(state: FitState, blocks: Indices, block_sizes: Indices, means: Tile, offsets: Tile) -> None:
    """Add intercepts to the offsets in `state.eta`, so that it approximately reproduces each block's mean response.

    `block_sizes` counts `blocks` (samples,). `means` and `offsets` (blocks,) are scratch space.
    """
    y, _, eta, scaled_means, fitted, derivatives = state
    fill_tile(means, 0.0)
    fill_tile(offsets, 0.0)
    for sample in range(len(blocks)):
        means[blocks[sample]] += y[sample]
        offsets[blocks[sample]] += eta[sample]
    for block in range(len(block_sizes)):
        scale = 1 / block_sizes[block]
        offsets[block] = fast_log(fast_exp(means[block] * scale) - 1.0 + _EPSILON) - offsets[block] * scale
    for sample in range(len(blocks)):
        eta[sample] += offsets[blocks[sample]]
    for sample in range(len(y)):
        scaled_means[sample] = fast_exp(eta[sample])
    for sample in range(len(y)):
        fitted[sample], derivatives[sample] = _evaluate_softplus(scaled_means[sample])


@subroutine
def maximize_quasi_likelihood(
    state: FitState, model: DistinctRows, ridge: float, workspace: Workspace
) -> tuple[Lanes, Lanes]:
    """Update the predictor of `state` by damped Newton steps. `ridge` penalizes the change in the last coefficient.

    Return that change, and the coefficient's information.
    """
    _, _, eta, scaled_means, fitted, derivatives = state
    sample_rows, steps, multipliers = model.sample_rows, workspace.steps, workspace.scores
    coefficient = information = broadcast(0.0)
    for _iteration in range(_MAX_ITERATIONS):
        _sum_by_row(state, sample_rows, workspace.precisions, workspace.scores)
        information = orthogonalize_columns(model.blocks, model.columns, ridge, workspace)
        coefficient_step, explained_sum = solve_steps(model.blocks, -ridge * coefficient, workspace)
        largest_step, smallest_mean = broadcast(0.0), scaled_means[0]
        for row in range(len(steps)):
            largest_step = max(largest_step, abs(steps[row]))
        damping = _MAX_STEP / max(largest_step, _MAX_STEP)
        coefficient += damping * coefficient_step
        for row in range(len(steps)):
            multipliers[row] = fast_exp(damping * steps[row])
        for sample in range(len(eta)):
            scaled_mean = scaled_means[sample] * multipliers[sample_rows[sample]]
            smallest_mean = min(smallest_mean, min(scaled_mean, scaled_means[sample]))
            eta[sample] += damping * steps[sample_rows[sample]]
            scaled_means[sample] = scaled_mean
            fitted[sample], derivatives[sample] = _evaluate_softplus(scaled_mean)
        weight_change = largest_step / (1.0 + smallest_mean) + (1.0 - damping)
        nonlinearity = min(weight_change * (1 / _SMALL_WEIGHT_CHANGE), 1.0)
        if not any_lane(explained_sum * nonlinearity * nonlinearity > _CONVERGENCE_TOLERANCE):
            break
    return coefficient, information


@subroutine
def fit_linearized_model(
    state: FitState, model: DistinctRows, workspace: Workspace, fit: LinearizedFit
) -> tuple[Lanes, Lanes]:
    """Write the `fit` of `model`, linearized at the predictor of `state`. `workspace.steps` is the fitted change in η.

    Return the weighted sum of squares of that change, and the information of the last coefficient.
    """
    y, w, _, _, fitted, derivatives = state
    sample_rows, blocks, columns = model
    _sum_by_row(state, sample_rows, workspace.precisions, workspace.scores)
    information = orthogonalize_columns(blocks, columns, 0.0, workspace)
    explained_sum = solve_steps(blocks, broadcast(0.0), workspace)[1]
    fitted_variances, n_blocks = workspace.scores, len(workspace.block_sums)
    for row in range(len(blocks)):
        variance = workspace.inverse_norms[blocks[row]]
        for column in range(len(columns)):
            value = workspace.basis[column * len(blocks) + row]
            variance += value * value * workspace.inverse_norms[n_blocks + column]
        fitted_variances[row] = variance
    for sample in range(len(y)):
        row, derivative = sample_rows[sample], derivatives[sample]
        fit.residuals[sample] = (y[sample] - fitted[sample]) / derivative - workspace.steps[row]
        fit.leverages[sample], fit.fractions[sample] = w[sample] * derivative * fitted_variances[row], derivative
    return explained_sum, information


@subroutine
def sum_poisson_precisions(scaled_means: Tile, sample_rows: Indices, precisions: Tile) -> None:
    """Write the `precisions` of a model's distinct rows, for Poisson counts with the means `scaled_means`."""
    fill_tile(precisions, 0.0)
    for sample in range(len(scaled_means)):
        precisions[sample_rows[sample]] += scaled_means[sample] + _EPSILON


@subroutine
def compute_quasi_deviance(state: FitState) -> Lanes:
    """Return -2 times the quasi-likelihood of `state`, up to a term that doesn't depend on the predictor."""
    total = broadcast(0.0)
    for sample in range(len(state.eta)):
        eta, softplus = state.eta[sample], state.fitted[sample]
        # The integral of softplus from 0 to η is -Li₂(-exp η) - π² / 12. This is the Bernoulli series of Li₂.
        u = softplus - max(eta, 0.0)
        z = u * u
        series = u * (1.0 + u * 0.25 + z * (1 / 36 - z * (1 / 3600 - z * (1 / 211680 - z * (1 / 10886400)))))
        integral = where(eta > 0.0, 0.5 * eta * eta + np.pi**2 / 12 - series, series - np.pi**2 / 12)
        total += state.weights[sample] * (integral - state.response[sample] * eta)
    return 2.0 * total


@inlined
def _evaluate_softplus(scaled_mean: Lanes) -> tuple[Lanes, Lanes]:
    softplus, reciprocal = fast_log_and_reciprocal(1.0 + scaled_mean)
    return softplus, scaled_mean * reciprocal + _EPSILON


@subroutine
def _sum_by_row(state: FitState, sample_rows: Indices, precisions: Tile, scores: Tile) -> None:
    """Sum the samples' working weights and quasi-scores over each distinct row of a model."""
    fill_tile(precisions, 0.0)
    fill_tile(scores, 0.0)
    for sample in range(len(sample_rows)):
        row, weight = sample_rows[sample], state.weights[sample]
        precisions[row] += weight * state.derivatives[sample]
        scores[row] += weight * (state.response[sample] - state.fitted[sample])
