"""The kernel that takes genes from their counts to the summaries of their fits.

It finishes `LANE_COUNT` genes before it loads the next, so all intermediate values stay in the CPU's cache.
"""

from typing import NamedTuple

from countwise_engine.arrays import Counts, Floats, Indices, Singles
from countwise_engine.de.calibrated.least_squares import allocate_workspace, orthogonalize_columns
from countwise_engine.de.calibrated.quasi_likelihood import (
    FitState,
    LinearizedFit,
    compute_quasi_deviance,
    fit_linearized_model,
    initialize_predictor,
    maximize_quasi_likelihood,
    sum_poisson_precisions,
)
from countwise_engine.de.calibrated.random_intercept import PSEUDO_OBSERVATION, split_strata
from countwise_engine.de.calibrated.residuals import average_over_compared_units, measure_gaps, sum_residuals
from countwise_engine.design.nested_models import DistinctRows
from countwise_engine.runtime.jit import kernel, subroutine
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.tile import Tile, allocate_tile, gather_tile, load_lanes, store_lanes
from countwise_engine.runtime.simd.vector import LANE_COUNT, broadcast


class FitInputs(NamedTuple):
    """The genes and samples to fit. Units are the samples, followed by the subjects of a random intercept."""

    counts: Counts  # the whole matrix
    gene_factors: Singles  # like `counts`, or empty
    rows: Indices  # (genes,)
    columns: Indices  # (samples,)
    log_size_factors: Floats  # (samples,), used without `gene_factors`
    offset_basis: Floats  # (samples, rank)
    offset_coordinates: Floats  # (rank, genes); their product with the basis is added to the log factors
    dispersions: Floats  # (strata, genes)
    unit_weights: Floats  # (units,), 1 / the relative variances


class FitOutputs(NamedTuple):
    """The results of fitting the null model and then taking one least squares step to the full model.

    An array whose first axis is empty is skipped, together with the work that only it needs.
    """

    residual_sums: Floats  # (strata, 4, genes), see `sum_residuals`
    # (5, genes), with the full model fitted to convergence: the chi-square statistic, the last coefficient, and its
    # information at the null fit, at the full fit and for Poisson counts.
    comparison: Floats
    averages: Floats  # (strata, 6, genes), see `average_over_compared_units`; requested with `comparison`
    gaps: Floats  # (3, genes), see `measure_gaps`
    gap_coordinates: Floats  # (rank, genes), of the gaps' deviations in `gap_basis`; requested with `gaps`
    # (samples, 5, genes): the residual, precision, leverage, step in η and, if `gaps` are requested, gap deviation.
    by_sample: Floats


