import numba
import numpy as np
import pytest

from countwise_engine.stats.linear_systems import solve_positive_definite


@numba.njit
def solve_in_kernel(matrix, vector):
    solve_positive_definite(matrix, vector)


@pytest.mark.parametrize("size", [1, 2, 21])
def test_solve_positive_definite_matches_numpy_given_upper_triangle(size):
    rng = np.random.default_rng(size)
    factor, vector = rng.normal(size=(size, size + 3)), rng.normal(size=size)
    expected = np.linalg.solve(factor @ factor.T, vector)
    solve_in_kernel(np.triu(factor @ factor.T), vector)
    np.testing.assert_allclose(vector, expected, rtol=1e-9)
