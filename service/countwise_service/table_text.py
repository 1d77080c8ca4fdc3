"""Format rows of a table as CSV, TSV or JSON in a runner: formatting holds the GIL, which the event loop needs."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pydantic_core import to_json

from countwise_formats.stored.tables import load_table
from countwise_formats.writers.delimited import Dialect, format_delimited_text
from countwise_workers.processes.runner import RunnerContext

_MAX_JSON_VALUES = 500_000
_VALUES_PER_BLOCK = 500_000  # about 10 MB of text
_MIN_ROWS_PER_BLOCK = 512  # otherwise the overhead of each column would dominate in a wide table


def iterate_serialized_blocks(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """Yield the rows of `tables` in serialized blocks of a bounded size. An empty table gives one empty block."""
    for table in tables:
        rows_per_block = max(_VALUES_PER_BLOCK // table.num_columns, _MIN_ROWS_PER_BLOCK)
        for start in range(0, max(table.num_rows, 1), rows_per_block):
            yield _serialize_rows(table.slice(start, rows_per_block))


def format_delimited_block(block: bytes, dialect: Dialect, has_header: bool, _context: RunnerContext) -> bytes:
    """Return the serialized rows `block` as text in `dialect`."""
    return format_delimited_text(pa.ipc.open_stream(block).read_all(), dialect, has_header=has_header)


def format_json_page(
    path: Path, query: Callable[[pa.Table], pa.Table], offset: int, limit: int, _context: RunnerContext
) -> bytes:
    """Return the JSON of a `TablePage`: up to `limit` rows from `offset` of `query` applied to the table at `path`."""
    table = query(load_table(path))
    offset = min(offset, table.num_rows)
    rows = table.slice(offset, min(limit, max(_MAX_JSON_VALUES // table.num_columns, 1)))
    next_offset = offset + rows.num_rows
    page = {
        "columns": table.column_names,
        "rows": _widen_float32_columns(rows).to_pylist(),
        "total": table.num_rows,
        "next_offset": next_offset if next_offset < table.num_rows else None,
    }
    return to_json(page, inf_nan_mode="null")


def _serialize_rows(rows: pa.Table) -> bytes:
    """Return `rows` as an Arrow IPC stream. Pickling a slice would copy the whole table that it is part of."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


def _widen_float32_columns(table: pa.Table) -> pa.Table:
    """Convert float32 to float64 through decimal text. A direct cast would turn 0.1 into 0.10000000149011612."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in table.columns
    ]
    return pa.table(columns, names=table.column_names)
