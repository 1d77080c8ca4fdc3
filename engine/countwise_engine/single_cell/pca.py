"""PCA in two passes over the counts: one accumulates the gene covariance, the other projects the cells.

Each cell is represented by its weighted expression of the variable genes, scaled to unit L2 norm. The scaling is needed
because, after normalization, a low-depth cell still has more zeros and a smaller norm than a deep cell of its type.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.progress import Progress
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.registers import (
    REGISTER_WIDTH,
    add_product,
    allocate_aligned_zeros,
    load_register,
    store_register,
)
from countwise_engine.single_cell.eigenvectors import compute_leading_eigenpairs
from countwise_engine.single_cell.expression import (
    LOG_TABLE_SIZE,
    CellRows,
    NormalizedExpression,
    fill_log_table,
    normalize_count,
)
from countwise_engine.single_cell.variable_genes import VariableGenes

_TILE_SIZE = 1024  # cells
_STRIP_SIZE = 128  # cells of a tile; a dense panel of these cells by `REGISTER_WIDTH` genes fits in the L1 cache
_ZERO_VARIANCE_TOLERANCE = 1e-6  # the float32 rounding error in the total variance of cells of unit norm


@dataclass(frozen=True, kw_only=True)
class PcaResult:
    """Principal components, in order of decreasing variance."""

    scores: Singles  # (cells, components)
    loadings: Floats  # (variable genes, components); each component's loading of largest magnitude is positive
    variance: Floats  # (components,)
    variance_ratio: Floats  # (components,), the fraction of the total variance


class _CsrMatrix(NamedTuple):
    indptr: Indices
    indices: NDArray[np.uint16]
    data: Singles


def compute_pca(
    expression: NormalizedExpression,
    variable_genes: VariableGenes,
    n_components: int,
    progress: Progress,
    training_cells: NormalizedExpression | None = None,
) -> PcaResult:
    """Compute the principal components of `expression` on `variable_genes`.

    `n_components` is capped at the number of variable genes and at the number of cells minus 1. With
    `training_cells`, the components are fitted to those, and the cells of `expression` are projected on them.
    """
    reader = _TileReader(training_cells or expression, variable_genes)
    n_cells = len(expression.cell_indices)
    mean, covariance = _compute_covariance(reader, lambda fraction: progress(0.7 * fraction))
    total_variance = np.trace(covariance)
    variance, loadings = compute_leading_eigenpairs(covariance, min(n_components, len(mean), reader.n_cells - 1))
    if total_variance < _ZERO_VARIANCE_TOLERANCE:  # All cells are identical.
        zero_variance, scores = np.zeros_like(variance), np.zeros((n_cells, len(variance)), np.float32)
        return PcaResult(scores=scores, loadings=loadings, variance=zero_variance, variance_ratio=zero_variance)
    reader = _TileReader(expression, variable_genes)
    scores = _project_cells(reader, loadings, lambda fraction: progress(0.8 + 0.2 * fraction))
    scores -= (mean @ loadings).astype(np.float32)
    return PcaResult(scores=scores, loadings=loadings, variance=variance, variance_ratio=variance / total_variance)


class _TileReader:
    """Computes the uncentered PCA input matrix from the counts, in tiles of at most `_TILE_SIZE` cells."""

    def __init__(self, expression: NormalizedExpression, variable_genes: VariableGenes) -> None:
        self.expression = expression
        self.n_cells, self.n_genes = len(expression.cell_indices), len(variable_genes.indices)
        self._weights = variable_genes.weights
        # Genes that are not selected map to the out-of-range column `n_genes`.
        self._gene_to_column = np.full(expression.counts.n_genes, self.n_genes, np.uint16)
        self._gene_to_column[variable_genes.indices] = np.arange(self.n_genes)

    def read_tile(self, block: slice, rows: CellRows, start: int, stop: int) -> _CsrMatrix:
        """Return cells `start` to `stop` of a block from `iterate_blocks`, shape (cells, variable genes)."""
        tile_rows = rows._replace(starts=rows.starts[start:stop], stops=rows.stops[start:stop])
        capacity = np.minimum(tile_rows.stops - tile_rows.starts, self.n_genes).sum() + 1
        tile = _allocate_csr(stop - start, capacity)
        size_factors = self.expression.size_factors[block][start:stop]
        _fill_tile(tile_rows, size_factors, self._gene_to_column, self._weights, tile)
        return tile


def _allocate_csr(n_rows: int, capacity: int) -> _CsrMatrix:
    return _CsrMatrix(np.zeros(n_rows + 1, np.int64), np.empty(capacity, np.uint16), np.empty(capacity, np.float32))


def _compute_covariance(reader: _TileReader, progress: Progress) -> tuple[Floats, Floats]:
    """Return the gene means and the covariance matrix, of which only the lower triangle is valid.

    Genes are in order of decreasing detection rate, so each product is summed over the sparser gene's non-zero entries.
    """
    n_cells, n_genes = reader.n_cells, reader.n_genes
    sums, products = np.zeros(n_genes), np.zeros((n_genes, n_genes))

    def accumulate_block(block: slice, rows: CellRows) -> None:
        def read_transposed_tile(start: int, stop: int) -> _CsrMatrix:
            tile = reader.read_tile(block, rows, start, stop)
            transposed = _allocate_csr(n_genes * _TILE_SIZE // _STRIP_SIZE, tile.indptr[-1])
            _transpose_strips(tile, n_genes, transposed)
            return transposed

        def accumulate_panel(gene_start: int, gene_stop: int) -> None:
            panel = allocate_aligned_zeros(_STRIP_SIZE, REGISTER_WIDTH)
            panel_products = allocate_aligned_zeros(n_genes - gene_start, REGISTER_WIDTH)
            for tile in transposed_tiles:
                _accumulate_strips(tile, gene_start, panel, sums[gene_start:gene_stop], panel_products)
            products[gene_start:, gene_start:gene_stop] += panel_products[:, : gene_stop - gene_start]

        transposed_tiles = map_chunks(read_transposed_tile, len(rows.starts), _TILE_SIZE)
        map_chunks(accumulate_panel, n_genes, REGISTER_WIDTH)

    for block, rows in reader.expression.iterate_blocks(progress):
        accumulate_block(block, rows)
    mean = sums / n_cells
    products -= np.outer(sums, mean)
    products /= n_cells - 1
    return mean, products


def _project_cells(reader: _TileReader, loadings: Floats, progress: Progress) -> Singles:
    """Return the uncentered scores (cells, components) for `loadings` (variable genes, components)."""
    n_components = loadings.shape[1]
    scores = np.empty((reader.n_cells, n_components), np.float32)
    panel_offsets = range(0, n_components, REGISTER_WIDTH)
    panels = {offset: allocate_aligned_zeros(reader.n_genes, REGISTER_WIDTH) for offset in panel_offsets}
    for offset, panel in panels.items():
        panel[:, : n_components - offset] = loadings[:, offset : offset + REGISTER_WIDTH]

    def project_block(block: slice, rows: CellRows) -> None:
        def project_tile(start: int, stop: int) -> None:
            tile = reader.read_tile(block, rows, start, stop)
            for offset, panel in panels.items():
                panel_scores = allocate_aligned_zeros(stop - start, REGISTER_WIDTH)
                _accumulate_products(tile, 0, panel, panel_scores)
                scores[block][start:stop, offset : offset + REGISTER_WIDTH] = panel_scores[:, : n_components - offset]

        map_chunks(project_tile, len(rows.starts), _TILE_SIZE)

    for block, rows in reader.expression.iterate_blocks(progress):
        project_block(block, rows)
    return scores


@kernel
def _fill_tile(
    rows: CellRows, size_factors: Floats, gene_to_column: NDArray[np.uint16], weights: Floats, tile: _CsrMatrix
) -> None:
    genes, counts = rows.indices, rows.data
    indptr, indices, data = tile
    log_table = np.empty(LOG_TABLE_SIZE)
    selected_counts = np.empty(len(weights) + 1, np.uint32)
    for cell in range(len(size_factors)):
        row_start, n_selected = np.uint64(indptr[cell]), np.uint64(0)
        # Branchless filter: every gene is written, and the next gene overwrites one that is not selected.
        for entry in range(np.uint64(rows.starts[cell]), np.uint64(rows.stops[cell])):
            column = gene_to_column[genes[entry]]
            indices[row_start + n_selected] = column
            selected_counts[n_selected] = counts[entry]
            n_selected += np.uint64(column < len(weights))
        size_factor, squared_norm = size_factors[cell], 0.0
        fill_log_table(size_factor, log_table)
        for slot in range(n_selected):
            value = weights[indices[row_start + slot]] * normalize_count(selected_counts[slot], size_factor, log_table)
            data[row_start + slot] = value
            squared_norm += value * value
        scale = np.float32(1 / np.sqrt(squared_norm))
        for entry in range(row_start, row_start + n_selected):
            data[entry] *= scale
        indptr[cell + 1] = row_start + n_selected


@kernel
def _transpose_strips(tile: _CsrMatrix, n_genes: int, transposed: _CsrMatrix) -> None:
    """Write the values of each gene in each strip of `tile` to row `strip × n_genes + gene` of `transposed`."""
    indptr, genes, data = tile
    transposed_indptr, cells, transposed_data = transposed
    n_cells = len(indptr) - 1
    for cell in range(n_cells):
        first_row = np.uint64(cell // _STRIP_SIZE * n_genes)
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            transposed_indptr[first_row + genes[entry]] += 1
    for row in range(1, len(transposed_indptr)):
        transposed_indptr[row] += transposed_indptr[row - 1]
    # `transposed_indptr` now holds the end of each row. Filling the rows backwards decrements it to their starts.
    for cell in range(n_cells - 1, -1, -1):
        first_row = np.uint64(cell // _STRIP_SIZE * n_genes)
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            position = np.uint64(transposed_indptr[first_row + genes[entry]] - 1)
            transposed_indptr[first_row + genes[entry]] = position
            cells[position], transposed_data[position] = cell % _STRIP_SIZE, data[entry]


@kernel
def _accumulate_strips(
    transposed: _CsrMatrix, gene_start: int, panel: Singles, sums: Floats, products: Singles
) -> None:
    """For the `len(sums)` genes from `gene_start`, accumulate their `sums` and their `products` with all later genes.

    `panel` is a scratch buffer that holds these genes' dense values in one strip.
    """
    indptr, cells, data = transposed
    for first_row in range(gene_start, len(indptr) - 1, gene_start + len(products)):
        panel.fill(0)
        for lane in range(len(sums)):
            total = 0.0
            for entry in range(np.uint64(indptr[first_row + lane]), np.uint64(indptr[first_row + lane + 1])):
                panel[cells[entry], lane] = data[entry]
                total += data[entry]
            sums[lane] += total
        _accumulate_products(transposed, first_row, panel, products)


@kernel
def _accumulate_products(matrix: _CsrMatrix, first_row: int, panel: Singles, products: Singles) -> None:
    """Compute `products += matrix[first_row : first_row + len(products)] @ panel`."""
    indptr, indices, data = matrix
    zeros = np.zeros(REGISTER_WIDTH, np.float32)
    for row in range(len(products)):
        total = load_register(zeros, 0)
        for entry in range(np.uint64(indptr[first_row + row]), np.uint64(indptr[first_row + row + 1])):
            total = add_product(total, data[entry], load_register(panel, indices[entry] * REGISTER_WIDTH))
        offset = row * REGISTER_WIDTH
        store_register(products, offset, add_product(load_register(products, offset), 1, total))
