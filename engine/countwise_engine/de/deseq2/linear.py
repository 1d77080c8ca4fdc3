"""Weighted least squares on one design matrix X, for a tile of genes at once.

Samples with the same row of X form a replicate group, which enters XᵀWX once. No row has more than one nonzero
indicator of the blocking factor, so their part of XᵀWX is diagonal, and eliminating them first takes linear time.
"""

from typing import NamedTuple

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.design.matrix import Design
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.special_functions import MAX_PRODUCT_TERMS
from countwise_engine.runtime.simd.tile import Tile, allocate_tile, fill_tile, view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, broadcast


class DesignLayout(NamedTuple):
    """A design in the kernels' format. Its coefficients are the dense columns, then the block indicators."""

    sample_groups: Indices  # (samples,), each sample's replicate group, numbered from 0
    group_rows: Floats  # (groups, dense columns)
    group_blocks: Indices  # (groups,), the coefficient whose indicator is 1 in the group, or -1
    n_coefficients: int


def get_coefficient_order(design: Design) -> list[int]:
    """Return the column index in `design.matrix` of each coefficient of its layout."""
    return sorted(range(design.matrix.shape[1]), key=lambda column: column in design.block_columns)


def build_layout(design: Design) -> DesignLayout:
    """Reduce `design` to one row per replicate group, with its block indicators stored as indices."""
    _, first_samples, sample_groups = np.unique(design.replicate_groups, return_index=True, return_inverse=True)
    rows = design.matrix[first_samples][:, get_coefficient_order(design)]
    n_dense = rows.shape[1] - len(design.block_columns)
    group_blocks = np.full(len(rows), -1)
    groups, levels = np.nonzero(rows[:, n_dense:])
    group_blocks[groups] = n_dense + levels
    return DesignLayout(sample_groups, np.ascontiguousarray(rows[:, :n_dense]), group_blocks, rows.shape[1])


@inlined
def allocate_ldl(layout: DesignLayout) -> Tile:
    """Allocate the output of `factorize_ldl` for `layout`."""
    return allocate_tile(layout.n_coefficients * (layout.group_rows.shape[1] + 1))


@inlined
def factorize_ldl(layout: DesignLayout, weights: Tile, ridge: float, ldl: Tile) -> None:
    """Factorize XᵀWX + `ridge` I as LᵀDL, given the total `weights` (groups,), eliminating the last coefficient first.

    The output `ldl` has one row per coefficient: its multipliers for the preceding dense columns, then 1 / D.
    """
    rows, blocks = layout.group_rows, layout.group_blocks
    n_dense = rows.shape[1]
    stride = n_dense + 1
    fill_tile(ldl, 0.0)
    for group in range(len(rows)):
        weight, block = weights[group], blocks[group]
        if block >= 0:
            ldl[block * stride + n_dense] += weight
        for j in range(n_dense):
            if rows[group, j] != 0:
                weighted_value = weight * rows[group, j]
                if block >= 0:
                    ldl[block * stride + j] += weighted_value
                for k in range(j + 1):
                    ldl[j * stride + k] += weighted_value * rows[group, k]
    for i in range(layout.n_coefficients - 1, -1, -1):
        pivot = min(i, n_dense)
        inverse_pivot = 1.0 / (ldl[i * stride + pivot] + ridge)
        ldl[i * stride + pivot] = inverse_pivot
        for j in range(pivot - 1, -1, -1):
            multiplier = ldl[i * stride + j] * inverse_pivot
            for k in range(j + 1):
                ldl[j * stride + k] -= multiplier * ldl[i * stride + k]
            ldl[i * stride + j] = multiplier


