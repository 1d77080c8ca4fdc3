"""Score the doublets of one library, by a classifier of simulated doublets against observed cells.

The design follows scDblFinder (Germain et al. 2021). Pairs of cells are summed, and a logistic regression learns to
tell the sums from the cells, by their principal components, their depth and the simulated fraction of their neighbors.
With equally many of each, its odds estimate the ratio of the doublets' density to that of all cells, so that the odds
times the library's doublet rate is the probability that a cell is a doublet. A cluster that is the sum of two
others is called as a whole.
"""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices, Mask, Singles
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.cell_counts import CellCounts
from countwise_engine.single_cell.doublet_clusters import find_doublet_clusters
from countwise_engine.single_cell.eigenvectors import compute_leading_eigenpairs
from countwise_engine.single_cell.expression import NormalizedExpression, compute_gene_moments
from countwise_engine.single_cell.gene_subset import read_gene_subset
from countwise_engine.single_cell.inverted_file import PointIndices
from countwise_engine.single_cell.kmeans import (
    find_nearest_centers,
    initialize_kmeans_plusplus,
    normalize_rows,
    refine_centers,
)
from countwise_engine.single_cell.neighbors import find_neighbors

MIN_LIBRARY_SIZE = 100  # cells; a smaller library has too few to train on
_MAX_SAMPLE_SIZE = 3000  # cells to train on, and as many simulated doublets
_GENE_SELECTION_SAMPLE_SIZE = 500  # cells
_GENE_COUNT = 512  # the most abundant ones, which carry most of a single cell's information
_COMPONENT_COUNT = 20
_NEIGHBOR_COUNTS = (10, 30)
_DEPTH_WEIGHT = 0.3  # of the log total count in distances, beside components of unit norm
_THINNED_FRACTION = 0.25  # of simulated doublets; real ones often have fewer counts than two whole cells
_RIDGE_PENALTY = 1e-4  # per training point
_NEWTON_STEP_COUNT = 7
_RATE_QUANTILE = 0.5
_MIN_DOUBLET_RATE, _MAX_DOUBLET_RATE = 0.02, 0.25
_MIXED_HETEROTYPIC_FRACTION = 0.5  # With fewer pairs of distinct types, the maximum rate is proportionally lower.
_MAX_DISTINCT_SIMILARITY = 0.95  # the Bhattacharyya coefficient of two types' profiles
_MIN_DOUBLET_PROBABILITY = 0.4  # under a half, as a retained doublet does more harm than a dropped singlet
_MAX_CLUSTER_COUNT, _CELLS_PER_CLUSTER = 24, 40
# If the classifier calls more of a cluster, random pairing explains its doublets, and its other cells may be singlets.
_MAX_CALLED_FRACTION = 0.2
_CHUNK_SIZE, _THINNING_CHUNK_SIZE = 512, 128  # cells


@dataclass(frozen=True, kw_only=True)
class DoubletScores:
    """Arrays of shape (cells,)."""

    scores: Floats  # from 0 to 1; a cell over 0.5 is called a doublet
    is_doublet: Mask


@dataclass(frozen=True, kw_only=True)
class _Projection:
    """Maps cells to points: principal components of unit norm, then the log total count and the log detected genes."""

    mean_total: float
    mean: Singles  # (genes,)
    loadings: Singles  # (genes, components)

    def apply(self, logs: Singles, totals: Floats | Indices) -> Singles:
        """Project `logs` (cells, genes), the log-normalized expression of cells with `totals` (cells,)."""
        components = normalize_rows(logs) @ self.loadings - self.mean @ self.loadings
        depths = np.log(totals / self.mean_total), np.log1p(np.count_nonzero(logs, axis=1))
        return np.column_stack([normalize_rows(components), *depths]).astype(np.float32)


