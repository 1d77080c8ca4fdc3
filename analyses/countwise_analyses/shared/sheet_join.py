"""Match a sheet's rows to a matrix's samples by id, never by position."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.shared.partial_ids import match_partial_ids
from countwise_engine.arrays import Indices
from countwise_engine.errors import InvalidInputError, format_names
from countwise_formats.stored.matrix import LIBRARY, SAMPLE_ANNOTATION, StoredMatrix
from countwise_formats.stored.sheet import find_id_columns, format_value

_MAX_SUGGESTIONS = 5
_MAX_SUGGESTION_CANDIDATES = 2000  # the search for a nearest match compares every pair of ids
_MAX_PARTIAL_IDS = 50_000  # of both sides, summed over the sheet's columns; they are matched in Python, at submit


@dataclass(frozen=True)
class _IdMatch:
    """The match between the sheet's column `id_column` and `ids`, the distinct values of the matrix's column `key`."""

    key: str
    ids: pa.Array
    id_column: str
    rows: Indices  # (ids,), the first row of the sheet that has each id, or -1
    notes: tuple[str, ...] = ()

    def list_unmatched_ids(self, sheet: pa.Table) -> tuple[pa.Array, pa.Array]:
        """Return the ids that only `sheet` has, and those that only the matrix has."""
        sheet_ids = sheet[self.id_column]
        if len(sheet_ids) == len(self.ids) and (self.rows >= 0).all():
            return self.ids[:0], self.ids[:0]
        is_matched = pc.is_in(sheet_ids, sheet_ids.take(self.rows[self.rows >= 0]))
        return sheet_ids.filter(pc.invert(is_matched)).unique(), self.ids.filter(self.rows < 0)


def join_sheet(
    sheet: pa.Table, matrix: StoredMatrix, variables: Collection[str] = ()
) -> tuple[Indices, pa.Table, list[str]]:
    """Join `sheet` to the samples of `matrix`. One of them may have extra samples, but not both.

    A sheet may instead have one row per library, which applies to all cells of that library. Several rows with one id
    must agree in `variables`, the names that the job uses; other columns in which they differ are omitted.

    Return the indices of the matrix's columns that the sheet lists, a table of their variables, and notes. The table
    has the sheet's columns, followed by the matrix's annotations that the sheet doesn't override.
    """
    match = _match_sheet(sheet, matrix)
    _check_header(sheet, match)
    sheet_only_ids, matrix_only_ids = match.list_unmatched_ids(sheet)
    notes = list(match.notes)
    if (named_id_columns := find_id_columns(sheet.column_names)) and match.id_column not in named_id_columns:
        notes.append(
            f"The sheet's column {match.id_column!r} was used for the ids, because it matches the matrix and "
            f"{named_id_columns[0]!r} doesn't."
        )
    if len(matrix_only_ids):
        notes.append(
            f"Samples of the matrix that the sheet doesn't list were left out: {format_names(matrix_only_ids)}."
        )
    if len(sheet_only_ids):
        notes.append(
            f"Samples of the sheet that the matrix doesn't have were left out: {format_names(sheet_only_ids)}."
        )
    sheet, repeat_notes = _drop_inconsistent_columns(sheet, match, {format_value(name) for name in variables})

    sheet_rows = match.rows
    if match.key != "sample":
        notes.append(f"Each row of the sheet was applied to all {matrix.unit} with that value of {match.key!r}.")
        sheet_rows = sheet_rows[pc.index_in(_get_key_values(matrix, match.key), match.ids).to_numpy()]
        names = [SAMPLE_ANNOTATION if name == "sample" else name for name in sheet.column_names]
        sheet = pa.table({name: column.dictionary_encode() for name, column in zip(names, sheet.columns, strict=True)})
    columns = np.flatnonzero(sheet_rows >= 0)
    table = sheet.take(sheet_rows[columns])
    for name in matrix.samples.column_names:
        if name not in sheet.column_names:
            table = table.append_column(name, matrix.samples[name].take(columns))
    return columns, table, [*notes, *repeat_notes]


def _get_key_values(matrix: StoredMatrix, key: str) -> pa.Array:
    return matrix.samples[key].cast(pa.string()).fill_null("").combine_chunks()


def _match_sheet(sheet: pa.Table, matrix: StoredMatrix) -> _IdMatch:
    """Return the first match that covers the sheet or the matrix. Exact ids take precedence over partial ones."""
    matches = []
    for key in ("sample", LIBRARY, SAMPLE_ANNOTATION):
        if key in matrix.samples.column_names:
            values = _get_key_values(matrix, key)
            ids = values if key == "sample" else values.unique()
            matches.append(match := _IdMatch(key, ids, *_select_id_column(sheet, ids)))
            if not all(map(len, match.list_unmatched_ids(sheet))):
                return match
            if (match.rows >= 0).any():  # These are the intended ids, though some are misspelled.
                break
    for match in matches:
        if partial_match := _match_partially(sheet, match):
            return partial_match
    _check_header(sheet, matches[0])
    if not (matches[-1].rows >= 0).any():
        _check_orientation(sheet, matrix)
    # Without any match, the number of rows tells whether the sheet lists cells or libraries.
    nearest = min(matches, key=lambda match: (-np.count_nonzero(match.rows >= 0), abs(len(match.ids) - len(sheet))))
    raise _make_unmatched_error(nearest.id_column, *nearest.list_unmatched_ids(sheet))


def _select_id_column(sheet: pa.Table, ids: pa.Array) -> tuple[str, Indices]:
    """Return the name of the column of `sheet` that best matches `ids`, and each id's first row in it, or -1."""
    named_id_columns = find_id_columns(sheet.column_names)
    max_matches = min(len(ids), sheet.num_rows)
    rows, match_counts = {}, {}
    for name in dict.fromkeys([*named_id_columns, *sheet.column_names]):
        indices = pc.index_in(ids, sheet[name])
        rows[name], match_counts[name] = indices.fill_null(-1).to_numpy(), len(ids) - indices.null_count
        if name in named_id_columns and match_counts[name] == max_matches:
            return name, rows[name]
    best = max(match_counts, key=match_counts.__getitem__)
    # Another column can match a few ids by chance, so it needs half of them to override a column named like an id.
    if named_id_columns and best not in named_id_columns and 2 * match_counts[best] < max_matches:
        best = named_id_columns[0]
    conflicting_columns = [
        name for name in rows if match_counts[name] == match_counts[best] and not np.array_equal(rows[name], rows[best])
    ]
    if conflicting_columns and best not in named_id_columns:
        raise _make_ambiguous_error([best, *conflicting_columns])
    return best, rows[best]


