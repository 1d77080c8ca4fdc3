"""The compiled fast path for parsing delimited text. It declines any block that contains an irregular line."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from countwise_engine.arrays import Floats, Indices
from countwise_engine.runtime.jit import inlined, kernel, subroutine

Bytes = NDArray[np.uint8]

# The role of a column: required to be empty, ignored, read as text, or read as numbers.
BLANK, SKIPPED, LABEL, NUMBER = range(4)

_NEWLINE, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _NINE, _UPPER_E, _LOWER_E = b'\n "+-09Ee'
# Within these bounds the mantissa and the power of ten are exact in float64, so their product is correctly rounded.
_MANTISSA_LIMIT = 10**14
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])


def parse_block(
    block: bytes, line_count: int, roles: Bytes, delimiter: str, decimal_mark: str
) -> tuple[list[pa.Array], Floats, Indices] | None:
    """Parse `block`, which has `line_count` lines and ends with a newline. `roles` (columns,) has each column's role.

    Return one string array per LABEL column, the numbers (rows, NUMBER columns), and each row's 0-based line index.
    Return None if the block needs the general parser.
    """
    label_count, number_count = (int(np.count_nonzero(roles == role)) for role in (LABEL, NUMBER))
    max_rows = min(line_count, len(block) // max(1, number_count) + 1)
    numbers, line_indices = np.empty((max_rows, number_count)), np.empty(max_rows, np.int64)
    label_bytes, label_offsets = np.empty(len(block), np.uint8), np.zeros(max_rows * label_count + 1, np.int64)
    text = np.frombuffer(block, np.uint8)
    row_count = _parse_lines(
        text, roles, ord(delimiter), ord(decimal_mark), numbers, line_indices, label_bytes, label_offsets
    )
    if row_count < 0:
        return None
    size = row_count * label_count
    buffers = [None, pa.py_buffer(label_offsets), pa.py_buffer(label_bytes[: label_offsets[size]])]
    labels = pa.Array.from_buffers(pa.large_string(), size, buffers)
    columns = (
        [labels]
        if label_count == 1
        else [labels.take(np.arange(column, size, label_count)) for column in range(label_count)]
    )
    return [column.cast(pa.string()) for column in columns], numbers[:row_count], line_indices[:row_count]


@inlined
def _get_byte(text: Bytes, position: int) -> int:
    # An unsigned index avoids numba's wraparound check for negative indices.
    return np.int64(text[np.uint64(position)])  # type: ignore[return-value]


@inlined
def _skip_spaces(text: Bytes, position: int) -> int:
    while _get_byte(text, position) == _SPACE:
        position += 1
    return position


@subroutine
def _parse_decimal(text: Bytes, position: int, delimiter: int, decimal_mark: int) -> tuple[float, int]:
    """Parse a number with optional quotes, fraction and exponent. Return it (-1 if invalid) and its end position."""
    position = _skip_spaces(text, position)
    is_quoted = text[position] == _QUOTE
    position += is_quoted
    mantissa, power, digit_count, is_fraction = 0, 0, 0, False
    while _ZERO <= text[position] <= _NINE or (
        text[position] == decimal_mark and not is_fraction and (is_quoted or decimal_mark != delimiter)
    ):
        if text[position] == decimal_mark:
            is_fraction = True
        elif mantissa < _MANTISSA_LIMIT:
            mantissa = 10 * mantissa + _get_byte(text, position) - _ZERO
            power, digit_count = power - is_fraction, digit_count + 1
        elif not is_fraction:
            power += 1
        position += 1
    if text[position] == _LOWER_E or text[position] == _UPPER_E:
        sign = -1 if text[position + 1] == _MINUS else 1
        position += 2 if text[position + 1] == _MINUS or text[position + 1] == _PLUS else 1
        exponent, start = 0, position
        while _ZERO <= text[position] <= _NINE and position < start + 3:
            exponent, position = 10 * exponent + _get_byte(text, position) - _ZERO, position + 1
        power += sign * exponent
        digit_count *= position > start  # an exponent without digits is invalid
    if digit_count == 0 or (is_quoted and text[position] != _QUOTE):
        return -1.0, position
    position += is_quoted
    scale = _POWERS_OF_TEN[abs(power)] if abs(power) < len(_POWERS_OF_TEN) else 10.0 ** min(abs(power), 308.0)
    value = mantissa * scale if power >= 0 else mantissa / scale
    return value, position if delimiter == _SPACE else _skip_spaces(text, position)


@kernel
def _parse_lines(
    text: Bytes,
    roles: Bytes,
    delimiter: int,
    decimal_mark: int,
    numbers: Floats,
    line_indices: Indices,
    label_bytes: Bytes,
    label_offsets: Indices,
) -> int:
    """Fill the last four arrays from `text`. Return the number of rows, or -1 at an irregular line.

    Every scan stops at a newline and `text` ends with one, so no read is out of bounds.
    """
    position, line_index, row, label_count, label_byte_count = 0, 0, 0, 0, 0
    while position < len(text):
        start = position
        while _get_byte(text, position) == delimiter or _get_byte(text, position) == _SPACE:
            position += 1
        if _get_byte(text, position) != _NEWLINE:
            position, number_count = start - 1, 0
            for column in range(len(roles)):
                if column and _get_byte(text, position) != delimiter:
                    return -1
                position += 1
                start, role = position, roles[np.uint64(column)]
                if role == NUMBER:
                    integer, byte = 0, _get_byte(text, position)
                    while _ZERO <= byte <= _NINE:
                        integer, position = 10 * integer + byte - _ZERO, position + 1
                        byte = _get_byte(text, position)
                    value = float(integer)
                    if (byte != delimiter and byte != _NEWLINE) or not 0 < position - start < 16:
                        value, position = _parse_decimal(text, start, delimiter, decimal_mark)
                        if value < 0:
                            return -1
                    numbers[np.uint64(row), np.uint64(number_count)] = value
                    number_count += 1
                    continue

                position = _skip_spaces(text, position)
                is_quoted = _get_byte(text, position) == _QUOTE
                start = position = position + is_quoted
                terminator = _QUOTE if is_quoted else delimiter
                while _get_byte(text, position) != terminator and _get_byte(text, position) != _NEWLINE:
                    position += 1
                if (is_quoted and _get_byte(text, position) != _QUOTE) or (role == BLANK and position > start):
                    return -1
                if role == LABEL:
                    for index in range(start, position):
                        label_bytes[np.uint64(label_byte_count + index - start)] = _get_byte(text, index)
                    label_byte_count, label_count = label_byte_count + position - start, label_count + 1
                    label_offsets[label_count] = label_byte_count
                position += is_quoted

            while _get_byte(text, position) == delimiter:
                position += 1
            if _get_byte(text, position) != _NEWLINE:
                return -1
            line_indices[row] = line_index
            row += 1
        position, line_index = position + 1, line_index + 1
    return row
