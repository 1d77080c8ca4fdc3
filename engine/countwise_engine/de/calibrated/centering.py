"""Correct the residual bias of the size factors, once for all contrasts of a design."""

import numpy as np

from countwise_engine.arrays import Floats, Mask
from countwise_engine.de.calibrated.gene_effects import GeneEffects
from countwise_engine.design.nested_models import find_distinct_rows
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.simd.elementary import fast_exp
from countwise_engine.stats.linear_systems import solve_positive_definite
from countwise_engine.stats.robust import compute_median

_MIN_GENES = 200
_PRECISE_SUBSETS = (0.25, _MIN_GENES), (0.1, _MIN_GENES // 2)  # each has a fraction of the genes, and a minimum count
_NEGLIGIBLE_BIAS = 0.15  # in standard errors of a precisely measured gene; this bias adds 10% to the false discoveries
_MIN_MODE_Z_SCORE = 4.0  # in standard errors of the mode itself
# A mode is a peak if half of the precise genes lie at it, or a third do and that is clearly more than lie at zero.
_PEAK_FRACTION_RANGE, _MIN_PEAK_GAIN = (1 / 3, 1 / 2), 1.2
_PEAKLESS_WEIGHT = 0.01  # of a comparison without a peak, relative to one with a peak
_BANDWIDTH_SCHEDULE = 0.5 ** np.arange(12)  # squared bandwidths, relative to the median squared effect
_MAX_COMPARISONS = 48
_MAX_ANCHOR_GROUPS = 16  # each comparison involves one of these, so that the number of candidates is linear in samples
_TOLERANCE = 1e-6


def estimate_size_factor_shifts(effects: GeneEffects) -> Floats:
    """Return the increments (samples,) of the log size factors that move the peak of unchanged genes to zero.

    The median of ratios is biased when many genes change in one direction, or when one group has much lower depth.
    Every null gene then has the same spurious fold change, which becomes significant with enough samples. Each
    elementary comparison of the design is searched for a peak, and the increments fit all peaks by least squares. They
    are all zero unless some peak is clearly off zero.
    """
    no_shifts = np.zeros(len(effects.basis))
    if len(effects.variances) < _MIN_GENES:
        return no_shifts
    comparisons = select_comparisons(effects.basis)
    modes, has_peak, is_biased = _find_peaks(*effects.project(comparisons))
    if not (has_peak & is_biased).any():
        return no_shifts
    scales = np.sqrt(np.maximum(has_peak, _PEAKLESS_WEIGHT))
    return effects.basis @ np.linalg.lstsq(comparisons * scales[:, None], modes * has_peak)[0]


def select_comparisons(basis: Floats) -> Floats:
    """Return unit vectors (comparisons, rank) that compare two groups of a design with the `basis` (samples, rank).

    Comparisons are taken in order of precision, including ties, unless more precise ones determine them. That gives
    the pairs of levels of each factor, whatever the reference levels are.
    """
    groups = basis[np.sort(find_distinct_rows(basis.round(9))[0])]
    anchors, others = np.triu_indices(min(len(groups), _MAX_ANCHOR_GROUPS), 1, len(groups))
    differences = groups[anchors] - groups[others]
    lengths = np.linalg.norm(differences, axis=1)
    candidates, selected = differences / lengths[:, None], np.empty((0, basis.shape[1]))
    while len(candidates) and len(selected) < _MAX_COMPARISONS:
        ties = candidates[lengths <= lengths.min() * (1 + _TOLERANCE)][: _MAX_COMPARISONS * _MAX_ANCHOR_GROUPS]
        is_duplicate = np.tril(np.abs(ties @ ties.T) > 1 - _TOLERANCE, -1).any(axis=1)
        selected = np.vstack([selected, ties[~is_duplicate]])[:_MAX_COMPARISONS]
        _, singular_values, span = np.linalg.svd(selected, full_matrices=False)
        is_undetermined = ((candidates @ span[singular_values > _TOLERANCE].T) ** 2).sum(axis=1) < 1 - _TOLERANCE
        candidates, lengths = candidates[is_undetermined], lengths[is_undetermined]
    return selected


def fit_robust_regression(values: Floats, variances: Floats, loadings: Floats) -> Floats:
    """Regress each row of `values` with `variances`, both (comparisons, genes), on `loadings` (k, genes).

    Return the slopes (comparisons, k) of null genes. The weights are a Gaussian kernel of the residuals, so with
    constant loadings this finds the mode. The bandwidth starts large and decreases; otherwise precise genes would trap
    the fit in the nearest local mode.
    """
    slopes = np.zeros((len(values), len(loadings)))
    squared_bandwidths = np.outer(compute_median(values**2, axis=1), _BANDWIDTH_SCHEDULE)
    scratch = np.empty((3, values.shape[1])), np.empty((len(loadings), len(loadings)))
    for row in zip(values, variances, squared_bandwidths, slopes, strict=True):
        _reweight_regression(*row, loadings, *scratch)
    return slopes


@kernel
def _reweight_regression(
    values: Floats,
    variances: Floats,
    squared_bandwidths: Floats,
    slopes: Floats,
    loadings: Floats,
    scratch: Floats,
    information: Floats,
) -> None:
    """Update `slopes` (k,) by one weighted least squares fit for each of `squared_bandwidths`.

    `scratch` (3, genes) and `information` (k, k) are overwritten.
    """
    residuals, exponents, weights = scratch[0], scratch[1], scratch[2]
    for squared_bandwidth in squared_bandwidths:
        for gene in range(len(values)):
            residuals[gene] = values[gene]
        for row in range(len(slopes)):
            for gene in range(len(values)):
                residuals[gene] -= slopes[row] * loadings[row, gene]
        for gene in range(len(values)):
            weights[gene] = 0.5 / (variances[gene] + squared_bandwidth)
            exponents[gene] = residuals[gene] * residuals[gene] * weights[gene]
        min_exponent = np.inf
        for gene in range(len(values)):
            min_exponent = min(min_exponent, exponents[gene])
        for gene in range(len(values)):
            weights[gene] *= fast_exp(max(min_exponent - exponents[gene], -50.0))
        for row in range(len(slopes)):
            slopes[row] = _sum_products(weights, loadings[row], values)
            for column in range(row, len(slopes)):
                information[row, column] = _sum_products(weights, loadings[row], loadings[column])
        solve_positive_definite(information, slopes)


@kernel
def _sum_products(first: Floats, second: Floats, third: Floats) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index] * third[index]
    return total


