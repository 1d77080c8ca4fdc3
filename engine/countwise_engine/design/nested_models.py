"""Convert a design and a contrast to the pair of nested linear models that a test compares."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.design.contrasts import Contrast, LinearContrast
from countwise_engine.design.matrix import Design


class DistinctRows(NamedTuple):
    """A `LinearModel` with one row per set of replicates."""

    sample_rows: Indices  # (samples,)
    blocks: Indices  # (rows,), ascending
    columns: Floats  # (columns, rows)


@dataclass(frozen=True)
class LinearModel:
    """A model with one intercept per block of samples, which is cheap to fit, and further dense columns."""

    blocks: Indices  # (samples,), numbered from 0
    columns: Floats  # (columns, samples)

    @property
    def rank(self) -> int:
        """The number of coefficients."""
        return int(self.blocks.max()) + 1 + len(self.columns)

    @cached_property
    def distinct_rows(self) -> DistinctRows:
        """The model without its repeated rows."""
        first_samples, sample_rows = find_distinct_rows(np.vstack([self.blocks, self.columns]).T)
        return DistinctRows(sample_rows, self.blocks[first_samples], self.columns.take(first_samples, axis=1))

    def prepend_columns(self, columns: Floats) -> LinearModel:
        """Return a new model that has `columns` (columns, samples) before the existing ones."""
        return LinearModel(self.blocks, np.ascontiguousarray(np.vstack([columns, self.columns])))

    def compute_residuals(self, values: Floats) -> Floats:
        """Return the ordinary least squares residuals of each column of `values` (samples, responses)."""
        centered = self._subtract_block_means(values)
        return centered - self._column_basis @ (self._column_basis.T @ centered) if len(self.columns) else centered

    @cached_property
    def _column_basis(self) -> Floats:
        return np.linalg.qr(self._subtract_block_means(self.columns.T)).Q

    def _subtract_block_means(self, values: Floats) -> Floats:
        indicators = self.blocks == np.arange(self.blocks.max() + 1)[:, None]
        return values - (indicators @ values / indicators.sum(axis=1, keepdims=True))[self.blocks]


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """A null model nested in a full model."""

    null: LinearModel
    full: LinearModel  # for a `LinearContrast`, the null model plus a last column whose coefficient is the contrast

    @property
    def rank(self) -> int:
        """The numerator degrees of freedom of the test."""
        return self.full.rank - self.null.rank

    @cached_property
    def tested_column(self) -> Floats:
        """The residuals (samples,) of a `LinearContrast`'s column on the null model, invariant to factor coding."""
        return self.null.compute_residuals(self.full.columns[-1:].T)[:, 0]

    @cached_property
    def tested_basis(self) -> Floats:
        """An orthonormal basis (samples, rank) of the complement of the null model within the full model."""
        blocks = self.full.blocks
        has_same_blocks = np.array_equal(blocks, self.null.blocks)
        indicators = [] if has_same_blocks else [blocks == np.arange(blocks.max() + 1)[:, None]]
        residuals = self.null.compute_residuals(np.vstack([*indicators, self.full.columns]).T)
        return np.linalg.svd(residuals, full_matrices=False).U[:, : self.rank]


def find_distinct_rows(matrix: Floats) -> tuple[Indices, Indices]:
    """Return the first index of each distinct row of `matrix`, in lexicographic order, and each row's position in it.

    This is `np.unique` along an axis, which is several times slower.
    """
    order = np.lexsort(matrix.T[::-1])
    is_first = np.append(True, np.diff(matrix[order], axis=0).any(axis=1))
    positions = np.empty_like(order)
    positions[order] = is_first.cumsum() - 1
    return order[is_first], positions


def build_group_model(groups: Indices) -> LinearModel:
    """Return the model with one mean for each distinct value of `groups` (samples,)."""
    return LinearModel(np.unique(groups, return_inverse=True)[1], np.empty((0, len(groups))))


def build_linear_model(design: Design) -> LinearModel:
    """Return the model of `design`, with its intercept and block columns represented as blocks."""
    return _extract_blocks(design, np.array(design.block_columns, np.int64))[0]


def build_hypothesis(design: Design, contrast: Contrast) -> Hypothesis:
    """Return the models that test `contrast`. A `LinearContrast` is reparameterized as a single coefficient."""
    if not isinstance(contrast, LinearContrast):
        return Hypothesis(null=build_linear_model(contrast.reduced), full=build_linear_model(design))
    block_columns = np.array(design.block_columns, np.int64)
    model, dense_columns = _extract_blocks(design, block_columns[contrast.weights[block_columns] == 0])
    weights = contrast.weights[dense_columns]
    pivot = int(np.abs(weights).argmax())
    tested = model.columns[pivot] / weights[pivot]
    nuisance = np.delete(model.columns - np.outer(weights, tested), pivot, axis=0)
    columns = np.ascontiguousarray(np.vstack([nuisance, tested]))
    return Hypothesis(null=LinearModel(model.blocks, columns[:-1]), full=LinearModel(model.blocks, columns))


def _extract_blocks(design: Design, block_columns: Indices) -> tuple[LinearModel, Indices]:
    """Return the model with the intercept and `block_columns` as blocks, and its dense columns' indices in `design`."""
    blocks = (design.matrix[:, block_columns] @ np.arange(1, len(block_columns) + 1)).astype(np.int64)
    dense_columns = np.delete(np.arange(design.matrix.shape[1]), [0, *block_columns])
    return LinearModel(blocks, np.ascontiguousarray(design.matrix[:, dense_columns].T)), dense_columns
