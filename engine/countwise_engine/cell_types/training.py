"""Train a cell type classifier in three passes over sparse counts, and cross-validate it."""

from dataclasses import dataclass, replace

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.cell_types.classifier import (
    CellClassifier,
    build_score_weights,
    compute_scores,
    compute_softmax,
    limit_depth,
    normalize_profiles,
)
from countwise_engine.poisson.calibration import fit_inverse_temperature
from countwise_engine.progress import Progress
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.expression import NormalizedExpression, compute_group_moments

_MARKERS_PER_PAIR = 100
_MAX_MARKER_COUNT = 4000
_HALF_WEIGHT_RANK = 15  # A marker of this rank in its best pair has half the weight of a pair's first marker.
_PROFILE_PRIOR_CELLS = 2
_MAX_COMPARED_TYPES = 16  # Each type is compared with its nearest types only, so that time is linear in the types.
_VARIANCE_PRIOR_CELLS = 10
_VARIANCE_OFFSET = 0.01  # keeps a gene that is detected in a few cells from having a large effect size


@dataclass(frozen=True, kw_only=True)
class CellTrainingResult:
    """A classifier, and the cross-validated probabilities of its training cells."""

    classifier: CellClassifier
    gene_indices: Indices  # (marker genes,), ascending rows of the training matrix
    held_out_probabilities: Singles  # (cells, types)


def train_cell_classifier(
    expression: NormalizedExpression, labels: Indices, folds: Indices, progress: Progress
) -> CellTrainingResult:
    """Fit the profiles of the types in `labels` (cells,), which are numbered from 0.

    `folds` (cells,) numbers at least two cross-validation folds from 0. Markers are selected again within each fold.
    """
    n_types, n_folds = int(labels.max()) + 1, int(folds.max()) + 1
    group_codes, groups = np.unique(folds * n_types + labels, return_inverse=True)
    group_folds, group_types = np.divmod(group_codes, n_types)
    normalized = compute_group_moments(expression, groups, lambda fraction: progress(0.3 * fraction))
    unscaled = replace(expression, size_factors=np.ones(len(labels)))
    damped = compute_group_moments(unscaled, groups, lambda fraction: progress(0.3 + 0.3 * fraction))

    genes = np.flatnonzero(normalized.n_detected.any(axis=0))
    membership = (group_types == np.arange(n_types)[:, None]).astype(float)
    gene_sums = normalized.sums, normalized.sums_of_squares, damped.sums
    sums_by_group = [normalized.n_cells, *(np.ascontiguousarray(sums[:, genes]) for sums in gene_sums)]
    sums_by_type = [membership @ sums for sums in sums_by_group]
    mean_cell_total = sums_by_type[-1].sum() / len(labels)

    def fit_profiles(held_out_fold: int) -> tuple[Indices, Floats, Floats]:
        held_out_groups = np.flatnonzero(group_folds == held_out_fold)
        training_sums = [sums.copy() for sums in sums_by_type]
        for sums, group_sums in zip(training_sums, sums_by_group, strict=True):
            for group in held_out_groups:
                sums[group_types[group]] -= group_sums[group]
        markers, ranks = _select_markers(*training_sums[:-1])
        smoothed_sums = _smooth_sums(training_sums[-1], markers, mean_cell_total)
        return genes[markers], 1 / (1 + ranks / _HALF_WEIGHT_RANK), smoothed_sums

    scores, totals = np.empty((len(labels), n_types), np.float32), np.empty(len(labels), np.float32)
    # No group is in the fold `n_folds`, so the last fit uses all cells.
    fits = map_chunks(lambda fold, _: fit_profiles(fold), n_folds + 1, 1)
    for fold in np.unique(folds):
        progress(0.6 + 0.4 * fold / n_folds)
        markers, gene_weights, sums = fits[fold]
        is_held_out, weights = folds == fold, build_score_weights(normalize_profiles(sums), gene_weights)
        scores[is_held_out], totals[is_held_out] = compute_scores(
            expression.counts, expression.cell_indices[is_held_out], markers, weights
        )
    median_total = max(float(np.median(totals)), 1.0)
    scores = limit_depth(scores - scores.max(axis=1, keepdims=True), totals, median_total)
    (inverse_temperature,), _ = fit_inverse_temperature(np.ascontiguousarray(scores.T[None], np.float64), labels)

    markers, gene_weights, sums = fits[n_folds]
    classifier = CellClassifier(
        profiles=normalize_profiles(sums),
        gene_weights=gene_weights,
        type_totals=sums.sum(axis=1),
        median_total=median_total,
        inverse_temperature=float(inverse_temperature),
    )
    probabilities = compute_softmax(classifier.inverse_temperature * scores)
    return CellTrainingResult(classifier=classifier, gene_indices=markers, held_out_probabilities=probabilities)


