"""Stream the entries of a Matrix Market file."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from countwise_engine.errors import InvalidInputError
from countwise_engine.runtime.parallel import get_thread_count
from countwise_formats.limits import MIB
from countwise_formats.readers.sparse.transpose import CooEntries
from countwise_formats.readers.sparse.values import CountValidator, make_corrupt_file_error, validate_indices
from countwise_formats.readers.tabular.line_kernel import NUMBER, parse_block

CHUNK_BYTES = 2 * MIB
_MAX_HEADER_BYTES, _MAX_LINE_BYTES = MIB, 1024
# The groups are the qualifiers in the banner, and the size line that follows any comments.
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?%%MatrixMarket([^\n]*)\n(?:%[^\n]*\n|[ \t\r]*\n)*+([^\n]*)\n?", re.IGNORECASE)
_SUPPORTED_QUALIFIERS = re.compile(r"matrix (coordinate|array) (integer|unsigned-integer|real|double) general")


def is_matrix_market(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` has a Matrix Market header."""
    return _HEADER.match(prefix) is not None


class _Chunk(NamedTuple):
    text: bytes
    first_line_number: int
    line_count: int


@dataclass(frozen=True, kw_only=True)
class MatrixMarketReader:
    """A Matrix Market file whose header has been parsed."""

    path: Path
    n_rows: int
    n_columns: int
    n_entries: int
    is_array: bool  # The array format lists every value in column-major order, without indices.
    header: bytes

    @classmethod
    def open(cls, path: Path) -> MatrixMarketReader:
        """Parse and validate the header of the file at `path`."""
        with path.open("rb") as file:
            header = _HEADER.match(file.read(_MAX_HEADER_BYTES))
        if header is None:
            raise make_corrupt_file_error("it has no Matrix Market header")
        qualifiers = " ".join(header[1].decode(errors="replace").lower().split())
        if not _SUPPORTED_QUALIFIERS.fullmatch(qualifiers):
            raise InvalidInputError(
                "not_raw_counts",
                f"A Matrix Market file of counts must be 'integer general' or 'real general', not {qualifiers[:80]!r}.",
            )
        is_array, sizes = "array" in qualifiers, header[2].split()
        if len(sizes) != (2 if is_array else 3) or not all(size.isdigit() and len(size) < 19 for size in sizes):
            raise make_corrupt_file_error("the line after its header is not a valid size line")
        n_rows, n_columns = int(sizes[0]), int(sizes[1])
        n_entries = n_rows * n_columns if is_array else int(sizes[2])
        return cls(
            path=path, n_rows=n_rows, n_columns=n_columns, n_entries=n_entries, is_array=is_array, header=header[0]
        )

    def iterate_entries(self, validator: CountValidator, *, cells_in_rows: bool) -> Iterator[CooEntries]:
        """Yield chunks of validated entries with zero-based indices. Rows are genes unless `cells_in_rows`."""
        entry_count = 0
        for *coordinates, values in self._iterate_parsed_chunks():
            if self.is_array:
                columns, rows = np.divmod(entry_count + np.arange(len(values)), self.n_rows)
            else:
                rows, columns = coordinates[0] - 1, coordinates[1] - 1
            entry_count += len(values)
            if entry_count > self.n_entries:
                raise make_corrupt_file_error(f"it has more than the {self.n_entries:,} entries that it declares")
            rows = validate_indices(rows, self.n_rows, "rows")
            columns = validate_indices(columns, self.n_columns, "columns")
            counts = validator.convert_to_counts(values)
            yield CooEntries(rows, columns, counts) if cells_in_rows else CooEntries(columns, rows, counts)
        if entry_count < self.n_entries:
            raise make_corrupt_file_error(f"it ends after {entry_count:,} of its {self.n_entries:,} entries")

    def _iterate_parsed_chunks(self) -> Iterator[list[NDArray[Any]]]:
        with ThreadPoolExecutor(thread_count := get_thread_count()) as executor:
            yield from executor.map(self._parse_chunk, self._iterate_chunks(), buffersize=2 * thread_count)

    def _iterate_chunks(self) -> Iterator[_Chunk]:
        """Yield the body of the file in chunks of about `CHUNK_BYTES` that end with a newline."""
        line_number = self.header.count(b"\n") + 1
        with self.path.open("rb") as file:
            file.seek(len(self.header))
            while text := file.read(CHUNK_BYTES):
                if len(line_remainder := file.readline(_MAX_LINE_BYTES)) == _MAX_LINE_BYTES:
                    raise make_corrupt_file_error("it has a line that is too long to be an entry")
                text += line_remainder.removesuffix(b"\n") + b"\n"
                line_count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
                yield _Chunk(text, line_number, line_count)
                line_number += line_count

    def _parse_chunk(self, chunk: _Chunk) -> list[NDArray[Any]]:
        """Return the row and column numbers of the entries in `chunk`, if the format has them, and then the values."""
        roles = np.full(1 if self.is_array else 3, NUMBER, np.uint8)
        if parsed := parse_block(chunk.text, chunk.line_count, roles, " ", "."):
            *coordinates, values = parsed[1].T
            with np.errstate(invalid="ignore"):  # an overflow fails the comparison
                indices = [column.astype(np.int32) for column in coordinates]
            if all(map(np.array_equal, indices, coordinates, strict=True)):
                return [*indices, np.ascontiguousarray(values)]
        return self._parse_irregular_chunk(chunk)

    def _parse_irregular_chunk(self, chunk: _Chunk) -> list[NDArray[Any]]:
        coordinate_types = {} if self.is_array else {"row": pa.int32(), "column": pa.int32()}
        column_types = coordinate_types | {"value": pa.float64()}
        try:
            return _parse_columns(chunk.text, column_types)
        except pa.ArrowInvalid:
            # Nearly every writer uses single spaces, but the format allows any whitespace. Normalize it and retry.
            lines = [b"" if line.startswith(b"%") else b" ".join(line.split()) for line in chunk.text.split(b"\n")]
        try:
            return _parse_columns(b"\n".join([*lines, b""]), column_types)
        except pa.ArrowInvalid as error:
            valid_line = re.compile(
                rb"|" + rb"\d{1,9} " * len(coordinate_types) + rb"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
            )
            invalid_index = next((index for index, line in enumerate(lines) if not valid_line.fullmatch(line)), 0)
            excerpt = lines[invalid_index][:60].decode(errors="replace")
            raise make_corrupt_file_error(
                f"line {chunk.first_line_number + invalid_index:,} is {excerpt!r}, not a row, a column and a count"
            ) from error


def _parse_columns(text: bytes, column_types: dict[str, pa.DataType]) -> list[NDArray[Any]]:
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(column_names=list(column_types)),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=column_types, null_values=[]),
    )
    return [column.to_numpy() for column in table.columns]
