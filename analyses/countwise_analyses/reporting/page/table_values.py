"""Format the values of a report's table as text."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.reporting.content import ReportTable
from countwise_analyses.reporting.formatting import truncate_text
from countwise_analyses.reporting.page.headings import format_column_heading
from countwise_formats.stored.tables import decode_dictionary

_MAX_COLUMNS = 30
_MIN_ROW_LIMIT = 50
_MAX_TEXT_LENGTH = 120


@dataclass(frozen=True, kw_only=True)
class FormattedTable:
    """The part of a table that a page contains, as text."""

    column_names: list[str]
    headings: list[str]  # (columns,)
    is_numeric: list[bool]  # (columns,)
    columns: list[list[str]]  # (columns, rows)
    truncation: str  # such as "the first 50 of 200 rows"; empty if the table is complete


def format_table(report_table: ReportTable, max_values: int) -> FormattedTable:
    """Format the leading rows and columns of `report_table`: up to `max_values` values, but at least 50 rows."""
    full_table, row_order = report_table.table, report_table.row_order
    table = full_table.select(range(min(full_table.num_columns, _MAX_COLUMNS)))
    max_rows = max(max_values // table.num_columns, _MIN_ROW_LIMIT)
    table = table.slice(0, max_rows) if row_order is None else table.take(row_order[:max_rows])
    sizes = zip(table.shape, full_table.shape, ("rows", "columns"), strict=True)
    truncations = [f"the first {size:,} of {full_size:,} {unit}" for size, full_size, unit in sizes if size < full_size]
    names = [truncate_text(name, 60) for name in table.column_names]
    return FormattedTable(
        column_names=names,
        headings=names if report_table.has_sample_columns else list(map(format_column_heading, names)),
        is_numeric=[pa.types.is_floating(dtype) or pa.types.is_integer(dtype) for dtype in table.schema.types],
        columns=[_format_column(column) for column in table.columns],
        truncation=" and ".join(truncations),
    )


def _format_column(column: pa.ChunkedArray) -> list[str]:
    """Apply `format_value` to `column`. Rounded numbers repeat, and each distinct one is formatted once."""
    if pa.types.is_string(column.type) and not column.null_count:  # Ids rarely repeat or need changes.
        max_length, is_printable = (
            pc.max(pc.binary_length(column)).as_py(),
            pc.all(pc.ascii_is_printable(column)).as_py(),
        )
        if is_printable and max_length <= _MAX_TEXT_LENGTH:
            return column.to_pylist()
    if pa.types.is_floating(column.type):
        values = np.asarray(column.to_numpy(), float)
        steps = 10 ** np.floor(np.log10(np.abs(values).clip(1e-320, 100)) - 2)
        column = pa.chunked_array([pa.array(np.round(values / steps) * steps, from_pandas=True)])
    encoded = pc.dictionary_encode(decode_dictionary(column.combine_chunks()), null_encoding="encode")
    texts = np.array([format_value(value) for value in encoded.dictionary.to_pylist()], object)
    return texts[encoded.indices.to_numpy()].tolist()


def format_value(value: object) -> str:
    """Format `value` for display. Floats keep at least three significant digits, and None becomes an empty string."""
    if isinstance(value, str):
        return truncate_text(value, _MAX_TEXT_LENGTH)
    if isinstance(value, float):
        return _format_float(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else format_value(str(value))


@lru_cache(maxsize=2**15)  # Columns such as a fold change and its limits share most of their rounded values.
def _format_float(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:z.3g}"
