"""Decode text files and split them into fields: chardet detects the encoding, and CleverCSV the delimiter."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import chardet
import pyarrow as pa
import pyarrow.compute as pc

from countwise_engine.errors import InvalidInputError, TooLargeError, format_names
from countwise_formats.limits import MIB, Limits

BLOCK_BYTES = 2**18  # a block and the numbers parsed from it fit in one core's cache
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DELIMITERS = ["\t", ";", ",", " "]
_COMMENT = re.compile(r'[ "]*(#(?!\d)|!|```)')  # "#12" is a sample id, not a comment
_R_SERIALIZATION = re.compile(rb"(RD[XB]\d\n)?(X\n\0\0\0[\2\3]|B\n[\2\3]\0\0\0)")
_EMPTY_LINE = re.compile(r'[\s;,"]*')
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_CONSECUTIVE_NUMBERS = re.compile(r"""(([\t;, ])("?)[\d.]++\3)(?:\2\3[\d.]*+\3){3,}+""")
_HEAD_ROW_COUNT = 60  # excludes comments and empty lines
_MAX_HEAD_LINES = 10_000  # includes comments and empty lines
# Excel may export all 2**20 rows and 2**14 columns of a worksheet, even if they are empty.
_MAX_SKIPPED_LINES, _MAX_EMPTY_COLUMNS = 2**20, 2**14

# `Limits.max_line_bytes` applies instead. One featureCounts field lists every exon of a gene.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class TextFile:
    """A file in UTF-8 with LF line endings and no byte-order mark, and notes on its conversion."""

    path: Path
    notes: tuple[str, ...] = ()


class SkippedLineCounter:
    """A thread-safe limit on comments and empty lines, which the limits on rows don't cover."""

    def __init__(self) -> None:
        self._counter = count(1)

    def increment(self) -> None:
        """Count one skipped line, and raise TooLargeError if that exceeds the limit."""
        if next(self._counter) > _MAX_SKIPPED_LINES:
            raise TooLargeError(
                "too_many_lines", f"The file has more than {_MAX_SKIPPED_LINES:,} comments and empty lines."
            )


def decode_text_file(path: Path, scratch_directory: Path) -> TextFile:
    """Convert the file at `path` to a TextFile in `scratch_directory`. ASCII with LF line endings is not copied."""
    non_ascii_block, has_carriage_returns = _find_non_ascii_block(path)
    if not non_ascii_block and not has_carriage_returns:
        return TextFile(path)
    if _R_SERIALIZATION.match(non_ascii_block):
        raise InvalidInputError(
            "unknown_format",
            'This is an R data file (.rds or .RData). Load it in R with `x <- readRDS("x.rds")` or `load("x.RData")`, '
            'and export a matrix or data frame with `write.csv(x, "x.csv")`. For a SummarizedExperiment, export '
            '`assay(x)`; for a Seurat object, use `DropletUtils::write10xCounts("x", x[["RNA"]]$counts)`.',
        )
    format_error = InvalidInputError(
        "unknown_format",
        "The file has an unsupported format, or is text with NUL bytes or mixed encodings. "
        "Save it as CSV or TSV in UTF-8, or as xlsx or Parquet.",
    )
    detection = chardet.detect(non_ascii_block, max_bytes=MIB, include_encodings=_ENCODINGS, compat_names=False)
    if (encoding := detection["encoding"]) is None:
        raise format_error
    output_path = scratch_directory / uuid4().hex
    try:
        with path.open(encoding=encoding) as source, output_path.open("wb") as destination:
            while block := source.read(BLOCK_BYTES):
                if "\0" in block:
                    raise format_error
                destination.write(block.replace("\ufeff", "").encode())
    except UnicodeError as error:
        raise format_error from error
    note = "The text isn't Unicode and was read as Windows-1252. If names look wrong, save it as UTF-8."
    return TextFile(output_path, (note,) if encoding == "cp1252" else ())


def _find_non_ascii_block(path: Path) -> tuple[bytes, bool]:
    """Return the first block with a non-ASCII or NUL byte (b"" if none), and whether an earlier block has a CR.

    The encoding is detected from one block because the file may not fit in memory.
    """
    has_carriage_returns = False
    with path.open("rb") as source:
        while block := source.read(BLOCK_BYTES):
            if not block.isascii() or b"\0" in block:
                return block + source.read(4), has_carriage_returns  # 4 bytes complete the last character
            has_carriage_returns = has_carriage_returns or b"\r" in block
    return b"", has_carriage_returns


def normalize_text(values: pa.Array) -> pa.Array:
    """Trim whitespace from `values` and convert them to Unicode NFC, because macOS stores accents decomposed."""
    if (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes().isascii():
        return pc.ascii_trim_whitespace(values)
    values = pc.utf8_trim_whitespace(values)
    return pa.array([unicodedata.normalize("NFC", value) for value in values.to_pylist()], pa.string())


def read_line_blocks(source: BinaryIO, limits: Limits, min_bytes: int = 0) -> Iterator[bytes]:
    """Yield blocks of whole lines. All but the last have at least `min_bytes`; the default yields single lines."""
    while block := source.read(min(min_bytes, limits.max_line_bytes)) + source.readline(limits.max_line_bytes + 1):
        if len(block) - block.rfind(b"\n", 0, -1) - 1 > limits.max_line_bytes:
            raise TooLargeError(
                "line_too_long",
                f"A line is longer than {limits.max_line_bytes.human_readable()} (COUNTWISE_MAX_LINE_BYTES).",
            )
        yield block


def read_head_rows(
    text_file: TextFile, limits: Limits, max_columns: int, delimiter: str | None = None
) -> tuple[list[list[str]], str]:
    """Return the fields of the first lines, including comments and empty lines, and the delimiter.

    The delimiter is detected if `delimiter` is None. Raise TooLargeError if a line has far more than `max_columns`.
    """
    lines = _read_head_lines(text_file, limits)
    delimiter = delimiter or _detect_delimiter(lines)
    if any(line.count(delimiter) > max_columns + _MAX_EMPTY_COLUMNS for line in lines if not is_comment(line)):
        raise TooLargeError("too_many_columns", f"The table has more than {max_columns:,} columns.")
    rows = [split_line(line, delimiter) for line in lines]
    if not any(map(is_content_row, rows)):
        raise InvalidInputError("empty_file", "The file is empty, or contains only comments. Export it again.")
    return rows, delimiter


def _read_head_lines(text_file: TextFile, limits: Limits) -> list[str]:
    lines, row_count = [], 0
    with text_file.path.open("rb") as source:
        for encoded_line in islice(read_line_blocks(source, limits), _MAX_HEAD_LINES):
            lines.append(line := encoded_line.decode())
            row_count += _is_content_line(line)
            if row_count == _HEAD_ROW_COUNT or (row_count >= 8 and source.tell() > MIB):
                break
    return lines


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Detect the delimiter from the last of `lines`, which are below any title. The default is a tab."""
    all_content_lines = list(filter(_is_content_line, lines))
    content_lines = select_trailing_rows(all_content_lines, 6)
    unquoted_lines = [_QUOTED_TEXT.sub("", line) for line in content_lines]
    counts = {delimiter: {line.count(delimiter) for line in unquoted_lines} for delimiter in _DELIMITERS}
    present = [delimiter for delimiter in _DELIMITERS if any(counts[delimiter])]
    regular = [delimiter for delimiter in present if len(counts[delimiter]) == 1]
    if not present or "\t" in regular:
        return "\t"
    # Values may all contain another delimiter, such as a decimal comma, but then the header rarely does.
    throughout = [delimiter for delimiter in regular if all(delimiter in line for line in all_content_lines)]
    # If it does too, the name of the id column still precedes it.
    first_match = re.search("[;,]", _QUOTED_TEXT.sub("", all_content_lines[0]))
    if first_match and first_match[0] in throughout and "\t" not in present:
        return first_match[0]

    from clevercsv import Detector  # Importing it takes 0.3 s, and few files need it.

    # CleverCSV takes 8 µs per field, so shorten long sequences of numbers to three, which are as informative.
    excerpt = "\n".join(_CONSECUTIVE_NUMBERS.sub(r"\1\1\1", line.strip("\n")[:20_000]) for line in content_lines)
    dialect = Detector().detect(excerpt, delimiters=_DELIMITERS)
    return dialect.delimiter if dialect and dialect.delimiter in _DELIMITERS else "\t"


def describe_skipped_titles(rows: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return a note that lists the content among the `rows` above a header, or no note if there is none."""
    titles = [" ".join(row).strip() for row in rows if is_content_row(row)]
    return (f"Lines above the table were skipped: {format_names(titles, 3)}.",) if titles else ()


def _is_content_line(line: str) -> bool:
    return not _EMPTY_LINE.fullmatch(line) and not is_comment(line)


def is_content_row(row: Sequence[str]) -> bool:
    """Return whether `row` is neither empty nor a comment."""
    return any(row) and not is_comment(row[0])


def is_comment(line: str) -> bool:
    """Return whether `line` starts with `#` (unless a digit follows), `!` or a Markdown code fence."""
    return _COMMENT.match(line) is not None


def split_line(line: str, delimiter: str) -> list[str]:
    """Split `line` into trimmed fields. Lines are parsed separately, so an unclosed quote affects only its own."""
    return list(map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))


def select_trailing_rows[T](rows: Sequence[T], max_count: int) -> Sequence[T]:
    """Return the second half of `rows`, limited to the last `max_count`. These rows are assumed to be data."""
    return rows[max(len(rows) // 2, len(rows) - max_count) :]


def find_modal_field_count(rows: Sequence[Sequence[str]]) -> int:
    """Return the most frequent number of fields in the trailing `rows`. Ties are broken by the frequency in all."""
    trailing, overall = Counter(map(len, select_trailing_rows(rows, 20))), Counter(map(len, rows))
    return max(trailing, key=lambda field_count: (trailing[field_count], overall[field_count], field_count))


def resize_row(row: list[str], width: int) -> list[str]:
    """Truncate `row`, or pad it with empty fields, to `width` fields."""
    return row if len(row) == width else (row + [""] * width)[:width]


def get_trimmed_width(row: Sequence[str]) -> int:
    """Return the number of fields in `row`, excluding trailing empty fields."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index]), 0)
