"""t-SNE (van der Maaten and Hinton 2008), with a learning rate proportional to the cell count (Belkina et al. 2019)."""

from collections.abc import Sequence

import numpy as np

from countwise_engine.arrays import Singles
from countwise_engine.progress import Progress
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.affinities import compute_tsne_affinities
from countwise_engine.single_cell.barnes_hut import BarnesHutTree
from countwise_engine.single_cell.graph import Graph, build_undirected_graph
from countwise_engine.single_cell.inverted_file import PointIndices
from countwise_engine.single_cell.neighbors import Neighbors, find_neighbors

_MIN_PERPLEXITY, _MAX_PERPLEXITY = 15, 30
_NEIGHBORS_PER_PERPLEXITY = 2
_EXAGGERATION_SCHEDULE = [12.0] * 50 + [1.0] * 200  # one value per iteration
_MIN_REFINEMENT_ITERATIONS, _MAX_REFINEMENT_ITERATIONS = 12, 40
_REFINEMENT_BUDGET = 2_500_000  # iterations × points
_SCALE_EXPONENT = 0.4  # The width of a converged embedding grows with about this power of the number of points.
_MOMENTUM = 0.8
_MAX_STEP = 5.0
_CHUNK_SIZE = 1024


def fit_tsne(
    points: Singles,
    initial_embedding: Singles,
    rng: np.random.Generator,
    progress: Progress,
    sample_fraction: float = 1,
) -> Singles:
    """Embed `points` (points, dimensions), starting from `initial_embedding` (points, 2) of standard deviation 1.

    If they are a `sample_fraction` of the cells, each neighbor represents several cells, so the perplexity is lower.
    """
    n_neighbors = int(_NEIGHBORS_PER_PERPLEXITY * max(sample_fraction * _MAX_PERPLEXITY, _MIN_PERPLEXITY))
    neighbors = find_neighbors(points, n_neighbors, rng, lambda fraction: progress(0.1 * fraction))
    graph = _build_affinity_graph(neighbors.indices, neighbors.squared_distances)
    return _optimize_embedding(
        initial_embedding * 1e-4, graph, _EXAGGERATION_SCHEDULE, lambda fraction: progress(0.1 + 0.9 * fraction)
    )


def refine_tsne(embedding: Singles, neighbors: Neighbors, sample_size: int, progress: Progress) -> Singles:
    """Continue t-SNE on all points of `embedding` (points, 2), which was interpolated from `sample_size` of them.

    A few iterations on the points' `neighbors` restore the local structure that interpolation can't.
    """
    scale = (len(embedding) / sample_size) ** _SCALE_EXPONENT
    # Points are numbered in `locality_order`, so that neighbors are close in memory.
    order, iteration_count = neighbors.locality_order, count_refinement_iterations(len(embedding))
    graph = _build_affinity_graph(neighbors.renumber_indices(), neighbors.squared_distances[order])
    refined = np.empty_like(embedding)
    refined[order] = _optimize_embedding(embedding[order] * scale, graph, [1.0] * iteration_count, progress)
    return refined


def count_refinement_iterations(n_points: int) -> int:
    """Return the number of iterations that `refine_tsne` runs on `n_points`."""
    return min(max(_REFINEMENT_BUDGET // n_points, _MIN_REFINEMENT_ITERATIONS), _MAX_REFINEMENT_ITERATIONS)


def _build_affinity_graph(neighbor_indices: PointIndices, squared_distances: Singles) -> Graph:
    perplexity = max(neighbor_indices.shape[1] / _NEIGHBORS_PER_PERPLEXITY, 1)
    affinities = compute_tsne_affinities(squared_distances, perplexity)
    return build_undirected_graph(neighbor_indices, affinities / np.float32(2))


def _optimize_embedding(
    embedding: Singles, graph: Graph, exaggerations: Sequence[float], progress: Progress
) -> Singles:
    """Update `embedding` in place with one iteration for each of `exaggerations`, and return it."""
    tree = BarnesHutTree(len(embedding))
    velocity, gains = np.zeros_like(embedding), np.ones_like(embedding)
    for iteration, exaggeration in enumerate(exaggerations):
        progress(iteration / len(exaggerations))
        attraction = _compute_attraction(graph, embedding)
        gradient = attraction - len(embedding) / exaggeration * tree.compute_repulsion(embedding)
        _apply_gradient(gradient, gains, velocity, embedding)
    return embedding


def _compute_attraction(graph: Graph, embedding: Singles) -> Singles:
    forces = np.empty_like(embedding)
    map_chunks(lambda start, stop: _sum_attraction(graph, embedding, start, stop, forces), len(embedding), _CHUNK_SIZE)
    return forces


@kernel
def _sum_attraction(graph: Graph, embedding: Singles, start: int, stop: int, forces: Singles) -> None:
    indptr, indices, weights = graph
    # Copying the neighbors' positions, each as one uint64, is twice as fast as gathering them in the vectorized loop.
    positions, first_edge = embedding.reshape(-1).view(np.uint64), np.uint64(indptr[start])
    neighbor_positions = np.empty(indptr[stop] - indptr[start], np.uint64)
    for edge in range(first_edge, np.uint64(indptr[stop])):
        neighbor_positions[edge - first_edge] = positions[indices[edge]]
    coordinates = neighbor_positions.view(np.float32)
    for point in range(start, stop):
        x, y = embedding[point, 0], embedding[point, 1]
        force_x = force_y = np.float32(0)
        for edge in range(np.uint64(indptr[point]), np.uint64(indptr[point + 1])):
            slot = np.uint64(2) * (edge - first_edge)
            dx, dy = x - coordinates[slot], y - coordinates[slot + np.uint64(1)]
            attraction = weights[edge] / (np.float32(1) + dx * dx + dy * dy)
            force_x += attraction * dx
            force_y += attraction * dy
        forces[point, 0], forces[point, 1] = force_x, force_y


@kernel
def _apply_gradient(gradient: Singles, gains: Singles, velocity: Singles, embedding: Singles) -> None:
    """Take one gradient descent step with momentum. A coordinate's gain increases while it keeps its direction."""
    for point in range(len(embedding)):
        for axis in range(2):
            derivative, step, gain = gradient[point, axis], velocity[point, axis], gains[point, axis]
            gain = gain + 0.2 if derivative * step < 0 else max(0.8 * gain, 0.01)
            step = min(max(_MOMENTUM * step - gain * derivative, -_MAX_STEP), _MAX_STEP)
            gains[point, axis], velocity[point, axis] = gain, step
            embedding[point, axis] += step
