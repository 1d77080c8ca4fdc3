"""Parse locale-formatted numbers: a decimal point or comma, and optional thousands separators."""

import re
from collections.abc import Sequence
from itertools import filterfalse

from countwise_engine.errors import InvalidInputError

# These three tables are keyed by the decimal mark.
_THOUSANDS_SEPARATORS = {".": ", \xa0\u2009\u202f'’", ",": ". \xa0\u2009\u202f'’"}
_NUMBER_PATTERNS = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{separators}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, separators in _THOUSANDS_SEPARATORS.items()
}
_TRANSLATIONS = {mark: str.maketrans(mark, ".", separators) for mark, separators in _THOUSANDS_SEPARATORS.items()}
# If this many values contain a point and all have exactly three digits after it, it may be a thousands separator.
_MIN_AMBIGUOUS_VALUES = 10


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return text.isdecimal() or any(pattern.fullmatch(text) for pattern in _NUMBER_PATTERNS.values())


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Parse `text` with `decimal_mark` ("." or ","). Return None if it is not a number in that format."""
    if text.isdecimal():
        return float(text)
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    return float(text.translate(_TRANSLATIONS[decimal_mark]))


def has_thousands_separators(values: Sequence[str], decimal_mark: str) -> bool:
    """Return whether any of `values` contains a thousands separator that is valid with `decimal_mark`."""
    text = "".join(values)
    return any(separator in text for separator in _THOUSANDS_SEPARATORS[decimal_mark])


def detect_decimal_mark(values: Sequence[str], delimiter: str) -> str:
    """Infer the decimal mark from the first numeric `values` of a table and from its `delimiter`.

    Raise InvalidInputError if it is ambiguous. Later values that contradict the result are rejected when parsed.
    """
    punctuated = [value for value in filterfalse(str.isdecimal, values) if "." in value or "," in value][:200]
    match_counts = {
        mark: sum(1 for value in punctuated if pattern.fullmatch(value)) for mark, pattern in _NUMBER_PATTERNS.items()
    }
    if match_counts["."] != match_counts[","]:
        return max(match_counts, key=match_counts.__getitem__)
    if not match_counts["."]:
        return "," if delimiter == ";" else "."

    # Both formats match: the values all look like 1.234, or all like 1,234.
    example = next(value for value in punctuated if is_number(value))
    observed_mark = "." if "." in example else ","
    if any(len(value) > 3 and value.isdecimal() for value in values):  # thousands are not separated
        return observed_mark
    if delimiter != ";" and (observed_mark == "," or match_counts["."] < _MIN_AMBIGUOUS_VALUES):
        return "."
    fraction_option, integer_option = ("point", "comma") if observed_mark == "." else ("comma", "point")
    raise InvalidInputError(
        "ambiguous_numbers",
        f"Numbers such as {example!r} are ambiguous. Pass decimal_mark={integer_option} if it means "
        f"{example.replace(observed_mark, '')}, or decimal_mark={fraction_option} if it is a fraction.",
        fields=["decimal_mark"],
    )
