"""The groups of samples that cross-validation keeps in one fold, such as the samples of one patient."""

from dataclasses import dataclass

import numpy as np

from countwise_analyses.shared.replicates import ReplicateGroups, find_undeclared_replicates
from countwise_analyses.shared.samples import SampleSelection
from countwise_engine.arrays import Counts, Indices
from countwise_engine.clustering.quality import compute_contingency_matrix
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.runtime.parallel import map_items
from countwise_engine.stats.labels import encode_levels

_BIASED_ERROR_CLAUSE = "so the cross-validated error (`cv_error`) may be too low"
MIN_GROUP_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """An assignment of samples to groups."""

    variables: tuple[str, ...]  # those whose combinations define the groups
    codes: Indices  # (samples,), numbered from 0

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.codes.max()) + 1

    def describe_obstacle(self, classes: list[str], labels: Indices, *, allow_confined: bool = False) -> str:
        """Return why these groups can't be cross-validated for `labels` (samples,), or "" if they can.

        Unless `allow_confined` is set, each of `classes` must occur in two groups.
        """
        if self.n_groups < MIN_GROUP_COUNT:
            return f"there are {self.n_groups} groups, and cross-validation needs {MIN_GROUP_COUNT}"
        group_counts = np.bincount(np.unique(self.codes * len(classes) + labels) % len(classes))
        if not allow_confined and (confined := [classes[index] for index in np.flatnonzero(group_counts == 1)]):
            return f"class {format_names(confined)} occurs in only one group, and cross-validation needs two"
        return ""


def resolve_group_by(
    variable: str | None, selection: SampleSelection, classes: list[str], labels: Indices, *, allow_confined: bool
) -> Grouping | None:
    """Return the validated groups of a spec's `group_by`, which is `variable`, or None without one."""
    if variable is None:
        return None
    grouping = Grouping(variables=(variable,), codes=encode_levels(selection.variables[variable])[1])
    if obstacle := grouping.describe_obstacle(classes, labels, allow_confined=allow_confined):
        detail = f"With `group_by` {variable!r}, {obstacle}. Name a variable with more groups, or add samples."
        raise InvalidInputError("too_few_groups", detail, fields=["group_by"])
    return grouping


def is_mostly_nested(inner: Indices, outer: Indices) -> bool:
    """Return whether knowing `inner` at least halves the errors of guessing `outer`. Both are codes (samples,)."""
    counts = compute_contingency_matrix(inner, outer, (int(inner.max()) + 1, int(outer.max()) + 1))
    return bool(2 * counts.max(axis=1).sum() >= len(outer) + np.bincount(outer).max())


def detect_grouping(
    selection: SampleSelection,
    counts: Counts,
    columns: Indices,
    *,
    class_variable: str,
    classes: list[str],
    labels: Indices,
    is_applied: bool,
) -> tuple[Grouping | None, tuple[str, ...]]:
    """Search the sheet for a variable whose groups are correlated within the classes, and return it and any note.

    The samples are the `columns` of `counts` (genes, any number of samples). If `is_applied` is false, or the groups
    can't be cross-validated, only a note is returned.
    """
    variables = selection.encoded_annotations
    if not any(name != class_variable and len(levels) < len(codes) for name, (levels, codes) in variables.items()):
        return None, ()  # No other variable has a repeated value.

    def find_groups(within: Indices) -> ReplicateGroups | None:
        return find_undeclared_replicates(
            selection,
            counts,
            columns,
            tested={class_variable: within},
            design_matrix=np.eye(len(classes))[labels],
            design_variables=[class_variable],
        ).groups

    # The second search finds subjects of whom a few have samples in several classes.
    groups = next(filter(None, map_items(find_groups, [labels, np.zeros_like(labels)])), None)
    if groups is None:
        return None, ()
    if not is_mostly_nested(groups.codes, labels):  # Recognizing a sample's group would say little about its class.
        return None, ()
    grouping = Grouping(variables=groups.variables, codes=groups.codes)
    finding = (
        f"Samples with the same {' and '.join(map(repr, groups.variables))} are correlated ({groups.correlation:.2f})"
    )
    if obstacle := grouping.describe_obstacle(classes, labels):
        return None, (f"{finding}, {_BIASED_ERROR_CLAUSE}. They were not grouped, because {obstacle}.",)
    if not is_applied:
        return None, (f"{finding}, {_BIASED_ERROR_CLAUSE}. Set `group_by` to keep each group in one fold.",)
    return grouping, (f"{finding}, so each group was kept in one fold. `independent_samples` turns this off.",)
