"""Infer whether the columns of a matrix are bulk samples or single cells."""

import numpy as np
import pyarrow as pa

from countwise_engine.arrays import Counts, Indices
from countwise_engine.stats.robust import compute_median
from countwise_formats.readers.column_names import BARCODE
from countwise_formats.readers.options import ReadOptions
from countwise_formats.stored.matrix import Unit

_MIN_COLUMN_COUNT = 24  # a row of a 384-well plate
# Dropout is a zero where the gene's and the column's totals predict at least this many reads. It affects a few percent
# of such entries in bulk samples, even across tissues, and about half of them in deeply sequenced cells.
_MIN_EXPECTED_COUNT, _MIN_CELL_DROPOUT = 10, 0.3
_MIN_HIGH_ENTRIES = 100  # a few zeros among fewer entries are no evidence


def infer_unit(
    options: ReadOptions, column_ids: pa.ChunkedArray, totals: Indices, subsample: Counts
) -> tuple[Unit, tuple[str, ...]]:
    """Return `options.unit` or the inferred unit, and a note if the inference was not obvious.

    `totals` (columns,) are the column sums, and `subsample` (genes, columns) is a representative part of the counts.
    Droplet data has many columns, low depth and low density; a plate of low-depth bulk samples meets only two of these
    criteria. Cells from plates are as deep as bulk samples, but have dropout.
    """
    column_count = len(totals)
    if options.unit or column_count < _MIN_COLUMN_COUNT:
        return options.unit or "samples", ()
    median_total, density = compute_median(totals), int(np.count_nonzero(subsample)) / subsample.size
    if median_total < 50_000 and all(map(BARCODE.search, column_ids[:100].to_pylist())):
        is_single_cell = True
    elif column_count >= 1000:
        is_single_cell = density <= 0.2 or median_total < 10_000
    else:
        is_single_cell = density <= (0.2 if column_count >= 500 else 0.06) and median_total < 5_000
    is_single_cell = is_single_cell or (density <= 0.4 and _compute_dropout(subsample) > _MIN_CELL_DROPOUT)
    unit: Unit = "cells" if is_single_cell else "samples"
    note = (
        f"The {column_count:,} columns were interpreted as {unit}: their median total is {median_total:,.0f}, and "
        f"about {1 - density:.0%} of the counts are zero. Set `unit` to override this."
    )
    return unit, (note,) if is_single_cell or column_count >= 200 else ()


def _compute_dropout(counts: Counts) -> float:
    """Return the fraction of zeros among the entries of `counts` (genes, columns) that are expected to be high."""
    gene_totals, column_totals = counts.sum(axis=1, dtype=np.float64), counts.sum(axis=0, dtype=np.float64)
    is_high = np.outer(gene_totals, column_totals) > _MIN_EXPECTED_COUNT * gene_totals.sum()
    return int(np.count_nonzero(counts[is_high] == 0)) / max(int(is_high.sum()), _MIN_HIGH_ENTRIES)
