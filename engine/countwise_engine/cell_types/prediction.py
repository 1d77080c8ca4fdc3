"""Assign the reference's types to new cells, adapting the profiles to their platform and condition.

Expectation-maximization on a sample of the cells estimates one factor per gene, which all types share. A cell's prior
comes from its neighborhood: the cells nearest to the anchor cell that it is nearest to. The other cells are then scored
in one streaming pass.
"""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.cell_types.classifier import (
    CellClassifier,
    build_score_weights,
    compute_scores,
    compute_softmax,
    limit_depth,
    normalize_profiles,
    read_damped_counts,
)
from countwise_engine.cell_types.novelty import compute_novelty
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.expression import NormalizedExpression, compute_gene_moments
from countwise_engine.single_cell.inverted_file import PointIndices
from countwise_engine.single_cell.kmeans import find_nearest_centers, normalize_rows
from countwise_engine.single_cell.neighbors import find_neighbors
from countwise_engine.single_cell.pca import compute_pca
from countwise_engine.single_cell.variable_genes import select_variable_genes

_MAX_SAMPLE_SIZE = 10_000  # cells
_MAX_ANCHOR_COUNT = 1000
_MAX_PCA_SAMPLE_SIZE = 4000  # cells
_VARIABLE_GENE_COUNT = 1000
_COMPONENT_COUNT = 30
_POOLED_CELL_COUNT = 20  # for novelty
_VOTING_CELL_COUNT = 10  # for the prior
_CELLS_PER_NEIGHBOR = 5  # In a tiny matrix, a neighborhood has at most a fifth of the cells.
_MIN_PRIOR = 0.02  # lets a cell of a rare type overrule its neighbors
_ITERATION_COUNT = 3
_FACTOR_PRIOR_COUNT = 3.0  # damped counts at a factor of 1
_MAX_CELLS_PER_TYPE = 50  # caps a type's weight in the factors, so that an abundant type doesn't set them
_NOVELTY_STEEPNESS = 6
_CHUNK_SIZE = 256  # rows


@dataclass(frozen=True, kw_only=True)
class CellPrediction:
    """The types of new cells."""

    probabilities: Singles  # (cells, types); what a row lacks of 1 is the probability of an unknown type
    novelty: Floats  # (cells,); a cell over 1 is of a type that the reference lacks


