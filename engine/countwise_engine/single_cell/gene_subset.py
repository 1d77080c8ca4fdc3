"""Read selected genes of selected cells into a dense array."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.runtime.jit import kernel
from countwise_engine.single_cell.cell_counts import CellCounts
from countwise_engine.single_cell.expression import LOG_TABLE_SIZE, CellRows, fill_log_table, normalize_count, read_rows

_MAX_BLOCK_SPAN = 4096  # cells of the matrix; a dense matrix converts every cell that a block spans


def read_gene_subset(
    counts: CellCounts, cell_indices: Indices, gene_indices: Indices, size_factors: Floats | None = None
) -> Singles:
    """Return the counts (cells, genes) at `cell_indices`, which are ascending, and distinct `gene_indices`.

    With `size_factors` (cells,), return log(1 + count / size factor).
    """
    gene_to_column = np.full(counts.n_genes, len(gene_indices), np.uint32)
    gene_to_column[gene_indices] = np.arange(len(gene_indices))
    values = np.empty((len(cell_indices), len(gene_indices)), np.float32)
    block_starts = np.flatnonzero(np.diff(cell_indices // _MAX_BLOCK_SPAN)) + 1
    for start, stop in pairwise([0, *block_starts, len(cell_indices)]):
        block_factors = np.empty(0) if size_factors is None else size_factors[start:stop]
        _select_entries(read_rows(counts, cell_indices[start:stop]), gene_to_column, block_factors, values[start:stop])
    return values


@kernel
def _select_entries(rows: CellRows, gene_to_column: NDArray[np.uint32], size_factors: Floats, values: Singles) -> None:
    """Fill `values` (cells, genes) with raw counts if `size_factors` is empty, and with normalized ones otherwise."""
    genes, counts, log_table = rows.indices, rows.data, np.empty(LOG_TABLE_SIZE)
    row = np.zeros(values.shape[1] + 1, np.float32)  # Genes that are not selected are written to the last element.
    for cell in range(len(values)):
        entries = range(np.uint64(rows.starts[cell]), np.uint64(rows.stops[cell]))
        if len(size_factors):
            size_factor = size_factors[cell]
            fill_log_table(size_factor, log_table)
            for entry in entries:
                row[gene_to_column[genes[entry]]] = normalize_count(counts[entry], size_factor, log_table)
        else:
            for entry in entries:
                row[gene_to_column[genes[entry]]] = counts[entry]
        for column in range(values.shape[1]):
            values[cell, column], row[column] = row[column], 0
