"""Format numbers and user-provided names for display."""

from collections.abc import Sequence
from functools import partial

from countwise_analyses.result import AnyJobResult
from countwise_engine.errors import join_with_limit

_ZERO_WIDTH_JOINERS = "\u200c\u200d"  # not printable, but part of the spelling in some scripts


def replace_unprintable(text: str) -> str:
    """Replace the control characters in `text`, which would make XML invalid or reverse the text around them."""
    return text if text.isprintable() else "".join(map(_replace_unprintable_character, text))


def truncate_text(text: str, max_length: int = 28) -> str:
    """Return `text` as at most `max_length` printable characters.

    The middle is replaced by an ellipsis, because long names tend to differ at their start or end.
    """
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"
    return replace_unprintable(text)


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with `noun`, as in "1 gene" or "1,200 genes". Pass `plural` if it is irregular."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_dimensions(n_genes: int, n_samples: int, unit: str = "sample") -> str:
    """Format the shape of a matrix whose columns are of `unit`, as in "1,200 genes in 6 samples"."""
    return f"{format_count(n_genes, 'gene')} in {format_count(n_samples, unit)}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, with enough digits that only 0 and 1 become 0% and 100%."""
    digit_count = 3 if fraction > 0.99 else 2
    return f"{100 * fraction:.{digit_count}g}%" if fraction == 1 or fraction < 0.9995 else ">99.9%"


def format_list(names: Sequence[str], max_count: int = 5, *, max_length: int = 40) -> str:
    """Join up to `max_count` of `names`, truncated to `max_length`, as in "a, b and c" or "a, b and 3 more"."""
    format_name = partial(truncate_text, max_length=max_length)
    if 1 < len(names) <= max_count:
        return f"{', '.join(map(format_name, names[:-1]))} and {format_name(names[-1])}"
    return join_with_limit(names, max_count, format_name)


def include_if(condition: object, text: str) -> str:
    """Return `text` if `condition` is true, and otherwise an empty string."""
    return text if condition else ""


def format_alpha(alpha: float) -> str:
    """Format the significance level `alpha` as a percentage, with up to six significant digits."""
    return f"{100 * alpha:g}%"


def format_software(result: AnyJobResult) -> str:
    """Return the name and version of the software that produced `result`."""
    return f"countwise {result.provenance['versions']['countwise']}"


def _replace_unprintable_character(character: str) -> str:
    if character.isprintable() or character in _ZERO_WIDTH_JOINERS:
        return character
    return " " if character.isspace() else "�"
