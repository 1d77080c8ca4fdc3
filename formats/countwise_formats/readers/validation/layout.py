"""Reject tables whose rows are not genes, or whose columns are not samples, although every value is a count."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa

from countwise_engine.arrays import Indices
from countwise_engine.errors import InvalidInputError, format_names
from countwise_formats.readers.column_names import BARCODE, KNOWN_GENE_ID, MEASURE
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.validation.unvalidated_matrix import UnvalidatedMatrix

_INSPECTED_ID_COUNT = 200
_MIN_COLUMNS_FOR_SPREAD = 50


def check_orientation(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> None:
    """Reject `matrix` if its columns appear to be genes, unless `options` state the orientation.

    `totals` (columns,) are the column sums.
    """
    if options.orientation == "auto" and (evidence := _find_transposition_evidence(matrix, totals, options)):
        raise InvalidInputError(
            "samples_in_rows",
            f"The table's columns ({format_names(matrix.samples['sample'], 3)}) appear to be genes: {evidence}. "
            "Pass orientation=samples_in_rows, or orientation=genes_in_rows if each row is a gene.",
            fields=["orientation"],
        )


def _find_transposition_evidence(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> str | None:
    row_ids, column_ids = matrix.genes["gene"], matrix.samples["sample"]
    row_count, column_count = matrix.counts.shape
    if column_count < 10 or _is_majority(row_ids, KNOWN_GENE_ID) or _is_majority(column_ids, BARCODE):
        return None
    if _is_majority(column_ids, KNOWN_GENE_ID):
        return "they are named like genes"
    if row_count >= _MIN_COLUMNS_FOR_SPREAD and _is_majority(row_ids, BARCODE) and options.unit != "samples":
        return "the rows are named like cell barcodes"
    if column_count < _MIN_COLUMNS_FOR_SPREAD:
        return None
    # Expression spans orders of magnitude, and library size rarely does.
    row_spread = _compute_log_spread(matrix.counts[:: row_count // 2000 + 1].sum(axis=1, dtype=np.int64))
    column_spread = _compute_log_spread(totals)
    is_wide = column_count >= max(1000, 20 * row_count) and row_count < 100
    if is_wide and not options.unit and row_spread <= 2 * column_spread:
        return f"there are {column_count:,} of them, and only {row_count:,} rows"
    if row_count > 1 and column_spread > max(np.log(10), 2 * row_spread):
        return "their totals vary far more than those of the rows"
    return None


def _is_majority(ids: pa.ChunkedArray, pattern: re.Pattern[str]) -> bool:
    inspected_ids = ids[:_INSPECTED_ID_COUNT].to_pylist()
    return 2 * sum(map(bool, map(pattern.search, inspected_ids))) > len(inspected_ids)


def _compute_log_spread(totals: Indices) -> float:
    """Return the log of the ratio between the 90th and the 10th percentile of `totals`."""
    return float(np.ptp(np.quantile(np.log1p(totals), [0.1, 0.9])))


def remove_measure(name: str) -> str:
    """Remove the words for a type of count from a column's `name`: "s1 - Total gene reads" becomes "s1"."""
    return re.sub(r"^[\W_]+|[\W_]+$", "", MEASURE.sub("", name))


def check_one_measure(matrix: UnvalidatedMatrix, options: ReadOptions) -> None:
    """Reject columns whose names differ only in the type of count, such as the reads and the UMIs of one sample."""
    names, columns_by_sample = matrix.samples["sample"].to_pylist(), defaultdict[str, list[int]](list)
    for column, name in enumerate(names):
        if name not in options.count_columns:
            columns_by_sample[remove_measure(name)].append(column)
    for first, second, *_ in (columns for columns in columns_by_sample.values() if len(columns) > 1):
        measure_count = sum(bool(MEASURE.search(names[column])) for column in (first, second))
        # `s1` beside `s1_total` may be two libraries, unless one of them bounds the other in every gene.
        differences = np.sign(matrix.counts[:, first] - matrix.counts[:, second])
        if names[first] != names[second] and (measure_count == 2 or (measure_count and np.ptp(differences) < 2)):
            raise InvalidInputError(
                "several_measures",
                f"{format_names([names[first], names[second]])} appear to be different counts of one sample. Set "
                "`measure` to the text that the names of the columns to read have in common, or upload only one type "
                "of count. If they are separate samples, list them in `count_columns`.",
                fields=["measure", "count_columns"],
            )
