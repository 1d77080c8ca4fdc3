"""Remove batch effects from principal component scores by the method of Harmony (Korsunsky et al. 2019).

Cells are soft-assigned to many small clusters, with a penalty that favors a mixture of batches in each cluster. The
offset of each batch within each cluster is then subtracted, and the two steps alternate. Unlike in Harmony, an offset
is applied only as far as the batch's other cell types confirm it. The (cells, clusters) matrix of responsibilities is
never stored: it is recomputed in chunks and summed.
"""

from collections.abc import Callable, Sequence

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.progress import Progress
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.kmeans import initialize_kmeans_plusplus, normalize_rows, refine_centers, sample_rows
from countwise_engine.single_cell.partition import split_by_label
from countwise_engine.stats.labels import encode_combinations

_MAX_CLUSTERS = 100
_CELLS_PER_CLUSTER = 30
_SIGMA = 0.1  # the bandwidth of the soft assignment
_THETA = 2.0  # the strength of the diversity penalty
# The ridge penalty per expected cell. It shrinks the offset of a batch that is nearly absent from a cluster to zero.
_RIDGE_PENALTY = 0.1
_ITERATION_COUNT = 8
_BACKFITTING_ITERATION_COUNT = 5
# Two groups of cells are unrelated if their squared distance exceeds the variance between all clusters. An effect is
# applied in full if the unrelated groups of its level predict this fraction of it.
_FULL_SUPPORT_SLOPE = 0.25
_MIN_SUPPORT = 0.05
_PRIOR_FRACTION = 0.3  # of a level's cells; the prediction is halved if only this many are unrelated and shared
_CLUSTER_UPDATES_PER_ITERATION = 4
_INITIALIZATION_SAMPLE_SIZE = 20_000
_CHUNK_SIZE = 2048


