"""The validation step that follows every dense reader."""

from dataclasses import replace

import numpy as np

from countwise_engine.arrays import Counts, Indices
from countwise_engine.errors import InvalidInputError
from countwise_engine.single_cell.cell_counts import DenseCounts
from countwise_formats.limits import Limits
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.validation.copies import drop_copied_rows
from countwise_formats.readers.validation.ids import check_shape, find_duplicate_ids, validate_ids
from countwise_formats.readers.validation.layout import check_orientation
from countwise_formats.readers.validation.plausibility import check_plausibility, is_near_million
from countwise_formats.readers.validation.summaries import drop_summary_rows, drop_totals
from countwise_formats.readers.validation.unit import infer_unit
from countwise_formats.readers.validation.unvalidated_matrix import UnvalidatedMatrix, sum_rows_by_gene
from countwise_formats.stored.matrix import CountMatrix
from countwise_formats.stored.sparse import CellBlocks

_ENTRIES_PER_BLOCK = 2**23
_MILLION = 1e6
_MAX_LOG_VALUE = 25  # log2 of 33 million reads
_RAW_COUNTS_ADVICE = "The models require raw counts: upload the counts as the quantifier wrote them."


def validate_matrix(matrix: UnvalidatedMatrix, options: ReadOptions, limits: Limits) -> CountMatrix:
    """Drop summary rows and totals from `matrix`, check its values, ids and shape, and infer its unit.

    A matrix of cells in which most counts are zero is converted to sparse storage.
    """
    matrix = drop_summary_rows(matrix)
    if not matrix.counts.size:
        raise InvalidInputError("no_counts", "The matrix has no genes or no samples. Export it again.")
    totals = _sum_columns(matrix.counts)
    check_orientation(matrix, totals, options)
    check_shape(matrix.genes.num_rows, matrix.samples.num_rows, options.unit, limits)

    duplicate_ids = find_duplicate_ids(matrix.genes["gene"])
    if duplicate_ids and options.duplicate_genes != "keep":
        matrix = drop_copied_rows(matrix, duplicate_ids)
        totals = _sum_columns(matrix.counts)
    if (trimmed := drop_totals(matrix, totals, options)) is not matrix:
        matrix, totals = trimmed, _sum_columns(trimmed.counts)
    matrix = check_plausibility(_check_raw_counts(matrix, totals, options), totals, options)
    genes, gene_indices, id_notes = validate_ids(
        matrix.genes, matrix.samples, options, are_genes_distinct=not duplicate_ids
    )
    matrix = replace(matrix, genes=genes) if gene_indices is None else sum_rows_by_gene(matrix, gene_indices, genes)

    subsample = matrix.counts[:: max(1, len(matrix.counts) // 500)]
    subsample = subsample[:, :: subsample.shape[1] // 2000 + 1]
    density = np.count_nonzero(subsample) / subsample.size
    unit, unit_notes = infer_unit(options, matrix.samples["sample"], totals, subsample)
    check_shape(matrix.genes.num_rows, matrix.samples.num_rows, unit, limits)
    return CountMatrix(
        format=matrix.format,
        unit=unit,
        genes=matrix.genes.combine_chunks(),
        samples=matrix.samples.combine_chunks(),
        counts=_convert_to_sparse(matrix.counts) if unit == "cells" and density < 0.5 else matrix.counts,
        lengths=matrix.lengths,
        totals=totals,
        notes=(*matrix.notes, *id_notes, *unit_notes),
    )


def _sum_columns(counts: Counts) -> Indices:
    return np.einsum("gs->s", counts, dtype=np.int64)  # three times as fast as `sum` for few columns


def _convert_to_sparse(counts: Counts) -> CellBlocks:
    cells, step = DenseCounts(counts), _ENTRIES_PER_BLOCK // len(counts) + 1
    return CellBlocks((cells.read_block(start, start + step) for start in range(0, cells.n_cells, step)), cells.n_genes)


def _check_raw_counts(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> UnvalidatedMatrix:
    """Reject per-million, log-transformed and unexpected fractional values. Add a note if values were rounded."""
    rounded = matrix.rounded
    # Estimates with lengths come from a column that the quantifier itself labels as counts, so they are exempt.
    if matrix.lengths is None and _is_per_million(matrix, totals, options):
        advice = "" if rounded.count else " If these are counts, pass totals_near_million=accept."
        raise InvalidInputError(
            "not_raw_counts",
            f"Every sample sums to about a million, which suggests TPM or CPM. {_RAW_COUNTS_ADVICE}{advice}",
            fields=["totals_near_million"] if advice else [],
        )
    if not rounded.count:
        return matrix
    if matrix.lengths is None and _is_log_transformed(matrix):
        raise InvalidInputError(
            "not_raw_counts",
            f"The values are fractional ({rounded.example}) and none exceeds {_MAX_LOG_VALUE}, which suggests "
            f"log-transformed data. {_RAW_COUNTS_ADVICE}",
        )
    if not matrix.is_estimated and options.fractional == "refuse":
        raise InvalidInputError(
            "fractional_counts",
            f"The table has fractional values ({rounded.example}), so it may contain FPKM, TPM or normalized counts. "
            "Upload raw counts or, if these are a quantifier's estimated counts, pass fractional=round.",
            fields=["fractional"],
        )
    return matrix.add_notes(f"{rounded.count:,} fractional counts were rounded to integers.")


def _is_per_million(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> bool:
    if not is_near_million(totals).all():
        return False
    if matrix.rounded.count:
        return True
    # Libraries that were downsampled to a million reads have exactly that total.
    if options.totals_near_million == "accept" or (totals == _MILLION).all():
        return False
    is_within_rounding_error = (abs(totals - _MILLION) <= 2 * np.sqrt(len(matrix.counts))).all()
    # Counts simulated with a constant mean may have similar totals, but real libraries, which are skewed, never do.
    is_skewed = len(totals) > 2 and matrix.counts.max() >= 10 * matrix.counts.mean()
    return bool(is_within_rounding_error or is_skewed)


def _is_log_transformed(matrix: UnvalidatedMatrix) -> bool:
    counts = matrix.counts
    return bool(counts.max() <= _MAX_LOG_VALUE and 2 * matrix.rounded.count > np.count_nonzero(counts) >= 30)
