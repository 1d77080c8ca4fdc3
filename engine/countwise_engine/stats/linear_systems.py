"""Solve small linear systems inside kernels, which would otherwise need to load LAPACK."""

from countwise_engine.arrays import Floats
from countwise_engine.runtime.jit import subroutine


@subroutine
def solve_positive_definite(matrix: Floats, vector: Floats) -> None:
    """Replace `vector` (n,) with `matrix`⁻¹ `vector`, by Gaussian elimination, which needs no pivoting here.

    `matrix` (n, n) is symmetric. Only its upper triangle is read, and it is overwritten.
    """
    size = len(vector)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            multiplier = matrix[pivot, row] / matrix[pivot, pivot]
            vector[row] -= multiplier * vector[pivot]
            for column in range(row, size):
                matrix[row, column] -= multiplier * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]