def _select_markers(n_cells: Floats, sums: Floats, sums_of_squares: Floats) -> tuple[Indices, Indices]:
    """Select the genes with the largest Cohen's d in each ordered pair of similar types.

    `n_cells` is (types, 1), and the sums of expression are (types, genes). Return the markers' ascending indices, and
    the best rank (from 0) that each has in any pair.
    """
    n_types, n_genes = sums.shape
    if n_genes <= _MARKERS_PER_PAIR:
        return np.arange(n_genes), np.zeros(n_genes, np.int64)
    means = np.divide(sums, np.maximum(n_cells, 1), dtype=np.float32)
    variances = np.divide(sums_of_squares - sums * means, np.maximum(n_cells - 1, 1), dtype=np.float32).clip(min=0)
    weights = np.divide(n_cells, n_cells + _VARIANCE_PRIOR_CELLS, dtype=np.float32)
    variances = weights * variances + (1 - weights) * variances.mean(axis=0) + _VARIANCE_OFFSET
    products = means @ means.T
    distances = np.diag(products) - 2 * products  # squared distances, up to a constant in each row
    np.fill_diagonal(distances, np.inf)
    nearest_types = distances.argsort(axis=1)[:, : min(n_types - 1, _MAX_COMPARED_TYPES)].copy()
    best_ranks = np.full(n_genes, _MARKERS_PER_PAIR)
    _rank_genes(means, variances, nearest_types, best_ranks)
    marker_count = min(int((best_ranks < _MARKERS_PER_PAIR).sum()), _MAX_MARKER_COUNT)
    markers = np.sort(np.argsort(best_ranks.astype(np.uint8), kind="stable")[:marker_count])
    return markers, best_ranks[markers]


@kernel
def _rank_genes(means: Singles, variances: Singles, nearest_types: Indices, best_ranks: Indices) -> None:
    """Lower `best_ranks` (genes,) to each gene's rank by Cohen's d of any type against one of its `nearest_types`."""
    n_types, n_genes = means.shape
    effects = np.empty(n_genes, np.float32)  # signed squares, which have the order of Cohen's d
    top_effects, top_genes = np.empty(_MARKERS_PER_PAIR, np.float32), np.empty(_MARKERS_PER_PAIR, np.int64)
    for first in range(n_types):
        for second in nearest_types[first]:
            for gene in range(n_genes):
                difference = means[first, gene] - means[second, gene]
                effects[gene] = difference * abs(difference) / (variances[first, gene] + variances[second, gene])
            top_effects.fill(-np.inf)
            threshold = top_effects[-1]
            for gene in range(n_genes):
                if effects[gene] > threshold:  # Insert the gene into the sorted list.
                    rank = _MARKERS_PER_PAIR - 1
                    while rank and top_effects[rank - 1] < effects[gene]:
                        top_effects[rank], top_genes[rank] = top_effects[rank - 1], top_genes[rank - 1]
                        rank -= 1
                    top_effects[rank], top_genes[rank] = effects[gene], gene
                    threshold = top_effects[-1]
            for rank in range(_MARKERS_PER_PAIR):
                best_ranks[top_genes[rank]] = min(best_ranks[top_genes[rank]], rank)


def _smooth_sums(sums: Floats, markers: Indices, mean_cell_total: float) -> Floats:
    """Add cells of the average type to the `markers` of `sums` (types, genes), so that no gene rules a type out."""
    marker_sums = np.maximum(sums[:, markers], 0)
    background = (marker_sums / np.maximum(sums.sum(axis=1, keepdims=True), 1)).mean(axis=0) + 1e-7
    return marker_sums + background * _PROFILE_PRIOR_CELLS * mean_cell_total
