"""Log-normalized expression, log(1 + count / size factor), computed on demand from the counts, and its moments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from countwise_engine.arrays import Floats, Indices
from countwise_engine.progress import Progress
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.registers import allocate_aligned_zeros
from countwise_engine.single_cell.cell_counts import CellCounts, UnsignedArray

LOG_TABLE_SIZE = 64  # Nearly all counts are smaller, so a lookup table per cell replaces nearly all logarithms.
_BLOCK_SIZE = 16_384  # cells
_PARTITION_COUNT = 16
_MOMENT_COUNT = 4  # the arrays of sums in `GeneMoments`


class CellRows(NamedTuple):
    """Selected rows of a CSR matrix, as kernels take them: cell i has the genes `indices[starts[i]:stops[i]]`."""

    starts: Indices  # (cells,)
    stops: Indices  # (cells,)
    indices: UnsignedArray
    data: UnsignedArray


def read_rows(counts: CellCounts, cell_indices: Indices) -> CellRows:
    """Read the cells at `cell_indices`, which must be ascending and not empty, from `counts`."""
    block = counts.read_block(int(cell_indices[0]), int(cell_indices[-1]) + 1)
    block_rows = cell_indices - cell_indices[0]
    return CellRows(block.indptr[block_rows], block.indptr[block_rows + 1], block.indices, block.data)


@dataclass(frozen=True, kw_only=True)
class NormalizedExpression:
    """The log-normalized expression of selected cells, represented by their counts and size factors."""

    counts: CellCounts
    cell_indices: Indices  # (cells,), ascending indices into `counts`
    size_factors: Floats  # (cells,)

    def sample_cells(self, max_cells: int, rng: np.random.Generator) -> NormalizedExpression:
        """Return the expression of up to `max_cells` random cells."""
        rows = np.sort(rng.permutation(len(self.cell_indices))[:max_cells])
        return replace(self, cell_indices=self.cell_indices[rows], size_factors=self.size_factors[rows])

    def iterate_blocks(self, progress: Progress) -> Iterator[tuple[slice, CellRows]]:
        """Yield each block's slice of `cell_indices` and its counts, in storage order."""
        for start in range(0, len(self.cell_indices), _BLOCK_SIZE):
            progress(start / len(self.cell_indices))
            block = slice(start, start + _BLOCK_SIZE)
            yield block, read_rows(self.counts, self.cell_indices[block])


def normalize_total(counts: CellCounts, cell_indices: Indices, totals: Indices) -> NormalizedExpression:
    """Scale the cells at `cell_indices`, whose total counts are `totals` (cells,), to their mean total count.

    The pseudocount of 1 then equals one count in a cell of average depth.
    """
    return NormalizedExpression(counts=counts, cell_indices=cell_indices, size_factors=totals / totals.mean())


@dataclass(frozen=True, kw_only=True)
class GeneMoments:
    """Sums of log-normalized expression over cells: shape (groups, genes), or (genes,) for a single group."""

    n_cells: Floats  # Its last axis has length 1.
    sums: Floats
    sums_of_squares: Floats
    n_detected: Floats  # cells with a non-zero count
    linear_sums: Floats  # of count / size factor, without the logarithm

    @property
    def mean(self) -> Floats:
        return self.sums / np.maximum(self.n_cells, 1)

    @property
    def linear_mean(self) -> Floats:
        return self.linear_sums / np.maximum(self.n_cells, 1)

    @property
    def variance(self) -> Floats:
        return np.maximum(self.sums_of_squares - self.sums * self.mean, 0) / np.maximum(self.n_cells - 1, 1)

    @property
    def detected_fraction(self) -> Floats:
        return self.n_detected / np.maximum(self.n_cells, 1)

    def combine_groups(self, combine: Callable[[Floats], Floats]) -> GeneMoments:
        """Return the moments of new groups, whose sums `combine` computes from each array of per-group sums."""
        return GeneMoments(**{name: combine(sums) for name, sums in vars(self).items()})