def score_doublets(
    counts: CellCounts, cell_indices: Indices, totals: Indices, rng: np.random.Generator
) -> DoubletScores:
    """Score the cells of one library, at ascending `cell_indices`, whose positive total counts are `totals` (cells,).

    Every cell of a library smaller than `MIN_LIBRARY_SIZE` gets the score 0.
    """
    n_cells = len(cell_indices)
    if n_cells < MIN_LIBRARY_SIZE:
        return DoubletScores(scores=np.zeros(n_cells), is_doublet=np.zeros(n_cells, bool))
    order = rng.permutation(n_cells)
    sample, others = np.sort(order[:_MAX_SAMPLE_SIZE]), np.sort(order[_MAX_SAMPLE_SIZE:])
    genes = _select_abundant_genes(counts, cell_indices[np.sort(order[:_GENE_SELECTION_SAMPLE_SIZE])])
    observed = read_gene_subset(counts, cell_indices[sample], genes)
    simulated, simulated_totals = _simulate_doublets(observed, totals[sample], rng)
    training_totals, mean_total = np.r_[totals[sample], simulated_totals], float(totals.mean())
    logs = np.log(1 + np.vstack([observed, simulated]) * (mean_total / training_totals[:, None]).astype(np.float32))
    projection = _fit_projection(logs, mean_total)
    points, is_simulated = projection.apply(logs, training_totals), np.repeat([False, True], len(sample))

    def compute_features(queries: Singles | None) -> Singles:
        scaled_queries = None if queries is None else _scale_for_search(queries)
        neighbors = find_neighbors(
            _scale_for_search(points), max(_NEIGHBOR_COUNTS), rng, lambda _: None, scaled_queries
        )
        return _build_features(points if queries is None else queries, neighbors.indices, points, is_simulated)

    def project_chunk(start: int, stop: int) -> Singles:
        chunk = others[start:stop]
        chunk_logs = read_gene_subset(counts, cell_indices[chunk], genes, totals[chunk] / mean_total)
        return projection.apply(chunk_logs, totals[chunk])

    features = compute_features(None)
    coefficients = _fit_logistic_regression(features, is_simulated)
    log_odds, training_log_odds = np.empty(n_cells), features @ coefficients
    cell_points = np.empty((n_cells, points.shape[1]), np.float32)
    log_odds[sample], cell_points[sample] = training_log_odds[~is_simulated], points[~is_simulated]
    if len(others):
        cell_points[others] = np.vstack(map_chunks(project_chunk, len(others), _CHUNK_SIZE))
        log_odds[others] = compute_features(cell_points[others]) @ coefficients

    # Nearly all cells that outscore the median simulated doublet are doublets, and they are half of all doublets.
    n_above = np.count_nonzero(log_odds > np.quantile(training_log_odds[is_simulated], _RATE_QUANTILE))
    # That doesn't hold in a library of one type, whose deepest singlets look like doublets.
    clusters = _cluster_cells(cell_points[:, :-2], sample, rng)
    heterotypic_fraction = _compute_heterotypic_fraction(observed, clusters[sample])
    max_rate = _MAX_DOUBLET_RATE * min(heterotypic_fraction / _MIXED_HETEROTYPIC_FRACTION, 1)
    doublet_rate = max(min(n_above / n_cells / (1 - _RATE_QUANTILE), max_rate), _MIN_DOUBLET_RATE)
    # The estimated probability can exceed 1. This map to (0, 1) keeps the cells' order, and puts the threshold at 0.5.
    ratios = doublet_rate * np.exp(np.minimum(log_odds, 30)) / _MIN_DOUBLET_PROBABILITY
    for cluster in np.flatnonzero(find_doublet_clusters(observed, clusters[sample])):
        is_member = clusters == cluster
        # Damaged cells can look like a sum too, but they are not deep.
        if np.mean(ratios[is_member] > 1) < _MAX_CALLED_FRACTION and np.median(totals[is_member]) > np.median(totals):
            ratios[is_member] += 1
    scores = ratios / (1 + ratios)
    return DoubletScores(scores=scores, is_doublet=scores > 0.5)


