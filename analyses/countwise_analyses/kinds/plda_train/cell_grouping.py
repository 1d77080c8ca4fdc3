"""Find the donors of a reference's cells, so that cross-validation estimates the error on new donors."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.plda_train.grouping import MIN_GROUP_COUNT, Grouping, is_mostly_nested
from countwise_analyses.shared.samples import SampleSelection, encode_column
from countwise_engine.arrays import Indices
from countwise_engine.errors import format_names
from countwise_engine.poisson.folds import Folds
from countwise_engine.single_cell.cell_metrics import compute_gene_totals
from countwise_engine.single_cell.gene_subset import read_gene_subset
from countwise_engine.stats.replicates import GeneSubsample, Residuals

# In order of preference. A name may have a prefix such as "obs.", and a suffix such as "_id".
_NAME_PATTERNS = [
    re.compile(rf"(.*[._ ])?({names})[._ ]?(id|name|number)?", re.IGNORECASE)
    for names in ("donor|patient|subject|individual|participant|animal|mouse", "sample|library|batch|orig.ident")
]
_MIN_MEAN_GROUP_SIZE = 20  # cells
_SUBSAMPLE_CELL_COUNT, _SUBSAMPLE_GENE_COUNT = 2000, 200
_MIN_Z_SCORE = 5


def detect_cell_grouping(selection: SampleSelection, labels: Indices) -> tuple[Grouping | None, tuple[str, ...]]:
    """Return the groups of a variable that is crossed with the cell types `labels` (cells,), and a note.

    A variable that is named like a donor or a library is preferred. Any other must have correlated groups.
    """
    candidates = _list_crossed_variables(selection.annotations, labels)
    named = (
        grouping for pattern in _NAME_PATTERNS for grouping in candidates if pattern.fullmatch(grouping.variables[0])
    )
    grouping = next(named, None) or _select_correlated_grouping(candidates, selection, labels)
    if grouping is None:
        return None, ()
    return grouping, (
        f"Cells with the same {grouping.variables[0]!r} were kept in one fold, so the cross-validated error is that on "
        "new groups. `group_by` selects another variable, and `independent_samples` turns this off.",
    )


def spread_confined_types(folds: Folds, classes: list[str], labels: Indices) -> tuple[Folds, tuple[str, ...]]:
    """Distribute each type in `labels` (cells,) that has all its cells in one of `folds`, and return any note.

    Such a type would be absent from training whenever it is tested.
    """
    fold_counts = np.bincount(np.unique(folds.outer_indices * len(classes) + labels) % len(classes))
    is_confined = (fold_counts == 1) & (np.bincount(labels) > 1)
    if not is_confined.any():
        return folds, ()
    groups = folds.groups.copy()
    for label in np.flatnonzero(is_confined):
        groups[labels == label] = np.arange(np.count_nonzero(labels == label)) % len(folds.outer)
    names = format_names([classes[label] for label in np.flatnonzero(is_confined)])
    note = f"The cells of {names} come from too few groups to hold one out, so their error is that within the groups."
    return replace(folds, groups=groups), (note,)


def _list_crossed_variables(annotations: pa.Table, labels: Indices) -> list[Grouping]:
    """List the variables that are neither subtypes nor lineages of `labels`, in ascending order of their levels."""
    candidates = []
    for name in annotations.column_names:
        column = annotations[name]
        if pa.types.is_floating(column.type) or not 1 < len(column.unique()) <= len(labels) / _MIN_MEAN_GROUP_SIZE:
            continue
        codes = encode_column(column)[1].astype(np.int64)
        if not is_mostly_nested(codes, labels) and not is_mostly_nested(labels, codes):
            candidates.append(Grouping(variables=(name,), codes=codes))
    return sorted(candidates, key=lambda grouping: grouping.n_groups)


def _select_correlated_grouping(
    candidates: list[Grouping], selection: SampleSelection, labels: Indices
) -> Grouping | None:
    """Return the one of `candidates` whose correlation within the types most inflates the variance of a mean."""
    # A column of integers is more often a metric, such as the number of detected genes, than an id.
    integer_names = {field.name for field in selection.annotations.schema if pa.types.is_integer(field.type)}
    candidates = [
        grouping
        for grouping in candidates
        if grouping.n_groups >= MIN_GROUP_COUNT and integer_names.isdisjoint(grouping.variables)
    ]
    if not candidates:
        return None
    rows = np.arange(0, len(labels), 1 + len(labels) // _SUBSAMPLE_CELL_COUNT)
    counts, cells = selection.matrix.load_cell_counts(), selection.columns[rows]
    genes = np.argsort(-compute_gene_totals(counts, cells), kind="stable")[:_SUBSAMPLE_GENE_COUNT]
    subsample = GeneSubsample(read_gene_subset(counts, cells, genes).astype(np.float64))
    design_matrix = np.equal.outer(labels[rows], np.unique(labels[rows])).astype(np.float64)
    residuals, best, max_inflation = Residuals(subsample, design_matrix), None, 0.0
    for grouping in candidates:
        estimate = residuals.estimate_correlation(np.unique(grouping.codes[rows], return_inverse=True)[1])
        inflation = estimate.correlation * np.bincount(grouping.codes)[grouping.codes].mean()
        if estimate.z_score >= _MIN_Z_SCORE and inflation > max_inflation:
            best, max_inflation = grouping, inflation
    return best
