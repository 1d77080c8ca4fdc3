"""Test whether two groups of cells are separate populations, or two parts of one.

Clustering separates any data, so the null hypothesis is not that the groups have equal means. It is that they were cut
from one Gaussian.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Singles

_MIN_GROUP_SIZE = 3  # cells, to estimate a variance without one of them
_MAX_SAMPLE_SIZE = 2000  # cells of both groups
_MIN_GROUP_SAMPLE_SIZE = 100
# Ashman's D must exceed its null value by this multiple of sqrt(1/n1 + 1/n2), and by the minimum margin, as no large
# population is exactly Gaussian.
_CRITICAL_VALUE, _MIN_MARGIN = 3, 0.35
# Distances are between the groups' centroids, for cells whose root mean square norm is 1. Groups that are farther apart
# than the reference need a smaller margin, so that a rare type is not absorbed by a common one.
_REFERENCE_DISTANCE = 0.45
_MIN_DISTANCE = 0.32
# Damaged cells have fewer counts than intact ones and another composition, such as more nuclear transcripts. The
# minimum distance therefore increases with the groups' difference in log depth.
_LOG_DEPTH_DIFFERENCES, _DEPTH_INCREMENTS = (0, 1), (0, 0.55)
# Similar cell types differ in a few markers, whereas donors and libraries differ slightly in many genes. The minimum
# distance therefore also increases with the effective number of genes that differ. Lineages exceed both limits.
_EFFECTIVE_GENE_COUNTS, _GENE_COUNT_INCREMENTS = (75, 115), (0, 0.28)
# Groups with a clear gap between them and few differing genes are subtypes at a shorter distance, and at any depth.
_GAP_D_RATIO, _GAP_MIN_DISTANCE, _GAP_MAX_GENE_COUNT = 1.5, 0.22, 60
_MARKER_VARIANCE_RATIO = 5  # to the median gene's variance in the components


class GroupSample(NamedTuple):
    """A random sample of a group of cells, as large as `compute_sample_sizes` allows."""

    points: Singles  # (sampled cells, components)
    log_depths: Floats  # (sampled cells,), the natural logarithm of the size factor
    group_size: int


def score_separation(first: GroupSample, second: GroupSample, loadings: Singles) -> float:
    """Return a score that exceeds 1 if the groups `first` and `second` are separate.

    On the discriminant axis, Ashman's D must exceed that of a cut Gaussian, and the centroids must be far apart. The
    score compares these statistics with their limits. `loadings` is (genes, components).
    """
    sizes = first.group_size, second.group_size
    if min(sizes) < _MIN_GROUP_SIZE:
        return 0.0
    first_values, second_values = _project_leave_one_out(first.points, second.points)
    gap = first_values.mean() - second_values.mean()
    if gap <= 0:
        return 0.0
    ashman_d = gap / max(np.sqrt((first_values.var() + second_values.var()) / 2), 1e-6 * gap)
    log_depth_difference = first.log_depths.mean() - second.log_depths.mean()
    difference = _compute_depth_adjusted_difference(first, second, log_depth_difference)
    # The gene that differs most is left out: one bimodal gene, such as XIST, doesn't make a cell type.
    gene_terms = np.square(loadings @ difference, dtype=np.float64)
    gene_terms[gene_terms.argmax()] = 0
    distance, effective_gene_count = (
        np.sqrt(gene_terms.sum()),
        gene_terms.sum() ** 2 / (gene_terms @ gene_terms + 1e-30),
    )
    min_distance = _MIN_DISTANCE + max(
        np.interp(abs(log_depth_difference), _LOG_DEPTH_DIFFERENCES, _DEPTH_INCREMENTS),
        np.interp(effective_gene_count, _EFFECTIVE_GENE_COUNTS, _GENE_COUNT_INCREMENTS),
    )
    margin = max(_CRITICAL_VALUE * np.sqrt(1 / sizes[0] + 1 / sizes[1]), _MIN_MARGIN)
    min_d = _compute_cut_gaussian_d(sizes[0] / sum(sizes)) + margin / max(distance / _REFERENCE_DISTANCE, 1)
    gap_score = min(
        ashman_d / min_d / _GAP_D_RATIO,
        distance / _GAP_MIN_DISTANCE,
        _GAP_MAX_GENE_COUNT / max(effective_gene_count, 1),
    )
    return float(max(min(ashman_d / min_d, distance / min_distance), gap_score))


def emphasize_markers(loadings: Singles, component_variances: Singles) -> Singles:
    """Scale down the rows of `loadings` (genes, components) that vary little, and preserve the total variance.

    Otherwise the sampling noise of these many genes would dominate the effective number of genes that differ.
    """
    gene_variances = np.square(loadings) @ component_variances + 1e-20
    weights = (gene_variances / (gene_variances + _MARKER_VARIANCE_RATIO * np.median(gene_variances))) ** 0.25
    return np.multiply(loadings, weights[:, None] / np.sqrt(np.average(weights**2, weights=gene_variances)))


def compute_sample_sizes(*group_sizes: int) -> list[int]:
    """Return the maximum number of cells to sample from each group, in proportion to `group_sizes`."""
    return [max(_MAX_SAMPLE_SIZE * size // sum(group_sizes), _MIN_GROUP_SAMPLE_SIZE) for size in group_sizes]


def _project_leave_one_out(first: Singles, second: Singles) -> tuple[Floats, Floats]:
    """Project each cell on the ridge discriminant axis of the other cells. Its own would separate noise."""
    points = np.vstack([first, second], dtype=np.float64)
    points -= points.mean(axis=0)
    targets = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    scatter = points.T @ points
    scatter += (np.trace(scatter) / len(points) + 1e-12) * np.eye(len(scatter))
    whitened = points @ np.linalg.inv(scatter)
    leverages = np.einsum("ij,ij->i", whitened, points)
    values = (whitened @ (targets @ points) - leverages * targets) / (1 - leverages)
    return values[: len(first)], values[len(first) :]


def _compute_cut_gaussian_d(fraction: float) -> float:
    """Return Ashman's D between the lower `fraction` of a Gaussian and the rest. It is 2.65 for two halves."""
    cut = NormalDist().inv_cdf(fraction)
    means = NormalDist().pdf(cut) / np.array([-fraction, 1 - fraction])
    return float((means[1] - means[0]) / np.sqrt(np.mean(1 + cut * means - means**2)))


def _compute_depth_adjusted_difference(first: GroupSample, second: GroupSample, log_depth_difference: float) -> Singles:
    """Return the difference (components,) of the centroids at equal depth, by the regression within the groups."""
    residuals = [group.log_depths - group.log_depths.mean() for group in (first, second)]
    products = residuals[0] @ first.points + residuals[1] @ second.points
    slopes = products / (sum(values @ values for values in residuals) + 1e-6)
    return (first.points.mean(axis=0) - second.points.mean(axis=0) - log_depth_difference * slopes).astype(np.float32)
