"""Thin a large set of points to one per square of a grid."""

import numpy as np

from countwise_engine.arrays import Floats, Indices


def select_first_per_square(positions: Floats, size: tuple[float, float], spacing: float) -> Indices:
    """Return the ascending indices of the first of `positions` (points, 2) in each square of side `spacing`.

    The grid covers the width and height `size`. Positions outside it, and those that are NaN, are omitted.
    """
    (x, y), (width, height) = positions.T, size
    indices = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    columns, rows = ((coordinates[indices] / spacing).astype(np.int64) for coordinates in (x, y))
    squares = rows * (int(width / spacing) + 1) + columns
    first_indices = np.empty(squares.max(initial=0) + 1, np.int64)
    first_indices[squares] = len(positions)
    np.minimum.at(first_indices, squares, indices)
    return indices[first_indices[squares] == indices]
