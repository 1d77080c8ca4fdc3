"""Format tables as CSV or TSV."""

from functools import partial
from itertools import groupby
from typing import Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from countwise_engine.runtime.parallel import map_chunks

Dialect = Literal["csv", "tsv"]

_SEPARATORS = {"csv": ",", "tsv": "\t"}
_VALUES_PER_CHUNK = 40_000  # A chunk is formatted by one thread.
_MIN_ROW_COUNT = 512  # Otherwise the overhead of one call per column would dominate for wide tables.


def format_delimited_text(table: pa.Table, dialect: Dialect, *, has_header: bool = True) -> bytes:
    """Return the rows of `table` as UTF-8 text.

    Numbers keep their full precision, and a missing or non-finite value is written as `NA`.
    """
    names = _format_column(pa.array(table.column_names), dialect).to_pylist()
    header = (_SEPARATORS[dialect].join(names) + "\n").encode() if has_header else b""
    rows_per_chunk = max(_VALUES_PER_CHUNK // table.num_columns, _MIN_ROW_COUNT)
    return b"".join([header, *map_chunks(partial(_format_rows, table, dialect), table.num_rows, rows_per_chunk)])


def _format_rows(table: pa.Table, dialect: Dialect, start: int, stop: int) -> memoryview:
    """Format each field with a separator after it, and then replace the last separator of each row with a newline."""
    separator, parts = _SEPARATORS[dialect], []
    for (number_type, _), group in groupby(table.slice(start, stop - start).columns, _classify_column):
        if number_type is not None:
            parts.append(_format_numbers(list(group), separator))
        else:
            parts += [
                part for column in group for part in (_format_column(column.combine_chunks(), dialect), separator)
            ]
    lines = pc.binary_join_element_wise(*parts, "", null_handling="replace", null_replacement="NA")
    _, offsets, data = lines.buffers()
    ends, text = np.frombuffer(offsets, np.int32)[1 : len(lines) + 1], np.frombuffer(data, np.uint8)
    text[ends - 1] = ord("\n")
    return text[: ends[-1]].data


def _classify_column(column: pa.ChunkedArray) -> tuple[pa.DataType | None, bool]:
    """Return the type of `column` if NumPy represents it exactly, with NaN for null, and whether it has nulls."""
    is_exact = column.type in (pa.float32(), pa.float64()) or (
        pa.types.is_integer(column.type) and not column.null_count
    )
    return column.type if is_exact else None, column.null_count > 0


def _format_numbers(columns: list[pa.ChunkedArray], separator: str) -> pa.Array:
    """Return one string per row of `columns`, which have one type. orjson formats five times as fast as Arrow."""
    values = np.column_stack([column.to_numpy() for column in columns]).reshape(-1)
    json = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    text = np.frombuffer(bytearray(json.replace(b"null", b"NA") if b"n" in json else json), np.uint8)
    field_ends = np.append(np.flatnonzero(text == ord(",")), len(text) - 1)  # The text is `[1,2,3,4]`.
    text[field_ends] = ord(separator)
    offsets = np.append(1, field_ends[len(columns) - 1 :: len(columns)] + 1).astype(np.int32)
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))


def _format_column(column: pa.Array, dialect: Dialect) -> pa.Array:
    text = column.cast(pa.string())
    if pa.types.is_boolean(column.type):
        return pc.ascii_upper(text)  # R, pandas and spreadsheets all parse TRUE and FALSE.
    if pa.types.is_primitive(column.type):
        return text
    # Prevent formula injection: CSV files open in a spreadsheet, which evaluates text that starts like a formula.
    if dialect == "csv" and _contains_any_byte(text, b"=+-@\t\r"):
        text = pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    special_characters = f'{_SEPARATORS[dialect]}"\r\n' + (";" if dialect == "csv" else "")
    if _contains_any_byte(text, special_characters.encode()):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f"[{special_characters}]"), quoted, text)
    return text


def _contains_any_byte(text: pa.Array, characters: bytes) -> bool:
    """Scan the data buffer of `text`, so that most columns skip the much slower regular expressions."""
    data = (pa.concat_arrays([text]).buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character in data for character in characters)