@inlined
def solve_ldl(layout: DesignLayout, ldl: Tile, vector: Tile) -> None:
    """Multiply `vector` (coefficients,) in place by the inverse of the matrix that `ldl` factorizes."""
    n_dense = layout.group_rows.shape[1]
    stride = n_dense + 1
    for i in range(len(vector) - 1, 0, -1):
        for j in range(min(i, n_dense)):
            vector[j] -= ldl[i * stride + j] * vector[i]
    for i in range(len(vector)):
        value = vector[i] * ldl[i * stride + min(i, n_dense)]
        for j in range(min(i, n_dense)):
            value -= ldl[i * stride + j] * vector[j]
        vector[i] = value


@inlined
def compute_group_variances(layout: DesignLayout, ldl: Tile, scratch: Tile, variances: Tile) -> None:
    """Write xᵀ(XᵀWX)⁻¹x for each group's row x into `variances` (groups,). `scratch` has shape (coefficients,).

    This is a sample's leverage divided by its weight.
    """
    rows, blocks = layout.group_rows, layout.group_blocks
    n_dense = rows.shape[1]
    stride = n_dense + 1
    for group in range(len(rows)):
        block = blocks[group]
        total = ldl[block * stride + n_dense] if block >= 0 else broadcast(0.0)
        for j in range(n_dense):
            scratch[j] = rows[group, j] - (ldl[block * stride + j] if block >= 0 else broadcast(0.0))
        for j in range(n_dense - 1, -1, -1):
            value = scratch[j]
            total += value * value * ldl[j * stride + j]
            for k in range(j):
                scratch[k] -= ldl[j * stride + k] * value
        variances[group] = total


@inlined
def compute_log_determinant(layout: DesignLayout, ldl: Tile) -> Lanes:
    """Return the log determinant of the matrix that `ldl` factorizes."""
    n_dense = layout.group_rows.shape[1]
    total = broadcast(0.0)
    for start in range(0, layout.n_coefficients, MAX_PRODUCT_TERMS):
        product = broadcast(1.0)
        for i in range(start, min(start + MAX_PRODUCT_TERMS, layout.n_coefficients)):
            product *= ldl[i * (n_dense + 1) + min(i, n_dense)]
        total -= fast_log(product)
    return total


@inlined
def multiply_transposed(layout: DesignLayout, group_sums: Tile, product: Tile) -> None:
    """Write Xᵀv into `product` (coefficients,), given the `group_sums` (groups,) of v."""
    fill_tile(product, 0.0)
    for group in range(len(layout.group_rows)):
        if layout.group_blocks[group] >= 0:
            product[layout.group_blocks[group]] += group_sums[group]
        for j in range(layout.group_rows.shape[1]):
            product[j] += group_sums[group] * layout.group_rows[group, j]


@inlined
def compute_linear_predictor(layout: DesignLayout, coefficients: Tile, group: int) -> Lanes:
    """Return the dot product of `coefficients` (coefficients,) with the design row of `group`."""
    total = coefficients[layout.group_blocks[group]] if layout.group_blocks[group] >= 0 else broadcast(0.0)
    for j in range(layout.group_rows.shape[1]):
        total += coefficients[j] * layout.group_rows[group, j]
    return total


@kernel
def fit_least_squares(layout: DesignLayout, values: Floats) -> Floats:
    """Return the ordinary least squares coefficients (coefficients, genes) of `values` (samples, genes)."""
    coefficients = np.empty((layout.n_coefficients, values.shape[1]))
    group_sums, ldl = allocate_tile(len(layout.group_rows)), allocate_ldl(layout)
    fill_tile(group_sums, 0.0)
    for group in layout.sample_groups:
        group_sums[group] += 1.0
    factorize_ldl(layout, group_sums, 0.0, ldl)
    for start in range(0, values.shape[1], LANE_COUNT):
        y, beta = view_tile(values, start), view_tile(coefficients, start)
        fill_tile(group_sums, 0.0)
        for sample in range(len(y)):
            group_sums[layout.sample_groups[sample]] += y[sample]
        multiply_transposed(layout, group_sums, beta)
        solve_ldl(layout, ldl, beta)
    return coefficients
