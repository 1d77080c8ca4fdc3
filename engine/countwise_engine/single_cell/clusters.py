"""Cluster cells on their shared nearest neighbor graph."""

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.progress import Progress
from countwise_engine.single_cell.graph import build_shared_neighbor_graph
from countwise_engine.single_cell.leiden import find_leiden_communities
from countwise_engine.single_cell.neighbors import Neighbors
from countwise_engine.single_cell.partition import split_by_label
from countwise_engine.single_cell.separation import (
    GroupSample,
    compute_sample_sizes,
    emphasize_markers,
    score_separation,
)

# Only adjacent communities are tested: those where this fraction of the edges connects them, as a geometric mean.
_MIN_CONNECTIVITY = 0.01
_OVERCLUSTERING_FACTOR = 2  # Leiden runs at this multiple of the resolution, so that it proposes rare types too.
_MIN_SIZE_PER_NEIGHBOR = 0.3  # With 20 neighbors, a community of under 6 cells consists of outliers.
_MAX_NEIGHBOR_RANK_FRACTION = 0.1  # of the community's size
_MAX_COMMUNITIES_TO_MERGE = 500  # With more communities none is large, and merging takes cubic time.
_CHUNK_SIZE = 65_536


def cluster_neighbor_graph(
    points: Singles,
    size_factors: Floats,
    loadings: Singles,
    neighbors: Neighbors,
    resolution: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Indices:
    """Run Leiden, merge communities that are not separate, and return the labels, (cells,).

    `neighbors` are those of `points` (cells, components), `size_factors` is (cells,), and `loadings` is (genes,
    components). A higher `resolution` gives more clusters. The labels may have gaps: see `relabel_by_size`.
    """
    # Nodes are numbered in `locality_order`, so that nodes that are visited together are close in memory.
    graph = build_shared_neighbor_graph(neighbors.renumber_indices())
    communities = np.empty(len(points), np.int64)
    leiden_resolution = _OVERCLUSTERING_FACTOR * resolution
    communities[neighbors.locality_order] = find_leiden_communities(graph, leiden_resolution, rng, progress)
    communities = _reassign_outliers(communities, neighbors)
    return _merge_unseparated_communities(communities, points, size_factors, loadings, neighbors, resolution, rng)


def _reassign_outliers(communities: Indices, neighbors: Neighbors) -> Indices:
    """Move each cell of a tiny one of `communities` (cells,) to that of its nearest neighbor in a larger one."""
    is_outlier = np.bincount(communities)[communities] < _MIN_SIZE_PER_NEIGHBOR * neighbors.indices.shape[1]
    candidates = neighbors.indices[is_outlier]
    nearest = candidates[np.arange(len(candidates)), is_outlier[candidates].argmin(axis=1)]
    reassigned = communities.copy()
    reassigned[is_outlier] = communities[nearest]
    return np.unique(reassigned, return_inverse=True)[1]


def _merge_unseparated_communities(
    communities: Indices,
    points: Singles,
    size_factors: Floats,
    loadings: Singles,
    neighbors: Neighbors,
    resolution: float,
    rng: np.random.Generator,
) -> Indices:
    """Merge adjacent `communities` (cells,) that fail the separation test, the least separate first; return the labels.

    Modularity splits a cell type that is a large fraction of the cells, even if it is homogeneous.
    """
    n_communities = communities.max() + 1
    if n_communities > _MAX_COMMUNITIES_TO_MERGE:
        return communities
    edge_counts = _count_edges(communities, neighbors)
    # Each community lists its cells by their position in one random order, so any prefix is a random sample.
    shuffled_cells = rng.permutation(len(communities))
    members = split_by_label(communities[shuffled_cells])
    mean_squares = np.einsum("ij,ij->j", points, points) / len(points)
    scale, loadings = 1 / max(float(mean_squares.sum()), 1e-20) ** 0.5, emphasize_markers(loadings, mean_squares)

    def sample_community(community: int, sample_size: int) -> GroupSample:
        cells = shuffled_cells[members[community][:sample_size]]
        return GroupSample(scale * points[cells], np.log(size_factors[cells]), len(members[community]))

    merged_labels = np.arange(n_communities)
    scores = np.full((n_communities, n_communities), np.nan)  # NaN until the pair has been tested
    while True:
        edge_fractions = edge_counts / np.maximum(edge_counts + np.diag(edge_counts), 1)
        is_adjacent = np.triu(edge_fractions * edge_fractions.T, 1) > _MIN_CONNECTIVITY**2
        for first, second in np.argwhere(is_adjacent & np.isnan(scores)):
            first_size, second_size = compute_sample_sizes(len(members[first]), len(members[second]))
            samples = sample_community(first, first_size), sample_community(second, second_size)
            scores[first, second] = score_separation(*samples, loadings)
        adjacent_scores = np.where(is_adjacent, scores, np.inf)
        target, source = np.unravel_index(adjacent_scores.argmin(), scores.shape)
        if adjacent_scores[target, source] * np.sqrt(resolution) > 1:
            return merged_labels[communities]
        edge_counts[target] += edge_counts[source]
        edge_counts[:, target] += edge_counts[:, source]
        edge_counts[source] = edge_counts[:, source] = 0
        scores[target] = scores[:, target] = np.nan
        members[target] = np.sort(np.append(members[target], members[source]))
        merged_labels[merged_labels == source] = target


def _count_edges(communities: Indices, neighbors: Neighbors) -> Indices:
    """Count the neighbor edges between communities, as a symmetric (communities, communities) matrix.

    The farther neighbors of a small community's cells necessarily lie outside it, so they are not counted.
    """
    sizes = np.bincount(communities)
    max_ranks = np.ceil(sizes * _MAX_NEIGHBOR_RANK_FRACTION)
    flat_counts = np.zeros(len(sizes) ** 2, np.int64)
    for start in range(0, len(communities), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        cell_communities, pair_codes = communities[chunk, None], communities[neighbors.indices[chunk]]
        pair_codes += cell_communities * len(sizes)
        is_counted = np.arange(pair_codes.shape[1]) < max_ranks[cell_communities]
        flat_counts += np.bincount(pair_codes[is_counted], minlength=len(flat_counts))
    directed_counts = flat_counts.reshape(len(sizes), -1)
    return directed_counts + directed_counts.T


def relabel_by_size(labels: Indices) -> Indices:
    """Renumber the cluster `labels` (cells,) from 0, in order of decreasing cluster size."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