def predict_cell_types(
    classifier: CellClassifier,
    expression: NormalizedExpression,
    gene_indices: Indices,
    rng: np.random.Generator,
    components: Singles | None = None,
) -> CellPrediction:
    """Classify the cells of `expression`.

    `gene_indices` (marker genes,) gives the matrix's row for each gene of `classifier`, or -1 where it has none.
    `components` (cells, dimensions) are the cells' principal components, which are computed if they aren't provided.
    """
    counts, cell_indices, is_present = expression.counts, expression.cell_indices, gene_indices >= 0
    gene_indices, profiles = gene_indices[is_present], normalize_profiles(classifier.profiles[:, is_present])
    points = normalize_rows(
        (_compute_components(expression, rng) if components is None else components)[:, :_COMPONENT_COUNT]
    )
    sample, others = map(np.sort, np.split(rng.permutation(len(points)), [_MAX_SAMPLE_SIZE]))
    anchors = points[rng.permutation(sample)[:_MAX_ANCHOR_COUNT]]
    nearest_anchors = find_nearest_centers(points, anchors)
    neighbor_count = min(_POOLED_CELL_COUNT, 1 + len(sample) // _CELLS_PER_NEIGHBOR)
    neighborhoods = find_neighbors(points[sample], neighbor_count, rng, lambda _: None, queries=anchors).indices
    voters = neighborhoods[:, :_VOTING_CELL_COUNT]

    def compute_logits(scores: Singles, totals: Singles) -> Singles:
        return classifier.inverse_temperature * limit_depth(scores, totals, classifier.median_total)

    def classify_sample(weights: Singles) -> tuple[Singles, Singles]:
        products = np.concatenate(
            map_chunks(lambda start, stop: values[start:stop] @ weights, len(sample), _CHUNK_SIZE)
        )
        logits = compute_logits(products[:, :-1], products[:, -1])
        log_priors = np.log(compute_softmax(logits)[voters].mean(axis=1) + _MIN_PRIOR)
        return compute_softmax(logits + log_priors[nearest_anchors[sample]]), log_priors

    def read_chunk(start: int, stop: int) -> Singles:
        values[start:stop] = chunk = read_damped_counts(counts, cell_indices[sample[start:stop]], gene_indices)
        return chunk.sum(axis=1)

    values, gene_weights = np.empty((len(sample), len(gene_indices)), np.float32), classifier.gene_weights
    totals = np.concatenate(map_chunks(read_chunk, len(sample), _CHUNK_SIZE))
    pooled, known_probabilities = _pool_neighborhoods(values, neighborhoods), np.ones(len(anchors), np.float32)
    probabilities, _ = classify_sample(build_score_weights(profiles, gene_weights[is_present]))
    for _ in range(_ITERATION_COUNT):
        # Cells of an unknown type would pull the factors toward their own markers.
        cell_weights = known_probabilities[nearest_anchors[sample], None]
        adapted_profiles = _adapt_profiles(profiles, values, totals, probabilities * cell_weights)
        weights = build_score_weights(adapted_profiles, gene_weights[is_present])
        probabilities, log_priors = classify_sample(weights)
        type_fractions = probabilities[neighborhoods].mean(axis=1)
        novelty = compute_novelty(pooled, type_fractions, adapted_profiles, profiles, classifier.type_totals)
        known_probabilities = (1 / (1 + novelty**_NOVELTY_STEEPNESS)).astype(np.float32)

    cell_probabilities = np.empty((len(points), len(profiles)), np.float32)
    cell_probabilities[sample] = probabilities
    if len(others):
        logits = compute_logits(*compute_scores(counts, cell_indices[others], gene_indices, weights))
        cell_probabilities[others] = compute_softmax(logits + log_priors[nearest_anchors[others]])
    cell_probabilities *= known_probabilities[nearest_anchors, None]
    return CellPrediction(probabilities=cell_probabilities, novelty=novelty[nearest_anchors].astype(np.float64))


def _compute_components(expression: NormalizedExpression, rng: np.random.Generator) -> Singles:
    n_cells = len(expression.cell_indices)
    if n_cells < _CELLS_PER_NEIGHBOR:  # Each cell is its own neighborhood.
        return np.eye(n_cells, dtype=np.float32)
    sample = expression.sample_cells(_MAX_PCA_SAMPLE_SIZE, rng)
    variable_genes = select_variable_genes(compute_gene_moments(sample, lambda _: None), _VARIABLE_GENE_COUNT)
    return compute_pca(expression, variable_genes, _COMPONENT_COUNT, lambda _: None, sample).scores


def _adapt_profiles(profiles: Floats, values: Singles, totals: Singles, probabilities: Singles) -> Floats:
    """Multiply `profiles` (types, genes) by each gene's ratio of observed `values` (cells, genes) to expected ones.

    `totals` (cells,) are the sums of `values`, and `probabilities` is (cells, types).
    """
    type_weights = 1 / (1 + probabilities.sum(axis=0) / _MAX_CELLS_PER_TYPE)
    observed = probabilities @ type_weights @ values
    expected = (type_weights * (totals @ probabilities)) @ profiles
    return normalize_profiles(profiles * (observed + _FACTOR_PRIOR_COUNT) / (expected + _FACTOR_PRIOR_COUNT))


def _pool_neighborhoods(values: Singles, neighborhoods: PointIndices) -> Singles:
    """Sum the rows of `values` (cells, genes) in each row of `neighborhoods`, giving (neighborhoods, genes)."""
    from scipy.sparse import csr_array

    indptr = np.arange(0, neighborhoods.size + 1, neighborhoods.shape[1])
    entries = np.ones(neighborhoods.size, np.float32), neighborhoods.ravel(), indptr
    return csr_array(entries, shape=(len(neighborhoods), values.shape[0])) @ values
