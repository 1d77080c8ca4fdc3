"""Find clusters whose mean counts are the sum of those of two other clusters.

Cells that adhere to each other form far more doublets of one pair of types than random pairing predicts. A real
intermediate type differs from such a sum: it has the depth of one cell, or it expresses genes of its own.
"""

from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices, Mask, Singles
from countwise_engine.single_cell.partition import split_by_label

_MIN_CLUSTER_SIZE = 10  # cells
_MAX_PARENT_COSINE = 0.93  # More similar profiles are parts of one type.
_MIN_PARENT_FRACTION = 0.15  # of the cluster's counts
# A parent's contribution is in units of the mean cell of its type.
_MIN_CONTRIBUTION, _MIN_CONTRIBUTION_SUM = 0.45, 1.25
# The middle of a continuum has as many cells as its ends, so a cluster that is as large as its parents must be deeper.
_SUM_PER_RELATIVE_SIZE = 0.3
# Fractions of the squared distance between the cluster's profile and that of its nearer parent.
_MAX_UNEXPLAINED_FRACTION, _MAX_NOISE_FRACTION, _TYPE_RADIUS_FRACTION = 0.15, 0.33, 0.5
_DISPERSION, _VARIANCE_OFFSET = 0.1, 0.05  # of the negative binomial variance that weights the genes


class _Clusters(NamedTuple):
    profiles: Floats  # (clusters, genes), the fraction of the cluster's counts in each gene
    profile_variances: Floats  # (clusters, genes), from sampling the cells
    depths: Floats  # (clusters,), the mean total count
    sizes: Indices  # (clusters,)


def find_doublet_clusters(counts: Singles, labels: Indices) -> Mask:
    """Return whether each cluster consists of doublets, (clusters,).

    `counts` is (cells, genes), and `labels` (cells,) numbers the clusters from 0. A type may span several clusters.
    """
    members, sizes, totals = split_by_label(labels), np.bincount(labels), counts.sum(axis=1)
    is_tested = (sizes >= _MIN_CLUSTER_SIZE) & (np.bincount(labels, totals) > 0)
    statistics = []
    for cells in (members[label] for label in np.flatnonzero(is_tested)):
        values, total = counts[cells], float(totals[cells].sum())
        profile = values.sum(axis=0) / total
        variances = np.square(values - np.outer(totals[cells], profile)).sum(axis=0) / total**2
        statistics.append((profile.astype(np.float64), variances, total / len(cells), len(cells)))
    clusters = _Clusters(*map(np.array, zip(*statistics, strict=True)))
    is_tested[is_tested] = [_is_sum_of_two_types(index, clusters) for index in range(len(statistics))]
    return is_tested


def _is_sum_of_two_types(index: int, clusters: _Clusters) -> bool:
    """Return whether the profile of cluster `index` is a mixture of two others, and its depth is that of two cells."""
    profiles, profile_variances, depths, sizes = clusters
    means = depths[index] * profiles[index]
    weights = 1 / (means + _DISPERSION * means**2 + depths @ profiles / len(depths) / 2 + _VARIANCE_OFFSET)
    gram, noise = (profiles * weights) @ profiles.T, profile_variances @ weights
    distances = np.add.outer(np.diag(gram), np.diag(gram)) - 2 * gram  # squared, between the profiles
    # Entry (i, j) is the fraction of parent i in the mixture of i and j that is nearest to the cluster's profile.
    fractions = 0.5 + (distances[index] - distances[index, :, None]) / (2 * distances + 1e-30)
    residuals = distances[index] - fractions**2 * distances
    pair_noise = noise[index] + fractions**2 * noise[:, None] + fractions.T**2 * noise
    parent_distances = np.minimum.outer(distances[index], distances[index])
    is_mixture = np.minimum(fractions, fractions.T) >= _MIN_PARENT_FRACTION
    is_mixture &= gram < _MAX_PARENT_COSINE * np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    is_mixture &= residuals - pair_noise < _MAX_UNEXPLAINED_FRACTION * parent_distances
    is_mixture &= pair_noise < _MAX_NOISE_FRACTION * parent_distances
    if not is_mixture.any():
        return False
    # The parents are large and far from the cluster. In a continuum, they are its two ends.
    parent_scores = sizes * distances[index]
    first, second = np.unravel_index((is_mixture * np.outer(parent_scores, parent_scores)).argmax(), distances.shape)
    # Clustering also divides a type by depth, so each of the three depths is pooled over similar clusters.
    triple = np.array([first, second, index])
    radii = _TYPE_RADIUS_FRACTION * parent_distances[first, second] + noise[triple, None] + noise
    is_similar = (distances[triple] <= radii) & (distances[triple] == distances[triple].min(axis=0))
    type_sizes = is_similar @ sizes
    type_depths = is_similar @ (sizes * depths) / type_sizes
    contributions = fractions[[first, second], [second, first]] * type_depths[2] / type_depths[:2]
    min_sum = _MIN_CONTRIBUTION_SUM + _SUM_PER_RELATIVE_SIZE * type_sizes[2] / type_sizes[:2].mean()
    return bool(contributions.min() >= _MIN_CONTRIBUTION and contributions.sum() >= min_sum)