@kernel
def fit_genes(
    inputs: FitInputs,
    null: DistinctRows,
    full: DistinctRows,
    initial_blocks: Indices,
    block_sizes: Indices,
    subjects: Indices,
    ridge: float,
    gap_basis: Floats,
    outputs: FitOutputs,
    first_gene: int,
    stop_gene: int,
) -> None:
    """Write the `outputs` of the genes from `first_gene`, a multiple of `LANE_COUNT`, to `stop_gene`.

    The fit starts from one mean for each of `initial_blocks` (samples,), which `block_sizes` counts. `subjects`
    (samples,) is empty without a random intercept. `ridge` penalizes the last coefficient of the `full` model.
    """
    n_samples, n_units = len(inputs.columns), len(inputs.unit_weights)
    y, w, deviations = allocate_tile(n_units), allocate_tile(n_units), allocate_tile(n_units)
    eta, scaled_means = allocate_tile(n_units), allocate_tile(n_units)
    state = FitState(y, w, eta, scaled_means, allocate_tile(n_units), allocate_tile(n_units))
    null_fit = LinearizedFit(allocate_tile(n_units), allocate_tile(n_units), allocate_tile(n_units))
    fit = LinearizedFit(allocate_tile(n_units), allocate_tile(n_units), allocate_tile(n_units))
    null_workspace, workspace = allocate_workspace(null), allocate_workspace(full)
    block_means, block_offsets = allocate_tile(len(block_sizes)), allocate_tile(len(block_sizes))
    subject_precisions, stratum_bounds = allocate_tile(n_units - n_samples), (0, n_samples, n_units)

    for start in range(first_gene, stop_gene, LANE_COUNT):
        _load_genes(inputs, start, y, w, eta)
        initialize_predictor(state, initial_blocks, block_sizes, block_means, block_offsets)
        maximize_quasi_likelihood(state, null, 0.0, null_workspace)
        score_statistic, null_information = fit_linearized_model(state, full, workspace, fit)
        if len(outputs.gaps):
            store_lanes(outputs.gaps, (0, start), measure_gaps(fit, y, deviations))
            _store_coordinates(deviations, gap_basis, outputs.gap_coordinates, start)
        for sample in range(len(outputs.by_sample)):
            step, precision = workspace.steps[full.sample_rows[sample]], w[sample] * fit.fractions[sample]
            values = fit.residuals[sample], precision, fit.leverages[sample], step, deviations[sample]
            store_lanes(outputs.by_sample, (sample, 0, start), values)
        split_strata(fit, w, subjects, subject_precisions)
        for stratum in range(len(outputs.residual_sums)):
            first, stop = stratum_bounds[stratum], stratum_bounds[stratum + 1]
            sums = sum_residuals(fit, w, load_lanes(inputs.dispersions, (stratum, start)), first, stop)
            store_lanes(outputs.residual_sums, (stratum, 0, start), sums)
        if not len(outputs.comparison):
            continue

        null_statistic = fit_linearized_model(state, null, null_workspace, null_fit)[0]
        split_strata(null_fit, w, subjects, subject_precisions)
        for stratum in range(len(outputs.averages)):
            first, stop = stratum_bounds[stratum], stratum_bounds[stratum + 1]
            averages = average_over_compared_units(fit, null_fit.leverages, w, first, stop)
            store_lanes(outputs.averages, (stratum, 0, start), averages)
        null_deviance = compute_quasi_deviance(state)
        coefficient, information = maximize_quasi_likelihood(state, full, ridge, workspace)
        # With skewed counts, the score and likelihood ratio statistics are each anticonservative in one tail. Both
        # exclude what a further step of the null fit would explain.
        chi_square = min(score_statistic, null_deviance - compute_quasi_deviance(state)) - null_statistic
        dispersion = load_lanes(inputs.dispersions, (0, start))
        sum_poisson_precisions(scaled_means, full.sample_rows, workspace.precisions)
        poisson_information = orthogonalize_columns(full.blocks, full.columns, 0.0, workspace) / dispersion
        comparison = chi_square, coefficient, null_information + ridge, information, poisson_information + ridge
        store_lanes(outputs.comparison, (0, start), comparison)


@subroutine
def _load_genes(inputs: FitInputs, start: int, response: Tile, weights: Tile, offsets: Tile) -> None:
    n_samples = len(inputs.columns)
    gather_tile(inputs.counts, inputs.rows, start, len(inputs.rows), inputs.columns, response, 0.0)
    dispersion = load_lanes(inputs.dispersions, (0, start))
    gene_weight = 1.0 / fast_log(1.0 + dispersion)
    for sample in range(n_samples):
        response[sample] = fast_log(1.0 + dispersion * response[sample])
        weights[sample], offsets[sample] = gene_weight * inputs.unit_weights[sample], inputs.log_size_factors[sample]
    if len(inputs.gene_factors):
        gather_tile(inputs.gene_factors, inputs.rows, start, len(inputs.rows), inputs.columns, offsets, 1.0)
        for sample in range(n_samples):
            offsets[sample] = fast_log(offsets[sample])
    for index in range(len(inputs.offset_coordinates)):
        coordinate = load_lanes(inputs.offset_coordinates, (index, start))
        for sample in range(n_samples):
            offsets[sample] += coordinate * inputs.offset_basis[sample, index]
    if len(inputs.dispersions) > 1:
        subject_weight = 1.0 / fast_log(1.0 + load_lanes(inputs.dispersions, (1, start)))
        for unit in range(n_samples, len(response)):
            response[unit] = offsets[unit] = PSEUDO_OBSERVATION
            weights[unit] = subject_weight * inputs.unit_weights[unit]


@subroutine
def _store_coordinates(values: Tile, basis: Floats, coordinates: Floats, start: int) -> None:
    """Project `values` (samples,) on the rows of `basis` (rank, samples), into `coordinates` (rank, genes)."""
    for index in range(len(basis)):
        coordinate = broadcast(0.0)
        for sample in range(len(values)):
            coordinate += values[sample] * basis[index, sample]
        store_lanes(coordinates, (index, start), coordinate)
