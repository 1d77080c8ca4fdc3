"""Detect outlier samples and swapped sample labels from log expression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countwise_engine.arrays import Floats, Indices, Mask
from countwise_engine.normalization.expression import select_largest
from countwise_engine.stats.labels import encode_combinations, sum_by_group
from countwise_engine.stats.robust import compute_median

OUTLIER_DISTANCE_RATIO = 3.0  # of a sample's distance to the typical sample's
_MAX_DISTANCE_GENES = 1000
_MAX_EXCLUDED_SAMPLES = 10
_MIN_SAMPLE_DF = 1e-3  # one minus the leverage; below it, a sample can't be held out
_MIN_SCATTER_DF = 1.9  # of both groups together; three unpaired replicates each, less a swapped pair, have 2
_MIN_LOG_DISTANCE_RATIO = 0.02  # of the squared distances to the labeled group's centroid and to the nearest centroid
# Coordinates on the axis from the centroid of a sample's labeled group, at 0, to that of another group, at 1.
_MIN_SWAP_COORDINATE, _MAX_HELD_OUT_SCATTER = 0.8, 0.25
# This fraction of the mean variance is added to each gene's, so that no gene dominates through a small sample variance.
_POOLED_VARIANCE_FRACTION = 0.3


@dataclass(frozen=True, kw_only=True)
class SampleDistances:
    """Arrays of shape (samples,)."""

    relative_distance: Floats  # from the design's fit, divided by the typical sample's; NaN where the fit is exact
    is_outlier: Mask


def select_distance_genes(means: Floats) -> Indices:
    """Return the indices of up to 1,000 evenly spaced, well-expressed genes, given the base `means` (genes,).

    Selecting by variance would favor the genes in which a single sample deviates.
    """
    well_expressed = np.flatnonzero(means >= min(20.0, compute_median(means[means > 0])))
    return well_expressed[:: -(-len(well_expressed) // _MAX_DISTANCE_GENES)]


def compute_sample_distances(log_expression: Floats, design_matrix: Floats) -> SampleDistances:
    """Compute each sample's root mean square residual, corrected for its leverage, relative to the typical sample's.

    `log_expression` has shape (genes, samples) and `design_matrix` (samples, coefficients). An outlier inflates the
    residuals of its replicates, so it is excluded from the fit before they are evaluated. An outlier with only one
    replicate can't be distinguished from it, so both are flagged.
    """
    basis = np.linalg.qr(design_matrix)[0]
    residuals = log_expression - (log_expression @ basis) @ basis.T
    sample_df = 1 - np.einsum("sc,sc->s", basis, basis)  # one minus the leverage
    distances, is_outlier = np.full(len(basis), np.nan), np.zeros(len(basis), bool)
    for _ in range(_MAX_EXCLUDED_SAMPLES):
        candidates = np.flatnonzero(sample_df > 1e-6)
        sums_of_squares = np.einsum("gs,gs->s", residuals, residuals)[candidates]
        if len(candidates) == 0 or sums_of_squares.sum() < 1e-12:
            break
        variances = sums_of_squares / sample_df[candidates]
        typical_variances = np.full(len(candidates), compute_median(variances))
        # With few samples an outlier raises the median too, but not the leave-one-out variance.
        if (leave_one_out_df := sample_df.sum() - 1) > 0.5:
            typical_variances = np.minimum(typical_variances, (sums_of_squares.sum() - variances) / leave_one_out_df)
        distances[candidates] = np.sqrt(variances / np.maximum(typical_variances, 1e-6 * variances.mean()))
        farthest = candidates[distances[candidates].argmax()]
        if distances[farthest] < OUTLIER_DISTANCE_RATIO:
            break
        # Exclude the sample by adding its indicator, orthonormalized, to the basis.
        indicator = -basis @ basis[farthest]
        indicator[farthest] += 1
        indicator /= np.sqrt(sample_df[farthest])
        basis = np.column_stack([basis, indicator])
        residuals -= np.outer(residuals @ indicator, indicator)
        sample_df -= indicator**2
        is_outlier[candidates[sample_df[candidates] <= 1e-6]] = True
    else:
        is_outlier |= distances >= OUTLIER_DISTANCE_RATIO
    return SampleDistances(relative_distance=distances, is_outlier=is_outlier)


def detect_label_swaps(
    log_expression: Floats, design_matrix: Floats, groups: Indices, subjects: Indices | None = None
) -> dict[int, int]:
    """Map the index of each sample whose expression matches another group to the code of that group.

    `log_expression` has shape (genes, samples), `design_matrix` (samples, coefficients), and the codes `groups` and
    `subjects` (samples,). A subject's samples resemble each other whatever their labels. Those in one group are
    therefore averaged, and a subject that is in several groups has its own effect removed.
    """
    if subjects is None:
        return _detect_swaps(log_expression, design_matrix, groups)
    units, first_samples = encode_combinations([subjects, groups], len(groups))
    sizes = np.bincount(units)[:, None]
    unit_design = sum_by_group(design_matrix, units) / sizes
    if len(first_samples) > subjects.max() + 1:
        unit_design = np.hstack([unit_design, subjects[first_samples, None] == np.arange(subjects.max() + 1)])
    swaps = _detect_swaps((sum_by_group(log_expression.T, units) / sizes).T, unit_design, groups[first_samples])
    return {sample: swaps[unit] for sample, unit in enumerate(units.tolist()) if unit in swaps}


def _detect_swaps(log_expression: Floats, design_matrix: Floats, groups: Indices) -> dict[int, int]:
    """Detect label swaps among independent samples.

    A candidate is nearer to another group's centroid than to that of its replicates. Mislabeled samples
    bias the centroids, so candidates are excluded a few at a time, by descending distance ratio. A candidate is
    reported only if the remaining samples separate the two groups cleanly and it is projected onto the other group.
    """
    is_member = groups == np.arange(groups.max() + 1)[:, None]  # (groups, samples)
    is_retained, values = is_member.copy(), np.ascontiguousarray(log_expression.T)
    candidates: list[int] = []
    while True:
        nuisance = _NuisanceFit.from_groups(design_matrix, is_retained)
        points = values - design_matrix @ (nuisance.operator @ values) if nuisance.operator.any() else values
        squared_distances = _compute_centroid_distances(points, is_retained, nuisance.leverages)
        log_ratios = np.log(squared_distances[groups, np.arange(len(groups))] / squared_distances.min(axis=0))
        # Every group must retain two samples as its reference.
        removable_counts = is_retained.sum(axis=1) - 2
        is_candidate = (log_ratios > _MIN_LOG_DISTANCE_RATIO) & is_retained.any(axis=0) & (removable_counts > 0)[groups]
        if not is_candidate.any() or len(candidates) >= _MAX_EXCLUDED_SAMPLES:
            break
        exclusion_count = min(1 + len(groups) // 100, removable_counts[groups[is_candidate]].min())
        candidates += select_largest(np.where(is_candidate, log_ratios, np.nan), exclusion_count).tolist()
        is_retained[:, candidates] = False

    swaps = {}
    for sample in candidates:
        labeled_group, nearest_group = groups[sample], int(squared_distances[:, sample].argmin())
        is_labeled, is_nearest = is_retained[labeled_group], is_retained[nearest_group]
        member_count = is_member[[labeled_group, nearest_group]].sum()
        excluded_count = member_count - is_labeled.sum() - is_nearest.sum()
        # Mislabeling is rare, so many candidates mean that a variable other than the group separates the samples.
        if labeled_group == nearest_group or is_nearest.sum() < 2 or excluded_count > max(2, member_count / 8):
            continue
        scatter, coordinate = _project_between_groups(points, sample, is_labeled, is_nearest, nuisance)
        if scatter < _MAX_HELD_OUT_SCATTER and coordinate > max(_MIN_SWAP_COORDINATE, 4 * scatter):
            swaps[sample] = nearest_group
    return swaps


@dataclass(frozen=True)
class _NuisanceFit:
    """The least squares fit of the effects that a design explains within groups, such as batches or subjects."""

    design_matrix: Floats  # (samples, coefficients)
    operator: Floats  # (coefficients, samples), maps a gene's values to the coefficients
    leverages: Floats  # (samples,), without that of the group's mean

    @classmethod
    def from_groups(cls, design_matrix: Floats, is_member: Mask) -> Self:
        group_means = is_member @ design_matrix / is_member.sum(axis=1, keepdims=True)
        centered = design_matrix * is_member.T.any(axis=1, keepdims=True) - is_member.T @ group_means
        # The ridge gives a zero coefficient to columns that are constant within groups.
        operator = np.linalg.solve(centered.T @ centered + 1e-6 * np.eye(centered.shape[1]), centered.T)
        return cls(design_matrix, operator, np.einsum("sc,cs->s", centered, operator))


def _compute_centroid_distances(points: Floats, is_member: Mask, leverages: Floats) -> Floats:
    """Return squared leave-one-out distances (groups, samples) to the centroids, corrected for the group sizes.

    `leverages` (samples,) are those of the nuisance fit, which has moved each point towards its own centroid.
    """
    sizes = is_member.sum(axis=1, keepdims=True)
    centroids = is_member @ points / sizes
    sample_df = 1 - (is_member / sizes).sum(axis=0) - leverages
    inflations = np.where(sample_df > _MIN_SAMPLE_DF, leverages / np.maximum(sample_df, _MIN_SAMPLE_DF), 0)
    centroid_norms = np.vecdot(centroids, centroids)[:, None]
    squared_distances = np.vecdot(points, points) - 2 * centroids @ points.T + centroid_norms
    # Move each point away from its own centroid by the fraction `inflations`. Stewart's theorem gives the distances.
    separations = (centroid_norms - 2 * centroids @ centroids.T + centroid_norms.T) @ is_member
    own_distances = (squared_distances * is_member).sum(axis=0)
    squared_distances = (1 + inflations) * (squared_distances + inflations * own_distances) - inflations * separations
    return np.maximum(squared_distances, 1e-9) / np.where(is_member, np.maximum(1 - 1 / sizes, 0.5), 1 + 1 / sizes)


def _project_between_groups(
    points: Floats, sample: int, is_source: Mask, is_target: Mask, nuisance: _NuisanceFit
) -> tuple[float, float]:
    """Project `points` (samples, genes) onto the axis from the centroid of one group, at 0, to another's, at 1.

    Return the root mean square offset of held-out members from their centroid, and the coordinate of `sample`. A member
    is held out of the `nuisance` fit too: otherwise a paired design would understate the offsets.
    """
    source_weights, target_weights = is_source / is_source.sum(), is_target / is_target.sum()
    source_centroid, target_centroid = source_weights @ points, target_weights @ points
    axis, mean_weights = target_centroid - source_centroid, target_weights - source_weights
    axis_weights = mean_weights - mean_weights @ nuisance.design_matrix @ nuisance.operator  # on the raw values
    sample_df = 1 - source_weights - target_weights - nuisance.leverages
    members = np.flatnonzero((is_source | is_target) & (sample_df > _MIN_SAMPLE_DF))
    if sample_df[members].sum() < _MIN_SCATTER_DF:
        return np.inf, 0.0
    residuals = points[members] - np.array([target_centroid, source_centroid])[is_source[members].astype(np.intp)]
    sums_of_squares = np.einsum("sg,sg->g", residuals, residuals)
    coordinate = _project_onto_axis(points[sample] - source_centroid, axis, sums_of_squares)
    if coordinate <= _MIN_SWAP_COORDINATE:
        return np.inf, 0.0  # not a swap, whatever the offsets are
    held_out = residuals / sample_df[members, None]
    held_out_sums = np.maximum(sums_of_squares - residuals * held_out, 0)
    offsets = _project_onto_axis(held_out, axis - axis_weights[members, None] * held_out, held_out_sums)
    return float(np.sqrt(np.mean(offsets**2))), float(coordinate)


def _project_onto_axis(vectors: Floats, axis: Floats, sums_of_squares: Floats) -> Floats:
    """Return `vectors` in multiples of `axis`, weighting genes by their inverse within-group `sums_of_squares`."""
    regularization = _POOLED_VARIANCE_FRACTION * sums_of_squares.mean(axis=-1, keepdims=True)
    weighted_axis = axis / (sums_of_squares + regularization + 1e-9)
    return np.vecdot(vectors, weighted_axis) / np.maximum(np.vecdot(axis, weighted_axis), 1e-12)
