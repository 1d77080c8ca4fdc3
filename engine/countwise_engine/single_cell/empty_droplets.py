"""Tell cells from empty droplets in one library, by their depth and by the profile of the ambient RNA.

As in EmptyDrops (Lun et al. 2019), deep barcodes are cells, and a low-depth one is a cell if its counts don't fit the
ambient profile. The ambient barcodes are found as a mode of the depths, so that a filtered matrix, which has no such
mode, loses no cells.
"""

from itertools import pairwise

import numpy as np

from countwise_engine.arrays import Floats, Indices, Mask
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.cell_counts import CellCounts
from countwise_engine.single_cell.cell_metrics import compute_gene_totals, find_enriched_genes, subsample_cells
from countwise_engine.single_cell.expression import read_rows
from countwise_engine.stats.robust import compute_scaled_mad

_BIN_WIDTH, _BANDWIDTH = 0.05, 0.12  # of the density of the natural logarithm of the total count
_MAX_VALLEY_RATIO = 0.7
_MIN_MODE_SIZE = 50  # barcodes
_MAX_AMBIENT_DEPTH = 1000
_MIN_CELL_TO_AMBIENT_DEPTH_RATIO = 3
_MIN_CELL_COUNT_FRACTION = 0.1  # of the library's counts; the barcodes above a valley with fewer are outliers
# A mode below this depth that outnumbers the deeper barcodes by this factor is ambient whatever its profile is.
_LOW_DEPTH, _MIN_BARCODE_RATIO = 500, 3
_MAX_SPECIFIC_FRACTION = 0.25  # of an ambient mode's counts, in genes that the cells rarely express
_MIN_CELL_DEPTH = 50  # Barcodes with fewer counts are not tested.
_MIN_CELL_Z = 5
_MAX_MINORITY_MEDIAN_Z = 1  # A mode without that majority is ambient only if its counts are nearly Poisson.
_GRID_SIZE = 32
_CHUNK_SIZE = 2048


def find_empty_droplets(counts: CellCounts, cell_indices: Indices, totals: Indices, is_mito: Mask) -> Mask:
    """Return whether each barcode of one library is an empty droplet, (barcodes,).

    `cell_indices` are ascending, `totals` (barcodes,) are their total counts, and `is_mito` is (genes,).
    """
    for upper, lower in pairwise([*_find_valley_depths(totals), 0]):
        is_cell, is_in_mode = totals > upper, (totals > lower) & (totals <= upper)
        if not _has_ambient_depth(totals[is_in_mode], totals[is_cell]):
            continue
        ambient_counts = compute_gene_totals(counts, subsample_cells(cell_indices[is_in_mode]))
        is_tested = ~is_cell & (totals >= _MIN_CELL_DEPTH)
        z, null_shifts = _score_overdispersion(counts, cell_indices[is_tested], totals[is_tested], ambient_counts)
        is_null = is_in_mode[is_tested]
        is_majority = is_in_mode.sum() >= _MIN_BARCODE_RATIO * is_cell.sum()
        if not is_majority or np.median(totals[is_in_mode]) >= _LOW_DEPTH:
            is_specific = find_enriched_genes(counts, ambient_counts, cell_indices[is_cell])[0] & ~is_mito
            is_cell_type = ambient_counts[is_specific].sum() > _MAX_SPECIFIC_FRACTION * ambient_counts.sum()
            max_median_z = _MIN_CELL_Z if is_majority else _MAX_MINORITY_MEDIAN_Z
            if is_cell_type or (is_null.any() and np.median(z[is_null]) > max_median_z):
                continue  # The mode is a low-depth cell type, or a mixture of several.
        if is_null.any():
            # Real ambient RNA is slightly overdispersed, so the mode's own barcodes calibrate the test.
            z -= null_shifts * np.median(z[is_null] / null_shifts[is_null])
            z /= max(compute_scaled_mad(z[is_null]), 1)
        is_cell[is_tested] = z > _MIN_CELL_Z
        return ~is_cell
    return np.zeros(len(totals), bool)


def _find_valley_depths(totals: Indices) -> Floats:
    """Return the depths that separate the modes of the count-weighted density of log(`totals`), descending."""
    bins = (np.log(np.maximum(totals, 1)) / _BIN_WIDTH).astype(np.int64)
    histogram = np.bincount(bins, totals)
    grid = np.arange(len(histogram)) * _BIN_WIDTH
    density = np.exp(-0.5 * np.square((grid[:, None] - grid) / _BANDWIDTH)) @ histogram
    is_minimum = np.r_[False, (density[1:-1] < density[:-2]) & (density[1:-1] <= density[2:]), False][: len(grid)]
    lower_peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    is_valley = is_minimum & (density < _MAX_VALLEY_RATIO * lower_peaks)
    is_valley &= histogram.cumsum() <= (1 - _MIN_CELL_COUNT_FRACTION) * histogram.sum()
    return np.exp(grid[is_valley][::-1] + _BIN_WIDTH / 2)


def _has_ambient_depth(mode_totals: Indices, cell_totals: Indices) -> bool:
    if len(mode_totals) < _MIN_MODE_SIZE:
        return False
    max_depth = min(_MAX_AMBIENT_DEPTH, float(np.median(cell_totals)) / _MIN_CELL_TO_AMBIENT_DEPTH_RATIO)
    return bool(np.median(mode_totals) <= max_depth)


def _score_overdispersion(
    counts: CellCounts, cell_indices: Indices, totals: Indices, ambient_counts: Indices
) -> tuple[Floats, Floats]:
    """Test each cell against Poisson sampling from the profile `ambient_counts` (genes,).

    The statistic is Σ ((x - μ)² - x) / (μ + 1) over the genes, for counts x with means μ. Return its z-score, and the
    expected z-score under a Dirichlet-multinomial with a concentration of 1, both (cells,).
    """
    if not len(cell_indices):
        return np.zeros(0), np.zeros(0)
    proportions = ambient_counts / ambient_counts.sum()

    def sum_nonzero_terms(start: int, stop: int) -> Floats:
        rows = read_rows(counts, cell_indices[start:stop])
        lengths = rows.stops - rows.starts
        offsets = lengths.cumsum() - lengths
        entries = np.repeat(rows.starts - offsets, lengths) + np.arange(lengths.sum())
        observed = rows.data[entries].astype(np.float64)
        means = proportions[rows.indices[entries]] * np.repeat(totals[start:stop], lengths)
        return np.add.reduceat(observed * (observed - 1 - 2 * means) / (means + 1), offsets)

    # The sums over all genes depend only on the depth, and are interpolated.
    depths = np.geomspace(totals.min(), totals.max() + 1, _GRID_SIZE)
    means = np.outer(depths, proportions[proportions > 0])
    weights = means / (means + 1)
    zero_terms, variances, shifts = (
        np.exp(np.interp(np.log(totals), np.log(depths), np.log(terms.sum(axis=1))))
        for terms in (means * weights, 2 * weights**2, depths[:, None] * weights)
    )
    statistics = np.concatenate(map_chunks(sum_nonzero_terms, len(totals), _CHUNK_SIZE)) + zero_terms
    deviations = np.sqrt(
        variances + 2
    )  # The offset is the term of one repeated rare gene, which dominates at low depth.
    return statistics / deviations, shifts / deviations
