"""Sums of counts by cell and by gene, for quality control."""

import numpy as np
from numpy.typing import NDArray

from countwise_engine.arrays import Floats, Indices, Mask
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.cell_counts import CellCounts
from countwise_engine.single_cell.expression import CellRows, read_rows

_CHUNK_SIZE = 2048
# Counts are enriched if they exceed the expected counts by this factor and by this many standard deviations.
_MIN_ENRICHMENT_RATIO, _MIN_ENRICHMENT_Z = 3, 5
_MAX_SAMPLE_SIZE = 5000  # cells


def subsample_cells(cell_indices: Indices) -> Indices:
    """Return evenly spaced `cell_indices`, enough to estimate their pooled expression profile."""
    return cell_indices[:: 1 + len(cell_indices) // _MAX_SAMPLE_SIZE]


def find_enriched_genes(counts: CellCounts, gene_totals: Indices, reference_cells: Indices) -> tuple[Mask, Floats]:
    """Compare `gene_totals` (genes,) with the pooled counts of the cells at the ascending `reference_cells`.

    Return whether each gene is enriched, and its proportion of the reference's counts, both (genes,).
    """
    reference_counts = compute_gene_totals(counts, subsample_cells(reference_cells)) + 1
    proportions = reference_counts / reference_counts.sum()
    return is_enriched(gene_totals, proportions * gene_totals.sum()), proportions


def is_enriched(observed: Indices, expected: Floats) -> Mask:
    """Return where the counts `observed` exceed `expected` both substantially and significantly."""
    # Twice the square root of a Poisson count has a standard deviation of about 1.
    z = 2 * (np.sqrt(observed) - np.sqrt(expected))
    return (observed > _MIN_ENRICHMENT_RATIO * expected) & (z > _MIN_ENRICHMENT_Z)


def compute_cell_metrics(counts: CellCounts, cell_indices: Indices, gene_mask: Mask) -> Indices:
    """Return each cell's total count, number of detected genes, and total count in `gene_mask`, shape (3, cells)."""
    metrics = np.empty((len(cell_indices), 3), np.int64)
    gene_weights = np.trim_zeros(gene_mask.astype(np.uint32), "b")
    first_gene = int(gene_mask.argmax())
    map_chunks(
        lambda start, stop: _sum_by_cell(
            read_rows(counts, cell_indices[start:stop]), gene_weights, first_gene, metrics[start:stop]
        ),
        len(cell_indices),
        _CHUNK_SIZE,
    )
    return metrics.T.copy()


def compute_gene_totals(counts: CellCounts, cell_indices: Indices) -> Indices:
    """Return the total count of each gene in the cells at the ascending `cell_indices`, (genes,)."""
    totals = np.zeros(counts.n_genes, np.int64)
    for start in range(0, len(cell_indices), _CHUNK_SIZE):
        _sum_by_gene(read_rows(counts, cell_indices[start : start + _CHUNK_SIZE]), totals)
    return totals


@kernel
def _sum_by_cell(rows: CellRows, gene_weights: NDArray[np.uint32], first_gene: int, metrics: Indices) -> None:
    """Fill `metrics` (cells, 3). Genes before `first_gene` or past the end of `gene_weights` have no weight."""
    indices, data = rows.indices, rows.data
    for cell in range(len(metrics)):
        start, stop = np.uint64(rows.starts[cell]), np.uint64(rows.stops[cell])
        total = weighted_total = np.int64(0)
        for entry in range(start, stop):
            total += np.int64(data[entry])
        # Mitochondrial genes are usually consecutive, so a binary search skips nearly all other genes.
        low, high = start, stop
        while low < high:
            middle = (low + high) // np.uint64(2)
            low, high = (middle + np.uint64(1), high) if indices[middle] < first_gene else (low, middle)
        for entry in range(low, stop):
            if indices[entry] >= len(gene_weights):
                break
            weighted_total += np.int64(data[entry] * gene_weights[indices[entry]])
        metrics[cell, 0] = total
        metrics[cell, 1] = rows.stops[cell] - rows.starts[cell]
        metrics[cell, 2] = weighted_total


@kernel
def _sum_by_gene(rows: CellRows, totals: Indices) -> None:
    for cell in range(len(rows.starts)):
        for entry in range(rows.starts[cell], rows.stops[cell]):
            totals[rows.indices[entry]] += rows.data[entry]
