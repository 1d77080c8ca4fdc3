"""Approximate nearest neighbors from an inverted file index whose lists are k-means clusters.

The number of lists that a query probes is tuned on the exact neighbors of one sample of queries. Recall is estimated on
a second sample.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from countwise_engine.arrays import Indices, Singles
from countwise_engine.progress import Progress
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.inverted_file import InvertedFileIndex, PointIndices
from countwise_engine.single_cell.kmeans import find_nearest_centers, refine_centers, sample_rows

_MAX_EXACT_SEARCH_PAIRS = 5000**2  # points × queries
_MIN_MEAN_LIST_SIZE = 200  # points; a list is padded to a multiple of 64
_TARGET_RECALL = 0.95
_MAX_CANDIDATES_PER_QUERY = 30_000  # Keeps the run time linear in the number of points.
_QUERY_SAMPLE_SIZE = 400
_TRAINING_POINTS_PER_LIST = 50
_CHUNK_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class Neighbors:
    """The result of a k-nearest-neighbor search."""

    indices: PointIndices  # (queries, k), nearest first
    squared_distances: Singles  # (queries, k)
    locality_order: Indices  # (queries,), a permutation in which consecutive queries tend to be close
    recall: float  # the estimated fraction of the exact neighbors that was found

    def renumber_indices(self) -> PointIndices:
        """Return `indices` for the points in `locality_order`, numbered in that order. Each point is a query."""
        return np.argsort(self.locality_order).astype(np.uint32)[self.indices[self.locality_order]]


def find_neighbors(
    points: Singles, k: int, rng: np.random.Generator, progress: Progress, queries: Singles | None = None
) -> Neighbors:
    """Find the `k` rows of `points` (points, dimensions) that are nearest to each of `queries` (queries, dimensions).

    Without `queries`, each point is a query and is excluded from its own neighbors. `k` is capped at the number of
    available points.
    """
    searcher = _NeighborSearcher(points, queries, k, rng)
    n_queries, n_lists = len(searcher.queries), len(searcher.centers)
    tuning_queries, test_queries = rng.integers(n_queries, size=(2, _QUERY_SAMPLE_SIZE))
    n_probes = searcher.tune_probe_count(tuning_queries) if n_lists > 1 else 1
    indices = np.empty((n_queries, searcher.k), np.uint32)
    squared_distances = np.empty((n_queries, searcher.k), np.float32)
    # Sort the queries by their nearest list, so that the queries of a chunk probe the same lists.
    query_lists = searcher.list_labels if queries is None else find_nearest_centers(queries, searcher.centers)
    order = np.argsort(query_lists, kind="stable")

    def search_chunk(start: int, stop: int) -> None:
        chunk = order[start:stop]
        indices[chunk], squared_distances[chunk] = searcher.search(chunk, n_probes)
        progress(start / n_queries)

    map_chunks(search_chunk, n_queries, _CHUNK_SIZE)
    # Recall compares distances and not indices, so that either of two tied points counts as correct.
    _, exact_squared_distances = searcher.search(test_queries)
    recall = np.mean(squared_distances[test_queries] <= exact_squared_distances.max(axis=1, keepdims=True))
    return Neighbors(indices=indices, squared_distances=squared_distances, locality_order=order, recall=float(recall))


class _NeighborSearcher:
    """An index of the points, and a second index of the list centers that selects the lists to probe."""

    def __init__(self, points: Singles, queries: Singles | None, k: int, rng: np.random.Generator) -> None:
        self._excludes_self = queries is None
        self.queries = points if queries is None else queries
        self.k = min(k, len(points) - self._excludes_self)
        is_exact = len(points) * len(self.queries) <= _MAX_EXACT_SEARCH_PAIRS
        n_lists = 1 if is_exact else max(min(isqrt(len(points)), len(points) // _MIN_MEAN_LIST_SIZE), 1)
        training_points = sample_rows(points, n_lists * _TRAINING_POINTS_PER_LIST, rng)
        centers = _order_by_locality(refine_centers(training_points, training_points[:n_lists], max_iterations=6))
        nonempty_lists, self.list_labels = np.unique(find_nearest_centers(points, centers), return_inverse=True)
        self.centers = centers[nonempty_lists]
        max_norm = float(max(np.einsum("ij,ij->i", rows, rows).max() for rows in (points, self.queries))) ** 0.5
        self._point_index = InvertedFileIndex(points, self.list_labels, max_norm)
        self._center_index = InvertedFileIndex(self.centers, np.zeros(len(nonempty_lists), np.int64), max_norm)

    def tune_probe_count(self, query_indices: Indices) -> int:
        """Return the number of probes that reaches `_TARGET_RECALL` on `query_indices`, within the candidate limit."""
        exact_neighbors, _ = self.search(query_indices)
        list_sizes = self._point_index.list_sizes
        lists_by_distance, _ = self._center_index.search(self.queries[query_indices], len(list_sizes))
        list_ranks = np.take_along_axis(lists_by_distance.argsort(axis=1), self.list_labels[exact_neighbors], axis=1)
        max_rank = np.searchsorted(list_sizes[lists_by_distance].mean(axis=0).cumsum(), _MAX_CANDIDATES_PER_QUERY)
        # The probed lists must contain k neighbors even if they are the smallest lists.
        min_rank = np.searchsorted(np.sort(list_sizes).cumsum(), self.k + self._excludes_self)
        return 1 + int(max(min(np.quantile(list_ranks, _TARGET_RECALL), max_rank), min_rank))

    def search(self, query_indices: Indices, n_probes: int | None = None) -> tuple[PointIndices, Singles]:
        """Return neighbor indices and squared distances from each query's `n_probes` nearest lists, or all lists."""
        queries = self.queries[query_indices]
        probed_lists = None if n_probes is None else self._center_index.search(queries, n_probes)[0]
        return self._point_index.search(queries, self.k, probed_lists, query_indices if self._excludes_self else None)


def _order_by_locality(centers: Singles) -> Singles:
    """Sort `centers` in dendrogram order, which gives cache locality to the search and to users of `locality_order`."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    return centers[leaves_list(linkage(centers, "ward"))] if len(centers) > 1 else centers
