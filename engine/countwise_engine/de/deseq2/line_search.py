"""DESeq2's dispersion optimizer: gradient ascent with backtracking, then a grid search for the genes where that fails.

Newton's method needs fewer evaluations, but ends about 0.1% from where this search stops, and further on a flat
likelihood. That is enough to move independent filtering to another cutoff, which changes 1% of the calls.
"""

import math

import numpy as np

from countwise_engine.arrays import Floats, Mask
from countwise_engine.de.deseq2.cox_reid import (
    MIN_DISPERSION,
    allocate_scratch,
    compute_log_posterior,
    get_max_dispersion,
)
from countwise_engine.de.deseq2.linear import DesignLayout
from countwise_engine.de.gene_chunks import pad_to_tiles
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.tile import allocate_tile, view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, any_lane, broadcast, where

_MAX_ITERATIONS = 100
_CONVERGENCE_TOLERANCE = 1e-6  # on one step's increase of the log posterior
_ARMIJO_CONSTANT = 1e-4
_STEP_HALVING_INTERVAL = 5  # in accepted steps
_MIN_TRIAL, _MAX_TRIAL = -30.0, 10.0  # in log φ
_MIN_LOG_DISPERSION = math.log(MIN_DISPERSION / 10)
_MIN_RELATIVE_IMPROVEMENT = 1e-6  # over the moment estimate, as a fraction of the log likelihood
_GRID_SIZE = 20
# The per-sample rounding error of log Γ(1 / φ) at MIN_DISPERSION. A mode must exceed the value there by more.
_ROUNDING_ERROR_AT_MINIMUM = 1.2e-7

# The row indices of the search state, which has one column per lane.
_LOG_DISPERSION, _PRIOR_MEAN, _ITERATION, _INITIAL_VALUE, _VALUE, _IS_DONE = range(6)


def maximize_likelihood(layout: DesignLayout, counts: Floats, means: Floats, initial_dispersions: Floats) -> Floats:
    """Return the dispersions (genes,) that maximize the Cox-Reid adjusted likelihood, from `initial_dispersions`.

    `counts` and `means` have shape (samples, genes), padded to whole tiles.
    """
    log_initial = np.log(initial_dispersions)
    log_final, _, iterations, initial_values, values = _run_line_search(
        layout, counts, means, log_initial, log_initial, 0.0
    )
    is_unimproved = values - initial_values < _MIN_RELATIVE_IMPROVEMENT * np.abs(initial_values)
    dispersions = np.where(is_unimproved, initial_dispersions, np.exp(log_final))
    has_failed = ((iterations == 1) | (iterations == _MAX_ITERATIONS)) & (dispersions > 10 * MIN_DISPERSION)
    return _refit_on_grid(layout, counts, means, dispersions, has_failed, log_initial, 0.0)


def maximize_posterior(
    layout: DesignLayout,
    counts: Floats,
    means: Floats,
    initial_dispersions: Floats,
    trend: Floats,
    prior_variance: float,
) -> Floats:
    """Return the MAP dispersions (genes,) under a normal prior on log φ with mean log `trend` and `prior_variance`.

    `counts` and `means` have shape (samples, genes), padded to whole tiles.
    """
    prior_means, prior_precision = np.log(trend), 1 / prior_variance
    log_final, _, iterations, _, _ = _run_line_search(
        layout, counts, means, np.log(initial_dispersions), prior_means, prior_precision
    )
    has_failed = iterations == _MAX_ITERATIONS
    return _refit_on_grid(layout, counts, means, np.exp(log_final), has_failed, prior_means, prior_precision)


def _refit_on_grid(
    layout: DesignLayout,
    counts: Floats,
    means: Floats,
    dispersions: Floats,
    has_failed: Mask,
    prior_means: Floats,
    prior_precision: float,
) -> Floats:
    """Replace the `dispersions` where `has_failed` by a grid search, and clip all of them to the valid range."""
    max_dispersion = get_max_dispersion(len(counts))
    failed = pad_to_tiles(np.flatnonzero(has_failed))
    failed_counts, failed_means = counts.take(failed, axis=1), means.take(failed, axis=1)
    dispersions[failed] = np.exp(
        _run_grid_search(layout, failed_counts, failed_means, prior_means[failed], prior_precision, max_dispersion)
    )
    return dispersions.clip(MIN_DISPERSION, max_dispersion)


