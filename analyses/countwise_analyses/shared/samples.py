"""Select a job's samples: join the sheet to the matrix by id, apply the filters, and validate the variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.contract import JobInputs
from countwise_analyses.shared.annotation import apply_annotation
from countwise_analyses.shared.collapse import collapse_matrix
from countwise_analyses.shared.sheet_join import join_sheet
from countwise_analyses.shared.spellings import match_spellings, merge_spellings
from countwise_analyses.specs import CollapsibleSpec, MatrixSpec, ValuesByVariable
from countwise_engine.arrays import Indices, Mask
from countwise_engine.design.subjects import is_nested
from countwise_engine.errors import InvalidInputError, format_names
from countwise_formats.stored.matrix import SAMPLE_ANNOTATION, StoredMatrix
from countwise_formats.stored.sheet import build_sheet_from_rows, format_value, is_missing, load_sheet
from countwise_formats.stored.tables import decode_dictionary


@dataclass(frozen=True, kw_only=True)
class SampleSelection:
    """The columns of a matrix that a job uses, with their variables."""

    matrix: StoredMatrix
    columns: Indices  # (selected samples,), ascending column indices of the matrix
    variables: dict[str, list[str]]  # the requested variables, validated, with one value per selected sample
    annotations: pa.Table  # all variables as provided, with one row per selected sample
    notes: tuple[str, ...]

    @cached_property
    def ids(self) -> list[str]:
        """The ids of the selected samples."""
        return self.matrix.samples["sample"].take(self.columns).to_pylist()

    @cached_property
    def encoded_annotations(self) -> dict[str, tuple[list[str], Indices]]:
        """The result of `encode_column` for each column of `annotations`."""
        return {name: encode_column(self.annotations[name]) for name in self.annotations.column_names}

    def take(self, indices: Indices) -> Self:
        """Return the selection of the samples at the ascending `indices`, without notes."""
        variables = {name: [values[index] for index in indices] for name, values in self.variables.items()}
        annotations = self.annotations.take(indices)
        return replace(self, columns=self.columns[indices], variables=variables, annotations=annotations, notes=())


def select_samples(
    spec: MatrixSpec,
    inputs: JobInputs,
    variables: Sequence[str],
    *,
    allow_empty: bool = False,
    named_levels: ValuesByVariable | None = None,
) -> SampleSelection:
    """Select the samples of `spec.matrix` that are in `spec.sheet`, and call `filter_samples`. No counts are read."""
    matrix, notes = inputs.open_matrix(spec.matrix), list[str]()
    if spec.annotation is not None:
        matrix, notes = apply_annotation(matrix, inputs.fetch_annotation(spec.annotation))
    columns, annotations = np.arange(matrix.samples.num_rows), matrix.samples
    if spec.sheet is not None:
        if isinstance(spec.sheet, str):
            sheet = load_sheet(inputs.fetch_sheet(spec.sheet))
        else:
            sheet = build_sheet_from_rows(spec.sheet).table
        used_names = [*variables, *spec.subset, *spec.exclude, *filter(None, [_get_collapse_variable(spec)])]
        columns, annotations, join_notes = join_sheet(sheet, matrix, used_names)
        notes += join_notes
    joined = SampleSelection(matrix=matrix, columns=columns, variables={}, annotations=annotations, notes=tuple(notes))
    return filter_samples(joined, spec, variables, allow_empty=allow_empty, named_levels=named_levels)


def filter_samples(
    selection: SampleSelection,
    spec: MatrixSpec,
    variables: Sequence[str],
    *,
    allow_empty: bool = False,
    named_levels: ValuesByVariable | None = None,
) -> SampleSelection:
    """Apply the `subset`, `exclude` and any `collapse_by` of `spec` to `selection`, and read its `variables`.

    Each of `variables` must have a value for every selected sample. Spellings of a value are merged, unless all are in
    `named_levels` or `spec.subset`. A sample whose counts are all zero is rejected unless `allow_empty` is set, as
    jobs on cells do.
    """
    notes = list(selection.notes)
    if spec.subset or spec.exclude:
        selection = selection.take(np.flatnonzero(_match_filters(selection, spec)))
    values_by_variable = {}
    for name in variables:
        named = [*(named_levels or {}).get(name, ()), *spec.subset.get(name, ())]
        levels, codes = _encode_complete_variable(selection, name)
        merged_levels, merge_notes = merge_spellings(name, levels, np.bincount(codes), set(map(format_value, named)))
        values_by_variable[name] = np.array(merged_levels, dtype=object)[codes].tolist()
        notes += merge_notes
    selection = replace(selection, variables=values_by_variable, notes=tuple(notes))
    if (collapse_variable := _get_collapse_variable(spec)) is not None:
        selection = _collapse_selection(selection, collapse_variable)

    if not allow_empty and (is_empty := selection.matrix.totals[selection.columns] == 0).any():
        raise InvalidInputError(
            "empty_sample",
            f"All counts are zero in sample {format_sample_ids(selection.ids, is_empty)}. "
            "Drop it with `exclude`, or remove it from the sheet.",
            fields=["exclude"],
        )
    return selection


def format_sample_ids(sample_ids: list[str], mask: Mask) -> str:
    """Quote the `sample_ids` where `mask` (samples,) is true, for a message."""
    return format_names([sample_ids[index] for index in np.flatnonzero(mask)], 10)


def encode_column(column: pa.ChunkedArray) -> tuple[list[str], Indices]:
    """Return the distinct values of `column` as text, in order of first appearance, and each row's index into them."""
    # Arrow, unlike `encode_levels`, creates no Python object per row, and there may be millions of cells.
    encoded = pc.dictionary_encode(decode_dictionary(column.combine_chunks()), null_encoding="encode")
    return [format_value(level) for level in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def _get_collapse_variable(spec: MatrixSpec) -> str | None:
    return spec.collapse_by if isinstance(spec, CollapsibleSpec) else None


def _collapse_selection(selection: SampleSelection, name: str) -> SampleSelection:
    """Sum the samples that share a value of the variable `name`. Annotations that vary within a sum are dropped."""
    levels, codes = _encode_complete_variable(selection, name)
    matrix = collapse_matrix(selection.matrix, selection.columns, [levels[code] for code in codes])
    first_samples = np.unique(matrix.groups, return_index=True)[1]
    for variable, values in selection.variables.items():
        value_array = np.array(values, dtype=object)
        if (conflicts := np.flatnonzero(value_array != value_array[first_samples][matrix.groups])).size:
            group = matrix.groups[conflicts[0]]
            raise InvalidInputError(
                "conflicting_replicates",
                f"The samples with {name} {matrix.ids[group][:80]!r} can't be summed, because they differ in "
                f"{variable!r}: {format_names(sorted(set(value_array[matrix.groups == group])))}. `collapse_by` needs "
                "a variable that has its own value for each library.",
                fields=["collapse_by"],
            )
    sums = selection.take(first_samples)
    columns = {
        column_name: sums.annotations[column_name]
        for column_name in selection.annotations.column_names
        if column_name in selection.variables or is_nested(matrix.groups, selection.encoded_annotations[column_name][1])
    }
    note = f"The {len(codes):,} columns were summed by {name!r} into {len(matrix.ids):,} samples."
    return replace(
        sums,
        matrix=matrix,
        columns=np.arange(len(matrix.ids)),
        annotations=pa.table(columns | {"sample": matrix.ids}),
        notes=(*selection.notes, note),
    )


def _encode_complete_variable(selection: SampleSelection, name: str) -> tuple[list[str], Indices]:
    """Encode the variable `name`, which must have a value for every sample of `selection`."""
    levels, codes = _encode_variable(selection.annotations, name)
    if (is_missing_value := np.array([is_missing(level) for level in levels])[codes]).any():
        raise InvalidInputError(
            "missing_value",
            f"The variable {name!r} has a missing value for sample "
            f"{format_sample_ids(selection.ids, is_missing_value)}. Fill it in, or remove the sample from the sheet.",
        )
    return levels, codes


def _encode_variable(annotations: pa.Table, name: str) -> tuple[list[str], Indices]:
    """Return the distinct values of the variable `name` as text, and each sample's index into them."""
    column_names = annotations.column_names
    if name == "sample" and SAMPLE_ANNOTATION in column_names:
        name = SAMPLE_ANNOTATION
    column_name = name if name in column_names else format_value(name)
    if column_name not in column_names:
        detail = f"The samples have no variable {name!r}."
        if column_names == ["sample"]:
            raise InvalidInputError("unknown_variable", f"{detail} Provide a `sheet` that has it.", fields=["sheet"])
        raise InvalidInputError("unknown_variable", f"{detail} The variables are {format_names(column_names, 20)}.")
    return encode_column(annotations[column_name])


def _match_filters(selection: SampleSelection, spec: MatrixSpec) -> Mask:
    """Return a mask of the samples that are in `spec.subset` and not in `spec.exclude`."""
    masks = [_match_values(selection.annotations, name, values, "subset") for name, values in spec.subset.items()]
    masks += [~_match_values(selection.annotations, name, values, "exclude") for name, values in spec.exclude.items()]
    is_selected: Mask = np.logical_and.reduce(masks)
    if not is_selected.any():
        fields = [field for field in ("subset", "exclude") if getattr(spec, field)]
        detail = f"No sample is left after `{'` and `'.join(fields)}`. Remove a condition or change its values."
        raise InvalidInputError("empty_subset", detail, fields=fields)
    return is_selected


def _match_values(annotations: pa.Table, name: str, requested_values: Sequence[object], field: str) -> Mask:
    """Return a mask of the samples whose variable `name` has one of `requested_values`, from the spec's `field`."""
    levels, codes = _encode_variable(annotations, name)
    matches = match_spellings(levels, np.bincount(codes), requested_values)
    if unknown_values := [value for value, indices in matches.items() if not indices]:
        raise InvalidInputError(
            "unknown_level",
            f"`{field}` lists {format_names(unknown_values)} in {name!r}, whose values are {format_names(levels, 20)}.",
            fields=[field],
        )
    return np.isin(codes, [index for indices in matches.values() for index in indices])
