"""Validate the number, syntax and uniqueness of gene and sample ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_engine.arrays import Indices
from countwise_engine.errors import InvalidInputError, TooLargeError, format_names
from countwise_formats.limits import Limits
from countwise_formats.readers.column_names import DATE
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.tabular.text import normalize_text
from countwise_formats.stored.matrix import Unit

MAX_ID_BYTES = 1000
_MAX_SEPARATE_SEARCHES = 2000
_DATE_ADVICE = "Excel converts symbols such as MARCH1 and SEPT2 to dates: restore them from the original file"


def check_shape(n_genes: int, n_samples: int, unit: Unit | None, limits: Limits) -> None:
    """Raise TooLargeError if the shape exceeds `limits`. If `unit` is None, `n_samples` has the limit for cells."""
    column_axis = ("samples", limits.max_samples) if unit == "samples" else ("cells", limits.max_cells)
    for size, (axis_name, max_size) in ((n_genes, ("genes", limits.max_genes)), (n_samples, column_axis)):
        if size > max_size:
            raise TooLargeError(
                f"too_many_{axis_name}",
                f"The matrix has more than {max_size:,} {axis_name} (COUNTWISE_MAX_{axis_name.upper()}).",
            )


def normalize_ids(values: pa.Array, line_numbers: Indices) -> pa.Array:
    """Apply `normalize_text` to the row ids `values`, and reject an empty id. `line_numbers` (rows,) locates it."""
    ids = normalize_text(values)
    if len(ids) and not (byte_counts := pc.binary_length(ids).to_numpy()).all():
        raise InvalidInputError(
            "missing_id", f"At line {line_numbers[byte_counts.argmin()]}, the row has no id. Add one or remove the row."
        )
    return ids


def _check_id_syntax(ids: pa.ChunkedArray, axis_name: str) -> None:
    byte_counts = pc.binary_length(ids).to_numpy()
    is_invalid = (byte_counts == 0) | (byte_counts > MAX_ID_BYTES)
    if not pc.all(pc.ascii_is_printable(ids)).as_py():
        is_invalid |= pc.match_substring_regex(ids, r"[\x00-\x1f]").to_numpy()
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InvalidInputError(
            "bad_id",
            f"The id of {axis_name} number {index + 1}, {format_names([ids[index].as_py()])}, is empty, is longer than "
            f"{MAX_ID_BYTES:,} bytes, or contains a control character such as a tab or a line break. Correct it.",
        )


def find_duplicate_ids(ids: pa.ChunkedArray) -> list[str]:
    """Return the distinct `ids` that occur more than once."""
    if pc.all(pc.less(ids[:-1], ids[1:])).as_py() or len(ids.unique()) == len(ids):  # Gene ids are often sorted.
        return []
    value_counts = pc.value_counts(ids)
    return value_counts.field("values").filter(value_counts.field("counts").to_numpy() > 1).to_pylist()


def find_matching_ids(ids: pa.ChunkedArray, pattern: str) -> Indices:
    """Return the indices of the `ids` that match the RE2 `pattern`. Few are expected to."""
    values = ids.combine_chunks()
    if len(values) > _MAX_SEPARATE_SEARCHES:
        # One search of all ids, as lines of one text, is faster than a search of each.
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "\n")
        if not pc.match_substring_regex(text, f"(?m){pattern}")[0].as_py():
            return np.zeros(0, np.int64)
    return np.flatnonzero(pc.match_substring_regex(values, pattern))


def validate_ids(
    genes: pa.Table, samples: pa.Table, options: ReadOptions, *, are_genes_distinct: bool = False
) -> tuple[pa.Table, Indices | None, tuple[str, ...]]:
    """Check the ids in `genes` and `samples`, and resolve duplicate gene ids according to `options.duplicate_genes`.

    Return the gene table with unique ids; the index of each input row in it if rows must be summed, else None;
    and notes for the user. `are_genes_distinct` skips the search for duplicates.
    """
    gene_ids = genes["gene"]
    _check_id_syntax(gene_ids, "gene")
    _check_id_syntax(samples["sample"], "sample")
    if duplicates := find_duplicate_ids(samples["sample"]):
        raise InvalidInputError(
            "duplicate_samples",
            f"Sample ids are duplicated: {format_names(duplicates)}. Give each sample a unique id. "
            "The sample in a single-sample file is named after the file or its directory.",
        )
    dates = gene_ids.take(find_matching_ids(gene_ids, DATE)).unique().to_pylist()
    notes = (f"Some gene ids look like dates: {format_names(dates)}. {_DATE_ADVICE}.",) if dates else ()
    if are_genes_distinct or not (duplicates := find_duplicate_ids(gene_ids)):
        return genes, None, notes
    if options.duplicate_genes == "keep":
        note = f"Duplicate gene ids were kept, with the suffixes -1, -2 and so on: {format_names(duplicates)}."
        return genes.set_column(0, "gene", pa.array(make_unique(gene_ids.to_pylist()))), None, (*notes, note)
    if options.duplicate_genes == "sum":
        gene_indices, first_rows = group_ids(gene_ids.combine_chunks())
        note = f"Rows with duplicate gene ids were summed: {format_names(duplicates)}."
        return genes.take(first_rows), gene_indices, (*notes, note)
    raise InvalidInputError(
        "duplicate_genes",
        f"Gene ids are duplicated: {format_names(duplicates)}. "
        + (f"{_DATE_ADVICE}, or pass" if set(dates) & set(duplicates) else "Pass")
        + " duplicate_genes=sum to sum their rows, or duplicate_genes=keep to keep each row.",
        fields=["duplicate_genes"],
    )


def group_ids(ids: pa.Array) -> tuple[Indices, Indices]:
    """Group equal `ids` in order of first appearance. Return each id's group index and each group's first row.

    Unlike `encode_levels`, this doesn't convert the ids, of which there may be millions, to Python strings.
    """
    group_indices = pc.dictionary_encode(ids).indices.to_numpy().astype(np.int64)
    return group_indices, np.unique(group_indices, return_index=True)[1]


def make_unique(ids: list[str]) -> list[str]:
    """Append `-1`, `-2` and so on to repeated occurrences in `ids`, skipping any result that is already in use."""
    used_ids, last_suffixes, unique_ids = set(ids), dict[str, int](), []
    for original in ids:
        candidate = original
        while original in last_suffixes and candidate in used_ids:
            last_suffixes[original] += 1
            candidate = f"{original}-{last_suffixes[original]}"
        last_suffixes.setdefault(original, 0)
        used_ids.add(candidate)
        unique_ids.append(candidate)
    return unique_ids