def compute_group_moments(expression: NormalizedExpression, groups: Indices, progress: Progress) -> GeneMoments:
    """Return the moments of each gene in each group, (groups, genes). `groups` (cells,) is numbered from 0."""
    group_sizes = np.bincount(groups)
    totals = allocate_aligned_zeros(len(group_sizes), expression.counts.n_genes, _MOMENT_COUNT, dtype=np.float64)

    def accumulate_block(rows: CellRows, size_factors: Floats, groups: Indices) -> None:
        map_chunks(
            lambda group, _: _accumulate_moments(rows, size_factors, np.flatnonzero(groups == group), totals[group]),
            len(group_sizes),
            1,
        )

    for block, rows in expression.iterate_blocks(progress):
        accumulate_block(rows, expression.size_factors[block], groups[block])
    sums, sums_of_squares, n_detected, linear_sums = np.moveaxis(totals, 2, 0)
    return GeneMoments(
        n_cells=group_sizes[:, None].astype(float),
        sums=sums,
        sums_of_squares=sums_of_squares,
        n_detected=n_detected,
        linear_sums=linear_sums,
    )


def compute_gene_moments(expression: NormalizedExpression, progress: Progress) -> GeneMoments:
    """Return the moments of each gene over all cells of `expression`, (genes,)."""
    # The partitions only distribute each block among threads.
    partitions = np.arange(len(expression.cell_indices)) // (_BLOCK_SIZE // _PARTITION_COUNT) % _PARTITION_COUNT
    return compute_group_moments(expression, partitions, progress).combine_groups(lambda sums: sums.sum(axis=0))


@inlined
def fill_log_table(size_factor: float, log_table: Floats) -> None:
    """Set `log_table[count]` to log(1 + count / `size_factor`) for each count below `LOG_TABLE_SIZE`."""
    for count in range(LOG_TABLE_SIZE):
        log_table[count] = fast_log(1 + count / size_factor)


@inlined
def normalize_count(count: int, size_factor: float, log_table: Floats) -> float:
    """Return log(1 + `count` / `size_factor`). `log_table` must have been filled for the same `size_factor`."""
    return log_table[count] if count < LOG_TABLE_SIZE else fast_log(1 + count / size_factor)


@intrinsic  # type: ignore[untyped-decorator]
def _add_moments(typing_context: Any, totals: Any, gene: Any, terms: Any, row: Any) -> Any:
    """Compute `totals[gene] += terms[row]` as one vector addition. Both are C-ordered, with `_MOMENT_COUNT` columns."""

    def emit_addition(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_type = ir.VectorType(ir.DoubleType(), _MOMENT_COUNT)
        pointers = []
        for array_type, array, index in zip(signature.args[::2], arguments[::2], arguments[1::2], strict=True):
            data = context.make_array(array_type)(context, builder, array).data
            pointers.append(builder.gep(builder.bitcast(data, row_type.as_pointer()), [index]))
        total, term = (builder.load(pointer, align=8, typ=row_type) for pointer in pointers)
        builder.store(builder.fadd(total, term), pointers[0], align=8)

    return types.void(totals, types.uintp, terms, types.uintp), emit_addition


@inlined
def _set_moment_terms(terms: Floats, row: int, normalized_count: float) -> None:
    value = fast_log(1 + normalized_count)
    terms[row, 0], terms[row, 1], terms[row, 2], terms[row, 3] = value, value * value, 1.0, normalized_count


@kernel
def _accumulate_moments(rows: CellRows, size_factors: Floats, cells: Indices, totals: Floats) -> None:
    """Add the sum, sum of squares, detection count and linear sum of each gene in `cells` to `totals` (genes, 4)."""
    terms = np.empty((LOG_TABLE_SIZE + 1, _MOMENT_COUNT))  # by count; the last row is a buffer for any larger count
    indices, data = rows.indices, rows.data
    for cell in cells:
        for count in range(LOG_TABLE_SIZE):
            _set_moment_terms(terms, count, count / size_factors[cell])
        for entry in range(np.uint64(rows.starts[cell]), np.uint64(rows.stops[cell])):
            if data[entry] < LOG_TABLE_SIZE:
                _add_moments(totals, indices[entry], terms, data[entry])
            else:
                _set_moment_terms(terms, LOG_TABLE_SIZE, data[entry] / size_factors[cell])
                _add_moments(totals, indices[entry], terms, LOG_TABLE_SIZE)