def correct_batches(
    scores: Singles, variables: Sequence[Indices], rng: np.random.Generator, progress: Progress
) -> Singles:
    """Return `scores` (cells, components) without the additive effects of the batch `variables`.

    Each variable (cells,) is numbered from 0 without gaps, and has at least two levels.
    """
    sample = normalize_rows(sample_rows(scores, _INITIALIZATION_SAMPLE_SIZE, rng))
    n_clusters = min(max(len(scores) // _CELLS_PER_CLUSTER, 1), _MAX_CLUSTERS)
    centers = refine_centers(sample, initialize_kmeans_plusplus(sample, n_clusters, rng), max_iterations=10)
    model = _HarmonyModel(scores, variables, normalize_rows(centers))
    for iteration in range(_ITERATION_COUNT):
        progress(iteration / _ITERATION_COUNT)
        for _ in range(_CLUSTER_UPDATES_PER_ITERATION):
            model.update_clusters()
        model.update_corrected_scores()
    return model.corrected_scores


class _HarmonyModel:
    """A batch is a combination of the variables' levels."""

    def __init__(self, scores: Singles, variables: Sequence[Indices], centers: Singles) -> None:
        self.corrected_scores = scores.copy()
        self._scores, self._centers = scores, centers
        batches, first_cells = encode_combinations(variables, len(scores))
        self._batch_levels = [levels[first_cells] for levels in variables]  # each (batches,)
        self._batch_fractions = np.bincount(batches)[:, None] / len(batches)
        self._log_diversity_weights = np.zeros((len(first_cells), len(centers)), np.float32)
        self._chunks = [
            (batch, cells[start : start + _CHUNK_SIZE])
            for batch, cells in enumerate(split_by_label(batches))
            for start in range(0, len(cells), _CHUNK_SIZE)
        ]

    def update_clusters(self) -> None:
        """Update the centers, and increase the weight of each level in the clusters where it is underrepresented."""
        observed, sums = self._sum_by_batch_and_cluster(self.corrected_scores)
        self._centers = normalize_rows(sums.sum(axis=0).astype(np.float32))
        target = np.zeros(observed.shape)
        for levels in self._batch_levels:
            level_observed, expected = _sum_by_level(observed, levels), self._compute_expected(observed, levels)
            target += _THETA * np.log((expected + 1) / (level_observed + 1))[levels]
        # The step is damped because all cells are reassigned at once, and a full step would overshoot.
        self._log_diversity_weights += (target - self._log_diversity_weights) / (1 + _THETA)

    def update_corrected_scores(self) -> None:
        """Regress the original scores on the variables in each cluster, by backfitting, and subtract their effects."""
        observed, sums = self._sum_by_batch_and_cluster(self._scores)
        offsets = np.zeros(sums.shape, np.float32)  # (batches, clusters, components)
        effects = [np.zeros_like(offsets) for _ in self._batch_levels]
        for _ in range(_BACKFITTING_ITERATION_COUNT if len(effects) > 1 else 1):
            for effect, levels in zip(effects, self._batch_levels, strict=True):
                offsets -= effect
                effect[:] = self._fit_effect(observed, sums - observed[:, :, None] * offsets, levels)[levels]
                offsets += effect

        def subtract_offsets(batch: int, cells: Indices, responsibilities: Singles) -> None:
            self.corrected_scores[cells] = self._scores[cells] - responsibilities @ offsets[batch]

        self._map_responsibilities(subtract_offsets)

    def _fit_effect(self, observed: Floats, sums: Floats, levels: Indices) -> Floats:
        """Return one variable's effects (levels, clusters, components), with a ridge penalty but a free intercept."""
        penalty = _RIDGE_PENALTY * self._compute_expected(observed, levels)[:, :, None] + 1e-6
        sizes, sums = _sum_by_level(observed, levels)[:, :, None], _sum_by_level(sums, levels)
        shrinkage = penalty / (sizes + penalty)
        intercepts = (shrinkage * sums).sum(axis=0) / ((shrinkage * sizes).sum(axis=0) + 1e-12)
        effects = (sums - sizes * intercepts) / (sizes + penalty)
        return effects * _compute_support(effects, sums / (sizes + 1e-12), sizes[:, :, 0])[:, :, None]

    def _compute_expected(self, observed: Floats, levels: Indices) -> Floats:
        """Return the cell counts (levels, clusters) that are expected if level and cluster are independent."""
        return _sum_by_level(self._batch_fractions, levels) * observed.sum(axis=0)

    def _sum_by_batch_and_cluster(self, values: Singles) -> tuple[Floats, Floats]:
        """Return the summed responsibilities (batches, clusters) and the sums of `values` weighted by them."""
        observed = np.zeros(self._log_diversity_weights.shape)
        sums = np.zeros((*observed.shape, values.shape[1]))

        def sum_chunk(batch: int, cells: Indices, responsibilities: Singles) -> tuple[int, Singles, Singles]:
            return batch, responsibilities.sum(axis=0), responsibilities.T @ values[cells]

        for batch, chunk_observed, chunk_sums in self._map_responsibilities(sum_chunk):
            observed[batch] += chunk_observed
            sums[batch] += chunk_sums
        return observed, sums

    def _map_responsibilities[Result](self, function: Callable[[int, Indices, Singles], Result]) -> list[Result]:
        """Call `function(batch, cells, responsibilities)` on each chunk, and return the results in order."""

        def process_chunk(chunk_index: int, _: int) -> Result:
            batch, cells = self._chunks[chunk_index]
            responsibilities = normalize_rows(self.corrected_scores[cells]) @ (2 / _SIGMA * self._centers.T)
            # exp can't overflow float32: cosines are at most 1, and the cell count bounds the diversity weights.
            responsibilities += self._log_diversity_weights[batch]
            np.exp(responsibilities, out=responsibilities)
            responsibilities /= responsibilities.sum(axis=1, keepdims=True)
            return function(batch, cells, responsibilities)

        return map_chunks(process_chunk, len(self._chunks), 1)


def _compute_support(effects: Floats, means: Floats, sizes: Floats) -> Floats:
    """Return the fraction of each of `effects` (levels, clusters, components) to apply, (levels, clusters).

    `means` and `sizes` are those of each level's cells in each cluster. A batch effect also appears in the level's
    unrelated cell types. The difference between two similar types that are in different batches does not.
    """
    cluster_sizes = sizes.sum(axis=0) + 1e-12
    centroids = (sizes[:, :, None] * means).sum(axis=0) / cluster_sizes[:, None]
    variance = np.average(np.square(centroids).sum(axis=1), weights=cluster_sizes)
    squared_norms = np.square(means).sum(axis=2)
    squared_distances = squared_norms[:, :, None] + squared_norms[:, None, :] - 2 * means @ means.mT
    shared_sizes = sizes * (1 - sizes / cluster_sizes)  # 0 in a cluster that has only one level
    weights = (squared_distances > variance) * shared_sizes[:, None, :]
    level_sizes = sizes.sum(axis=1)[:, None, None]
    weights /= weights.sum(axis=2, keepdims=True) + _PRIOR_FRACTION * level_sizes * (1 - level_sizes / sizes.sum())
    slopes = (weights @ effects * effects).sum(axis=2) / (np.square(effects).sum(axis=2) + 1e-20)
    return np.clip(slopes / _FULL_SUPPORT_SLOPE, _MIN_SUPPORT, 1)


def _sum_by_level(values: Floats, levels: Indices) -> Floats:
    """Sum the first axis of `values` (batches, ...) by the batches' `levels`."""
    return np.stack([values[batches].sum(axis=0) for batches in split_by_label(levels)])