def _cluster_cells(components: Singles, sample: Indices, rng: np.random.Generator) -> Indices:
    """Fit k-means to the rows `sample` of `components` (cells, components), and return the labels of all cells."""
    points, n_clusters = components[sample], min(len(sample) // _CELLS_PER_CLUSTER, _MAX_CLUSTER_COUNT)
    centers = refine_centers(points, initialize_kmeans_plusplus(points, n_clusters, rng), max_iterations=10)
    return find_nearest_centers(components, centers)


def _compute_heterotypic_fraction(counts: Singles, labels: Indices) -> float:
    """Return the fraction of pairs of cells of `counts` (cells, genes) whose clusters `labels` are distinct types."""
    membership = np.equal.outer(np.unique(labels), labels).astype(np.float32)
    roots, fractions = normalize_rows(np.sqrt(membership @ counts)), membership.mean(axis=1)
    return float(fractions @ (roots @ roots.T < _MAX_DISTINCT_SIMILARITY) @ fractions)


def _select_abundant_genes(counts: CellCounts, cell_indices: Indices) -> Indices:
    expression = NormalizedExpression(counts=counts, cell_indices=cell_indices, size_factors=np.ones(len(cell_indices)))
    abundances = compute_gene_moments(expression, lambda _: None).sums
    return np.argsort(-abundances, kind="stable")[:_GENE_COUNT]


def _simulate_doublets(counts: Singles, totals: Indices, rng: np.random.Generator) -> tuple[Singles, Floats]:
    """Sum as many random pairs of rows of `counts` (cells, genes) as it has, and return the sums and their totals."""
    first, second = rng.integers(len(counts), size=(2, len(counts)))
    sums, sum_totals = counts[first] + counts[second], (totals[first] + totals[second]).astype(float)
    retention = rng.uniform(0.5, 1, int(_THINNED_FRACTION * len(counts)))
    thinned_rngs = rng.spawn(len(retention) // _THINNING_CHUNK_SIZE + 1)

    def thin_chunk(start: int, stop: int) -> None:
        chunk_rng = thinned_rngs[start // _THINNING_CHUNK_SIZE]
        sums[start:stop] = chunk_rng.binomial(sums[start:stop].astype(np.int64), retention[start:stop, None])

    map_chunks(thin_chunk, len(retention), _THINNING_CHUNK_SIZE)
    sum_totals[: len(retention)] *= retention
    return sums, sum_totals


def _fit_projection(logs: Singles, mean_total: float) -> _Projection:
    values = normalize_rows(logs)
    mean = values.mean(axis=0)
    values -= mean
    _, loadings = compute_leading_eigenpairs((values.T @ values).astype(np.float64), min(_COMPONENT_COUNT, len(mean)))
    return _Projection(mean_total=mean_total, mean=mean, loadings=loadings.astype(np.float32))


def _scale_for_search(points: Singles) -> Singles:
    return np.column_stack([points[:, :-2], _DEPTH_WEIGHT * points[:, -2]])


def _build_features(queries: Singles, neighbors: PointIndices, points: Singles, is_simulated: Mask) -> Singles:
    """Return the predictors of `queries`, whose `neighbors` index `points`. The last column is the intercept."""
    is_simulated_neighbor = is_simulated[neighbors]
    columns = [queries]
    for k in _NEIGHBOR_COUNTS:
        simulated_counts = is_simulated_neighbor[:, :k].sum(axis=1)
        columns.append(np.log((simulated_counts + 0.5) / (k - simulated_counts + 0.5)))
    observed_counts = (~is_simulated_neighbor).sum(axis=1)
    for column in (-2, -1):  # depth, relative to the observed neighbors
        neighbor_sums = np.where(is_simulated, 0, points[:, column])[neighbors].sum(axis=1)
        expected = (neighbor_sums + points[~is_simulated, column].mean()) / (observed_counts + 1)
        columns.append(queries[:, column] - expected)
    return np.column_stack([*columns, np.ones(len(queries))]).astype(np.float32)


def _fit_logistic_regression(features: Singles, labels: Mask) -> Floats:
    """Return the coefficients (features,) by Newton's method, with a ridge penalty on the standardized scale."""
    design = features.astype(np.float64)
    penalties = _RIDGE_PENALTY * len(design) * design.var(axis=0) + 1e-6
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = (1 + np.tanh(design @ coefficients / 2)) / 2
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design + np.diag(penalties)
        coefficients += np.linalg.solve(hessian, design.T @ (labels - probabilities) - penalties * coefficients)
    return coefficients