def _match_partially(sheet: pa.Table, exact_match: _IdMatch) -> _IdMatch | None:
    """Return the match of ids that differ by a path, prefix or suffix, if the columns that have one agree on it."""
    named_id_columns = find_id_columns(sheet.column_names)
    has_exact_ids = (exact_match.rows >= 0).any()
    names = [exact_match.id_column] if has_exact_ids else list(dict.fromkeys([*named_id_columns, *sheet.column_names]))
    matches = []
    for name in names[: _MAX_PARTIAL_IDS // (len(exact_match.ids) + sheet.num_rows)]:
        ids, values = exact_match.ids.to_pylist(), [value for value in sheet[name].unique().to_pylist() if value]
        # A variable's values may be parts of ids by chance: row numbers, or the few levels of a factor.
        is_variable = all(map(str.isdecimal, values)) or 2 * len(values) <= min(len(ids), sheet.num_rows)
        if (name in named_id_columns or not is_variable) and (pairs := match_partial_ids(ids, values)):
            rows = pc.index_in(pa.array(map(pairs.get, ids), pa.string()), sheet[name]).fill_null(-1).to_numpy()
            matrix_id, sheet_id = max(pairs.items(), key=lambda pair: pair[0] != pair[1])
            note = (
                f"Ids that differ by a path, prefix or suffix were matched: {format_names([sheet_id])} in the sheet is "
                f"{format_names([matrix_id])} in the matrix."
            )
            matches.append(_IdMatch(exact_match.key, exact_match.ids, name, rows, (note,)))
    if any(not np.array_equal(match.rows, matches[0].rows) for match in matches):
        raise _make_ambiguous_error([match.id_column for match in matches])
    return next(iter(matches), None)


def _drop_inconsistent_columns(sheet: pa.Table, match: _IdMatch, variables: set[str]) -> tuple[pa.Table, list[str]]:
    """Drop the columns in which the rows of one matched id differ. Reject such a column if it is in `variables`."""
    ids = sheet[match.id_column]
    if np.count_nonzero(match.rows >= 0) == len(ids):
        return sheet, []
    first_rows = pc.index_in(ids, ids).to_numpy()
    repeats = np.flatnonzero((first_rows != np.arange(len(ids))) & np.isin(first_rows, match.rows))
    if not repeats.size:
        return sheet, []
    dropped_names = []
    for name, column in zip(sheet.column_names, sheet.columns, strict=True):
        if len(differing := repeats[pc.not_equal(column.take(repeats), column.take(first_rows[repeats])).to_numpy()]):
            if name in variables:
                row = differing[0]
                raise InvalidInputError(
                    "duplicate_samples",
                    f"The sheet's column {match.id_column!r} repeats the sample id {format_names([ids[row]])}, with "
                    f"different values of {name!r}: {format_names(column.take([first_rows[row], row]))}. Correct the "
                    "id or the value.",
                )
            dropped_names.append(name)
    repeated_ids = format_names(ids.take(repeats).unique())
    if not dropped_names and len(ids) == len(match.ids):  # One row per sample was intended, so an id is mistyped.
        raise InvalidInputError(
            "duplicate_samples",
            f"The sheet's column {match.id_column!r} repeats the sample id {repeated_ids}, and lacks "
            f"{format_names(match.ids.filter(match.rows < 0))}. Correct the id, or remove the repeated row.",
        )
    note = f"Rows with the same id were read as one sample: {repeated_ids}."
    if dropped_names:
        note += f" The columns in which they differ were omitted: {format_names(dropped_names)}."
    return sheet.drop_columns(dropped_names), [note]


def _check_header(sheet: pa.Table, match: _IdMatch) -> None:
    """Reject a sheet whose header has sample ids that its id column lacks."""
    if (match.rows >= 0).all():
        return
    unmatched_ids = match.ids.filter(match.rows < 0)
    header_ids = unmatched_ids.filter(pc.is_in(unmatched_ids, pa.array(sheet.column_names))).to_pylist()
    if len(header_ids) > 1:
        raise InvalidInputError(
            "samples_in_columns",
            f"The sheet's header has the sample ids {format_names(header_ids)}, so its samples are in columns. "
            "Transpose it to one row per sample, below a header of variable names.",
        )
    if header_ids:
        raise InvalidInputError(
            "no_header",
            f"The sheet has no header: its first row is the sample {format_names(header_ids)}. "
            "Add a header line that names the columns, such as `sample,condition`.",
        )


def _check_orientation(sheet: pa.Table, matrix: StoredMatrix) -> None:
    """Reject a matrix whose gene ids match over half of the rows of `sheet`: it was uploaded transposed."""
    id_column, rows = _select_id_column(sheet, matrix.genes["gene"].combine_chunks())
    if 2 * np.count_nonzero(rows >= 0) > sheet.num_rows:
        raise InvalidInputError(
            "samples_in_rows",
            f"The ids in the sheet's column {id_column!r} match the matrix's rows, not its columns. "
            "If the matrix has one row per sample, upload it again with orientation=samples_in_rows.",
            fields=["orientation"],
        )


def _make_ambiguous_error(column_names: list[str]) -> InvalidInputError:
    return InvalidInputError(
        "ambiguous_id_column",
        f"The sheet's columns {format_names(column_names)} all match the matrix's sample ids, in different orders. "
        "Put the matrix's ids in a column named `sample`.",
    )


def _make_unmatched_error(id_column: str, sheet_only_ids: pa.Array, matrix_only_ids: pa.Array) -> InvalidInputError:
    candidates = {text[:80].casefold(): text[:80] for text in matrix_only_ids[:_MAX_SUGGESTION_CANDIDATES].to_pylist()}
    suggestions = [
        f"{text[:80]!r} in the sheet and {candidates[nearest]!r} in the matrix"
        for text in sheet_only_ids[:_MAX_SUGGESTIONS].to_pylist()
        for nearest in get_close_matches(text[:80].casefold(), candidates, n=1, cutoff=0.3)
    ]
    return InvalidInputError(
        "unmatched_samples",
        f"Sample ids don't match. Only the sheet (column {id_column!r}) has {format_names(sheet_only_ids)}; "
        f"only the matrix has {format_names(matrix_only_ids)}. "
        + (f"Nearest matches: {'; '.join(suggestions)}. " if suggestions else "")
        + "Spell each id the same in both, or remove the sheet's rows that the matrix doesn't have.",
    )
