"""Group unordered entries by cell with an external counting sort, in linear time and bounded memory.

Entries are buffered into runs, and each run is sorted by cell and written to disk. A block of cells is then assembled
from one slice of each run.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from countwise_engine.single_cell.cell_counts import CellBlock, UnsignedArray, select_unsigned_dtype
from countwise_formats.stored.npy import AppendableArray
from countwise_formats.stored.sparse import iterate_row_ranges

RUN_ENTRIES, BLOCK_ENTRIES = 2**22, 2**21


class CooEntries(NamedTuple):
    """Entries of a matrix in coordinate format. All three arrays have shape (entries,)."""

    cell_indices: NDArray[Any]
    gene_indices: NDArray[Any]
    counts: UnsignedArray


class _SortedRun(NamedTuple):
    cell_start: int
    cell_stop: int
    indptr_offset: int  # Add a cell index to get that cell's position in the file of `indptr` values.
    entry_offset: int  # the position of the run's first entry in the files of gene indices and counts


def expand_row_indices(indptr: NDArray[Any], first_row: int = 0) -> NDArray[np.int32]:
    """Return the row index of each entry of a CSR matrix, numbering the rows from `first_row`."""
    return np.repeat(np.arange(first_row, first_row + len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def group_entries_by_cell(
    chunks: Iterable[CooEntries], n_cells: int, n_genes: int, scratch_directory: Path
) -> Iterator[CellBlock]:
    """Yield the entries of `chunks` as consecutive blocks of cells, using temporary files in `scratch_directory`.

    The sort is stable, and duplicate entries are retained.
    """
    with TemporaryDirectory(dir=scratch_directory) as directory:
        indptr_file = AppendableArray(Path(directory, "indptr.npy"), np.int32)
        indices_file = AppendableArray(Path(directory, "indices.npy"), select_unsigned_dtype(n_genes, 0))
        data_file = AppendableArray(Path(directory, "data.npy"), np.uint32)
        runs = []
        row_lengths = np.zeros(n_cells + 1, np.int64)  # with a leading zero, so that the cumulative sum is an indptr
        for entries in _buffer_runs(chunks):
            cell_start, cell_stop = int(entries.cell_indices.min()), int(entries.cell_indices.max()) + 1
            block = _sort_by_cell(entries, cell_start, cell_stop)
            runs.append(_SortedRun(cell_start, cell_stop, indptr_file.length - cell_start, indices_file.length))
            row_lengths[cell_start + 1 : cell_stop + 1] += np.diff(block.indptr)
            indptr_file.append(block.indptr)
            indices_file.append(block.indices)
            data_file.append(block.data)

        indptr, indices, data = indptr_file.finish(), indices_file.finish(), data_file.finish()
        for block_start, block_stop in iterate_row_ranges(np.cumsum(row_lengths), BLOCK_ENTRIES):
            slices = [CooEntries(np.zeros(0, np.int32), indices[:0], data[:0])]
            for run in runs:
                start, stop = max(block_start, run.cell_start), min(block_stop, run.cell_stop)
                if start < stop:
                    run_indptr = indptr[run.indptr_offset + start : run.indptr_offset + stop + 1]
                    entry_slice = slice(run.entry_offset + int(run_indptr[0]), run.entry_offset + int(run_indptr[-1]))
                    slices.append(
                        CooEntries(expand_row_indices(run_indptr, start), indices[entry_slice], data[entry_slice])
                    )
            yield _sort_by_cell(_concatenate_entries(slices), block_start, block_stop)


def _buffer_runs(chunks: Iterable[CooEntries]) -> Iterator[CooEntries]:
    """Concatenate `chunks` into runs of at least `RUN_ENTRIES` entries. The last run may be shorter."""
    buffered_chunks, entry_count = [], 0
    for chunk in chunks:
        buffered_chunks.append(chunk)
        entry_count += len(chunk.counts)
        if entry_count >= RUN_ENTRIES:
            yield _concatenate_entries(buffered_chunks)
            buffered_chunks, entry_count = [], 0
    if entry_count:
        yield _concatenate_entries(buffered_chunks)


def _concatenate_entries(chunks: list[CooEntries]) -> CooEntries:
    return CooEntries(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))


def _sort_by_cell(entries: CooEntries, cell_start: int, cell_stop: int) -> CellBlock:
    cell_indices = entries.cell_indices
    if (cell_indices[:-1] <= cell_indices[1:]).all():  # as Cell Ranger writes them
        row_starts = cell_indices.searchsorted(np.arange(cell_start, cell_stop, dtype=cell_indices.dtype))
        indptr = np.append(row_starts, len(cell_indices))
        return CellBlock(indptr=indptr, indices=entries.gene_indices, data=entries.counts)
    from scipy.sparse import csc_array

    # With one column per entry, SciPy's conversion to CSR is a stable counting sort that merges no entries.
    entry_count = len(entries.counts)
    row_indices = cell_indices.astype(np.int32) - cell_start
    column_indptr = np.arange(entry_count + 1, dtype=np.int32)
    shape = (cell_stop - cell_start, entry_count)
    matrix = csc_array((entries.counts, row_indices, column_indptr), shape=shape).tocsr()
    return CellBlock(
        indptr=matrix.indptr.astype(np.int64), indices=entries.gene_indices.take(matrix.indices), data=matrix.data
    )