@kernel
def _run_line_search(
    layout: DesignLayout,
    counts: Floats,
    means: Floats,
    log_initial: Floats,
    prior_means: Floats,
    prior_precision: float,
) -> Floats:
    """Return the final search state (state rows, genes), without the `_IS_DONE` row.

    Genes need from 1 to 100 iterations, so a lane loads the next gene as soon as its current one has finished.
    """
    n_samples, n_genes = counts.shape
    final_states = np.empty((_IS_DONE, n_genes))
    y, mu, state = allocate_tile(n_samples), allocate_tile(n_samples), allocate_tile(_IS_DONE + 1)
    scratch = allocate_scratch(layout)
    lane_genes, started_count, running_count = np.full(LANE_COUNT, -1), 0, 0
    gradient, step_size, accepted_count = broadcast(0.0), broadcast(0.0), broadcast(0.0)
    state[_IS_DONE] = 1.0
    while True:
        for lane in range(LANE_COUNT if any_lane(state[_IS_DONE] > 0.0) else 0):
            if not state[_IS_DONE, lane]:
                continue
            if lane_genes[lane] >= 0:
                for row in range(_IS_DONE):
                    final_states[row, lane_genes[lane]] = state[row, lane]
                lane_genes[lane], running_count = -1, running_count - 1
            if (gene := started_count) < n_genes:
                for sample in range(n_samples):
                    y[sample, lane], mu[sample, lane] = counts[sample, gene], means[sample, gene]
                state[_LOG_DISPERSION, lane], state[_PRIOR_MEAN, lane] = log_initial[gene], prior_means[gene]
                state[_ITERATION, lane] = -1
                lane_genes[lane], started_count, running_count = gene, started_count + 1, running_count + 1
        if running_count == 0:
            return final_states

        current, iteration = state[_LOG_DISPERSION], state[_ITERATION] + 1.0
        is_initial = iteration < 1.0  # Iteration 0 evaluates the initial value.
        unclipped = current + step_size * gradient
        trial = where(is_initial, current, min(max(unclipped, _MIN_TRIAL), _MAX_TRIAL))
        step_size = where((unclipped < _MIN_TRIAL) | (unclipped > _MAX_TRIAL), (trial - current) / gradient, step_size)
        trial_value, trial_gradient = compute_log_posterior(
            layout, y, mu, trial, state[_PRIOR_MEAN], prior_precision, scratch
        )
        improvement = trial_value - state[_VALUE]
        is_accepted = is_initial | (trial_value >= state[_VALUE] + _ARMIJO_CONSTANT * step_size * gradient * gradient)
        has_converged = is_accepted & ~is_initial & (improvement < _CONVERGENCE_TOLERANCE)
        # A step below the lower bound ends the search, and its improvement isn't recorded.
        is_below_bound = is_accepted & ~is_initial & ~has_converged & (trial < _MIN_LOG_DISPERSION)
        accepted_count = where(is_initial, 0.0, where(is_accepted, accepted_count + 1.0, accepted_count))
        is_halving_due = accepted_count >= _STEP_HALVING_INTERVAL
        increased_step_size = where(is_accepted, min(1.1 * step_size, 1.0), step_size)
        step_size = where(is_initial, 1.0, increased_step_size * where(is_halving_due | ~is_accepted, 0.5, 1.0))
        accepted_count = where(is_halving_due, 0.0, accepted_count)
        gradient = where(is_accepted, trial_gradient, gradient)
        state[_LOG_DISPERSION], state[_ITERATION] = where(is_accepted, trial, current), iteration
        state[_VALUE] = where(is_accepted & ~is_below_bound, trial_value, state[_VALUE])
        state[_INITIAL_VALUE] = where(is_initial, trial_value, state[_INITIAL_VALUE])
        state[_IS_DONE] = where(has_converged | is_below_bound | (iteration >= _MAX_ITERATIONS), 1.0, 0.0)


@kernel
def _run_grid_search(
    layout: DesignLayout,
    counts: Floats,
    means: Floats,
    prior_means: Floats,
    prior_precision: float,
    max_dispersion: float,
) -> Floats:
    """Return the best log φ (genes,) on a coarse grid, refined on a fine grid between that point's neighbors."""
    modes, scratch = np.empty(len(prior_means)), allocate_scratch(layout)
    for start in range(0, len(prior_means), LANE_COUNT):
        y, mu, prior_mean = view_tile(counts, start), view_tile(means, start), view_tile(prior_means, start)[0]
        lower_bound = broadcast(math.log(MIN_DISPERSION))
        spacing = math.log(max_dispersion / MIN_DISPERSION) / (_GRID_SIZE - 1)
        mode = lower_bound
        for margin in (len(y) * _ROUNDING_ERROR_AT_MINIMUM, 0.0):
            best_value = broadcast(-np.inf)
            for index in range(_GRID_SIZE):
                trial = lower_bound + index * spacing
                value = compute_log_posterior(layout, y, mu, trial, prior_mean, prior_precision, scratch)[0]
                value += margin if index == 0 else 0.0
                mode, best_value = where(value > best_value, trial, mode), max(value, best_value)
            lower_bound, spacing = mode - spacing, 2 * spacing / (_GRID_SIZE - 1)
        view_tile(modes, start)[0] = mode
    return modes
