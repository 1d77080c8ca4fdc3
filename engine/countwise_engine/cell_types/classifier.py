"""A multinomial model of cell types on damped counts.

With y = log(1 + count) for each marker gene, a cell's score for a type is the weighted Poisson log likelihood
Σ w (y log p - p Σ y), where p is the type's profile: the fraction of its damped counts in each gene. The damping keeps
one transcriptional burst from deciding the type, and the weights w keep many weak markers from outvoting a few strong
ones.
"""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.cell_counts import CellCounts
from countwise_engine.single_cell.gene_subset import read_gene_subset

_CHUNK_SIZE = 256  # cells
_MIN_LOG_ODDS = -40  # keeps products of probabilities from being subnormal numbers, which are slow to multiply


@dataclass(frozen=True, kw_only=True)
class CellClassifier:
    """The profiles of the reference's cell types over their marker genes."""

    profiles: Floats  # (types, marker genes), positive; each row sums to 1
    gene_weights: Floats  # (marker genes,), positive
    type_totals: Floats  # (types,), the damped counts that each profile was estimated from
    median_total: float  # the damped counts of a typical reference cell in the marker genes
    inverse_temperature: float  # calibrates the softmax of the scores

    def compute_gene_importance(self) -> Floats:
        """Return the approximate contribution (marker genes,) of each gene to the differences between scores."""
        return self.gene_weights * np.sqrt(self.profiles).var(axis=0)


def read_damped_counts(counts: CellCounts, cell_indices: Indices, gene_indices: Indices) -> Singles:
    """Return log(1 + count), (cells, genes), for ascending `cell_indices` and distinct `gene_indices`."""
    return read_gene_subset(counts, cell_indices, gene_indices, np.ones(len(cell_indices)))


def compute_scores(
    counts: CellCounts, cell_indices: Indices, gene_indices: Indices, weights: Singles
) -> tuple[Singles, Singles]:
    """Stream the cells at `cell_indices`, and score their `gene_indices` with `weights` from `build_score_weights`.

    Return the scores (cells, types), and each cell's total of damped counts in these genes, (cells,).
    """

    def score_chunk(start: int, stop: int) -> Singles:
        return read_damped_counts(counts, cell_indices[start:stop], gene_indices) @ weights

    products = np.concatenate(map_chunks(score_chunk, len(cell_indices), _CHUNK_SIZE))
    return products[:, :-1], products[:, -1]


def build_score_weights(profiles: Floats, gene_weights: Floats) -> Singles:
    """Return the weights (genes, types + 1) whose product with damped counts gives the scores and then the total.

    `profiles` is (types, genes), and `gene_weights` (genes,).
    """
    terms = gene_weights * np.log(profiles) - (profiles @ gene_weights)[:, None]
    # Centering each gene changes no difference between types, and keeps float32 sums accurate.
    weights = np.vstack([terms - terms.mean(axis=0), np.ones(profiles.shape[1])])
    return np.ascontiguousarray(weights.T, np.float32)


def limit_depth(scores: Singles, totals: Singles, median_total: float) -> Singles:
    """Scale down the `scores` (cells, types) of cells whose `totals` (cells,) exceed the reference's `median_total`.

    Scores grow with depth, but the reference can't show that a deeper cell than its own is easier to classify.
    """
    return np.multiply(scores, (median_total / np.maximum(totals, median_total))[:, None], dtype=np.float32)


def compute_softmax(logits: Singles) -> Singles:
    """Return the probabilities (cells, types) for `logits` of that shape."""
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _MIN_LOG_ODDS))
    return np.divide(odds, odds.sum(axis=1, keepdims=True), dtype=np.float32)


def normalize_profiles(values: Floats) -> Floats:
    """Scale each row of `values` (types, genes) to a sum of 1."""
    return values / values.sum(axis=1, keepdims=True)