def _find_peaks(values: Floats, variances: Floats) -> tuple[Floats, Mask, Mask]:
    """Return each row's mode, whether it is a peak of unchanged genes, and whether it is off zero.

    `values` and their `variances` have shape (comparisons, genes), and the results (comparisons,).
    """
    # Imprecise genes can't separate changes from the peak, so they pull the mode towards the mean. The mode of the
    # most precise genes bounds the shift.
    order = np.argsort(variances[0])  # the rows are proportional
    precise_genes, bounding_genes = (
        order[: max(int(fraction * len(order)), count)] for fraction, count in _PRECISE_SUBSETS
    )
    modes, bounds = (
        fit_robust_regression(values.take(genes, 1), variances.take(genes, 1), np.ones((1, len(genes))))[:, 0]
        for genes in (precise_genes, bounding_genes)
    )
    modes = np.clip(modes, np.minimum(bounds, 0), np.maximum(bounds, 0))
    values, variances = values[:, precise_genes], variances[:, precise_genes]
    # The kernel's expectation is 1 / √2 for an unchanged gene, and near 0 for a clearly changed one.
    kernel_values = np.exp(-np.minimum(np.array([values - modes[:, None], values]) ** 2 / variances, 100) / 2)
    fractions_at_mode, fractions_at_zero = np.sqrt(2) * kernel_values[..., : len(order) // 4].mean(axis=2)
    has_peak = fractions_at_mode >= np.clip(_MIN_PEAK_GAIN * fractions_at_zero, *_PEAK_FRACTION_RANGE)
    squared_tolerances = np.maximum(
        _NEGLIGIBLE_BIAS**2 * variances[:, len(order) // 4 - 1], _MIN_MODE_Z_SCORE**2 / (1 / variances).sum(axis=1)
    )
    return modes, has_peak, modes**2 > squared_tolerances
