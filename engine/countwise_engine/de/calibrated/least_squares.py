"""Weighted least squares on a `LinearModel`, by Gram-Schmidt orthogonalization, for `LANE_COUNT` genes at once.

The units are the model's distinct rows, so replicates cost nothing here. Blocks are eliminated in linear time.
"""

from typing import NamedTuple

from countwise_engine.arrays import Floats, Indices
from countwise_engine.design.nested_models import DistinctRows
from countwise_engine.runtime.jit import inlined, subroutine
from countwise_engine.runtime.simd.tile import Tile, allocate_tile, fill_tile
from countwise_engine.runtime.simd.vector import Lanes, broadcast


class Workspace(NamedTuple):
    """The inputs, intermediate values and output of a fit."""

    precisions: Tile  # (rows,), summed over a row's samples
    scores: Tile  # (rows,), summed likewise
    steps: Tile  # (rows,), the fitted values
    basis: Tile  # (columns × rows,), the orthogonalized columns
    inverse_norms: Tile  # (blocks + columns,), 1 / the squared norms of the block indicators and of the basis
    block_sums: Tile  # (blocks,)


@inlined
def allocate_workspace(model: DistinctRows) -> Workspace:
    """Allocate the workspace of `model`."""
    _, blocks, columns = model
    n_rows, n_blocks = len(blocks), blocks[-1] + 1
    return Workspace(
        allocate_tile(n_rows),
        allocate_tile(n_rows),
        allocate_tile(n_rows),
        allocate_tile(columns.size),
        allocate_tile(n_blocks + len(columns)),
        allocate_tile(n_blocks),
    )


@subroutine
def orthogonalize_columns(blocks: Indices, columns: Floats, ridge: float, workspace: Workspace) -> Lanes:
    """Compute `basis` and `inverse_norms` from `precisions`. `ridge` is added to the last column's squared norm.

    Return that squared norm, which is the information of the last coefficient.
    """
    precisions, _, _, basis, inverse_norms, block_sums = workspace
    n_rows, n_blocks = len(blocks), len(block_sums)
    fill_tile(block_sums, 0.0)
    for row in range(n_rows):
        block_sums[blocks[row]] += precisions[row]
    for block in range(n_blocks):
        inverse_norms[block] = 1.0 / block_sums[block]
    norm = block_sums[n_blocks - 1]
    for column in range(len(columns)):
        start = column * n_rows
        fill_tile(block_sums, 0.0)
        for row in range(n_rows):
            block_sums[blocks[row]] += precisions[row] * columns[column, row]
        for row in range(n_rows):
            basis[start + row] = columns[column, row] - block_sums[blocks[row]] * inverse_norms[blocks[row]]
        for previous in range(column):
            projection = broadcast(0.0)
            for row in range(n_rows):
                projection += precisions[row] * basis[start + row] * basis[previous * n_rows + row]
            projection *= inverse_norms[n_blocks + previous]
            for row in range(n_rows):
                basis[start + row] -= projection * basis[previous * n_rows + row]
        norm = broadcast(ridge if column == len(columns) - 1 else 0.0)
        for row in range(n_rows):
            norm += precisions[row] * basis[start + row] * basis[start + row]
        inverse_norms[n_blocks + column] = 1.0 / norm
    return norm


@subroutine
def solve_steps(blocks: Indices, penalty_score: Lanes, workspace: Workspace) -> tuple[Lanes, Lanes]:
    """Compute `steps` from `scores`, after `orthogonalize_columns`. `penalty_score` is added to the last column's.

    Return the step in the last column's coefficient, and the sum of squares that the whole step explains.
    """
    _, scores, steps, basis, inverse_norms, block_sums = workspace
    n_rows, n_blocks = len(blocks), len(block_sums)
    n_columns, coefficient_step, explained_sum = len(inverse_norms) - n_blocks, broadcast(0.0), broadcast(0.0)
    fill_tile(block_sums, 0.0)
    for row in range(n_rows):
        block_sums[blocks[row]] += scores[row]
    for row in range(n_rows):
        steps[row] = block_sums[blocks[row]] * inverse_norms[blocks[row]]
        explained_sum += steps[row] * scores[row]
    for column in range(n_columns):
        score = penalty_score if column == n_columns - 1 else broadcast(0.0)
        for row in range(n_rows):
            score += basis[column * n_rows + row] * scores[row]
        coefficient_step = score * inverse_norms[n_blocks + column]
        explained_sum += coefficient_step * score
        for row in range(n_rows):
            steps[row] += coefficient_step * basis[column * n_rows + row]
    return coefficient_step, explained_sum
