"""Drop summaries and copies of rows and columns, which would otherwise be read as genes or samples."""

import math
from collections.abc import Iterator

import numpy as np

from countwise_engine.arrays import Counts, Indices
from countwise_engine.errors import format_names
from countwise_formats.readers.column_names import SUMMARY_ROW
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.validation.ids import find_matching_ids
from countwise_formats.readers.validation.unvalidated_matrix import UnvalidatedMatrix

# With fewer nonzero rows, a row or column may equal the sum of the others by coincidence.
_MIN_NONZERO_ROWS = 10
_MAX_FACTORED_COLUMNS = 400  # the QR decomposition takes cubic time
_MAX_SUM_NOTES = 10


def drop_summary_rows(matrix: UnvalidatedMatrix) -> UnvalidatedMatrix:
    """Drop the rows of `matrix` whose id names a summary, such as `__no_feature` or `Total`."""
    ids = matrix.genes["gene"]
    if not len(rows := find_matching_ids(ids, SUMMARY_ROW)):
        return matrix
    note = f"Summary rows were ignored: {format_names(ids.take(rows))}."
    return matrix.take_genes(np.delete(np.arange(len(ids)), rows)).add_notes(note)


def drop_totals(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> UnvalidatedMatrix:
    """Drop a first or last row, that is the sum of the others, and any column that is a sum of other columns.

    `totals` (samples,) are the column sums. Return `matrix` itself if nothing is dropped.
    """
    counts, (n_genes, n_samples) = matrix.counts, matrix.counts.shape
    relative_tolerance = 1e-3 if matrix.rounded.count else 0
    for row in (n_genes - 1, 0):
        is_total = (abs(2.0 * counts[row] - totals) <= relative_tolerance * totals).all()
        if is_total and np.count_nonzero(counts.any(axis=1)) > _MIN_NONZERO_ROWS:
            note = f"The row {format_names([matrix.genes['gene'][row]])} is the sum of the others and was ignored."
            matrix, totals = matrix.take_genes(np.delete(np.arange(n_genes), row)).add_notes(note), totals - counts[row]
            break
    names = matrix.samples["sample"]
    sum_columns = {
        column: terms
        for column, terms in _iterate_sum_candidates(matrix.counts, totals)
        if names[column].as_py() not in options.count_columns and _is_sum(matrix, column, terms)
    }
    for column, terms in list(sum_columns.items())[:_MAX_SUM_NOTES]:
        others = "the others" if len(terms) == np.count_nonzero(totals) - 1 else format_names(names.take(terms))
        matrix = matrix.add_notes(f"The column {format_names([names[column]])} is the sum of {others} and was ignored.")
    if len(sum_columns) > _MAX_SUM_NOTES:
        matrix = matrix.add_notes(f"So were {len(sum_columns) - _MAX_SUM_NOTES:,} more sums of other columns.")
    if not sum_columns:
        return matrix
    return matrix.take_samples([column for column in range(n_samples) if column not in sum_columns])


def _iterate_sum_candidates(counts: Counts, totals: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield columns that may be the sum of other columns, with the indices of those."""
    order = np.argsort(totals, kind="stable")[np.count_nonzero(totals == 0) :]
    if len(order) < 3:
        return
    if math.isclose(2 * totals[order[-1]], totals.sum(), rel_tol=1e-3):
        yield int(order[-1]), np.sort(order[:-1])
    if len(order) > _MAX_FACTORED_COLUMNS:
        return
    rows = counts[:: len(counts) // (200 + 8 * len(order)) + 1][:, order].astype(np.float64)
    rows = rows[rows.any(axis=1)]
    if len(rows) < len(order) + 5:  # With fewer rows, some columns are linearly dependent by necessity.
        return
    # In order of their totals, a sum follows its terms, so it has a zero on the diagonal of the QR decomposition.
    rows /= rows.max(axis=1, keepdims=True)
    is_dependent = abs(np.linalg.qr(rows, mode="r").diagonal()) < 1e-9
    if is_dependent.any():
        coefficients = np.linalg.lstsq(rows[:, ~is_dependent], rows[:, is_dependent])[0]
        for column, is_term in zip(order[is_dependent].tolist(), coefficients.T > 0.5, strict=True):
            yield column, np.sort(order[~is_dependent][is_term])


def _is_sum(matrix: UnvalidatedMatrix, column: int, terms: Indices) -> bool:
    if len(terms) < 2 or np.count_nonzero(matrix.counts[:, column]) < _MIN_NONZERO_ROWS:
        return False
    is_term = np.isin(np.arange(matrix.counts.shape[1]), terms)
    differences = matrix.counts.sum(axis=1, dtype=np.int64, where=is_term) - matrix.counts[:, column]
    return bool((abs(differences) <= (len(terms) + 1 if matrix.rounded.count else 0)).all())
