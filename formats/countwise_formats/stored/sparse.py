"""Sparse counts stored in CSR format, with one row per cell, as three `.npy` files.

The gene indices of cell i are `indices[indptr[i]:indptr[i + 1]]`, sorted and distinct, and `data` holds their non-zero
counts. `indptr` is int64. `indices` and `data` are both uint16 if the entire matrix fits that, otherwise both uint32.
"""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from countwise_engine.arrays import Indices
from countwise_engine.single_cell.cell_counts import CellBlock, SparseCounts, select_unsigned_dtype
from countwise_formats.stored.npy import AppendableArray, map_array, save_array

INDPTR_FILE = "counts_offsets.npy"
INDICES_FILE = "counts_genes.npy"
DATA_FILE = "counts_values.npy"
LARGE_FILE_PATTERN = "counts_*.npy"


@dataclass(frozen=True)
class CellBlocks:
    """A `StreamedCounts` made of consecutive blocks of cells, whose integer dtypes may differ."""

    blocks: Iterable[CellBlock]
    n_genes: int

    def save(self, directory: Path) -> Indices:
        """Write the three files into `directory`, and return the total count of each cell, of shape (cells,)."""
        dtype = select_unsigned_dtype(self.n_genes, 0)
        indices = AppendableArray(directory / INDICES_FILE, dtype)
        data = AppendableArray(directory / DATA_FILE, dtype)
        indptr_chunks, total_chunks = [np.zeros(1, np.int64)], [np.zeros(0, np.int64)]
        for block in self.blocks:
            required_dtype = select_unsigned_dtype(self.n_genes, int(block.data.max(initial=0)))
            if required_dtype.itemsize > data.dtype.itemsize:
                indices, data = indices.widen(required_dtype), data.widen(required_dtype)
            indptr_chunks.append(block.indptr[1:] + data.length)
            total_chunks.append(block.compute_totals())
            indices.append(block.indices)
            data.append(block.data)
        indices.finish()
        data.finish()
        save_array(directory / INDPTR_FILE, np.concatenate(indptr_chunks))
        return np.concatenate(total_chunks)


@dataclass(frozen=True)
class SavedCounts:
    """A `StreamedCounts` whose files `CellBlocks.save` has already written into `directory`."""

    directory: Path
    totals: Indices  # (cells,)

    def save(self, directory: Path) -> Indices:
        """Move the files into `directory`, and return the total count of each cell."""
        for filename in (INDPTR_FILE, INDICES_FILE, DATA_FILE):
            shutil.move(self.directory / filename, directory / filename)
        return self.totals


def load_sparse(directory: Path, n_genes: int) -> SparseCounts:
    """Memory-map the CSR matrix in `directory`. The files don't record `n_genes`, its number of columns."""
    indptr, indices, data = (map_array(directory / filename) for filename in (INDPTR_FILE, INDICES_FILE, DATA_FILE))
    return SparseCounts(indptr=indptr, indices=indices, data=data, n_genes=n_genes)


def iterate_row_ranges(indptr: Indices, max_entries: int) -> Iterator[tuple[int, int]]:
    """Split the rows of a CSR matrix into (start, stop) ranges of at most `max_entries` entries.

    A row with more entries than that gets a range of its own.
    """
    start = 0
    while start < len(indptr) - 1:
        stop = max(start + 1, int(np.searchsorted(indptr, indptr[start] + max_entries, side="right")) - 1)
        yield start, stop
        start = stop
