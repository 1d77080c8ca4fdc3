"""F statistics that rank genes by their differences between classes."""

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.runtime.jit import kernel

_MAX_FACTORS = 50
_MIN_RELATIVE_EIGENVALUE = 1e-6  # smaller ones are float32 rounding errors
_DF_PRIOR = 4  # the weight of the average gene's residual variance, in degrees of freedom
_TILE_SIZE = 128  # genes; BLAS multiplies small matrices without first copying them


def compute_gene_statistics(
    values: Singles, rows: Indices, labels: Indices, coordinates: Singles
) -> tuple[Floats, Floats]:
    """Return the marginal and the adjusted statistic (genes,) of `values` (samples, genes), each proportional to F.

    The adjusted one is from generalized least squares, with the leading principal components shrunk to the variance of
    the next. It finds genes whose class differences are masked by variation that many genes share, such as cell
    composition. Only the samples `rows` are used. They have `labels` (rows,), and `coordinates` (rows, dimensions) in
    an orthonormal basis, leading directions first.
    """
    factor_count = min(coordinates.shape[1] // 2, _MAX_FACTORS)
    leading = coordinates[:, : 2 * factor_count + 1].astype(np.float64)
    leading -= leading.mean(axis=0)
    eigenvalues, eigenvectors = compute_principal_axes(leading.T @ leading)
    factor_count = min(factor_count, len(eigenvalues) - 1)
    factors = leading @ (eigenvectors[:, :factor_count] / np.sqrt(eigenvalues[:factor_count]))
    shrinkage = np.sqrt(eigenvalues[factor_count] / eigenvalues[:factor_count])

    def whiten(columns: Floats) -> Floats:
        return columns - (factors * (1 - shrinkage)) @ (factors.T @ columns)

    indicators = labels[:, None] == np.unique(labels)[1:]
    contrasts = indicators - indicators.mean(axis=0)
    bases = [
        np.full((len(labels), 1), len(labels) ** -0.5),
        factors * np.sqrt(1 - shrinkage**2),
        np.linalg.qr(contrasts).Q,
        whiten(np.linalg.qr(whiten(contrasts)).Q),
    ]
    basis_indices = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
    vectors = np.hstack(bases).T.astype(np.float32, "C")
    sums_of_squares = _sum_projected_squares(values, rows, vectors, basis_indices, len(bases))
    mean_squares, factor_squares, marginal_squares, adjusted_squares, raw_squares = sums_of_squares
    total_squares = raw_squares - mean_squares
    return (
        _divide_by_residual(marginal_squares, total_squares, len(labels)),
        _divide_by_residual(adjusted_squares, total_squares - factor_squares, len(labels)),
    )


def compute_principal_axes(gram: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues of `gram` that exceed rounding error, in descending order, and their eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues, eigenvectors = np.maximum(eigenvalues[::-1], 1e-12), eigenvectors[:, ::-1]
    rank = np.count_nonzero(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[0])
    return eigenvalues[:rank], eigenvectors[:, :rank]


@kernel
def _sum_projected_squares(
    values: Singles, rows: Indices, vectors: Singles, basis_indices: Indices, basis_count: int
) -> Floats:
    """Return each gene's sum of squares of `values[rows]` in each basis, and then in total: (bases + 1, genes).

    `vectors` (vectors, rows) belong to the bases `basis_indices` (vectors,).
    """
    sums = np.zeros((basis_count + 1, values.shape[1]))
    tile = np.zeros((len(rows), _TILE_SIZE), np.float32)
    for start in range(0, values.shape[1], _TILE_SIZE):
        totals = sums[-1, start : start + _TILE_SIZE]
        for index in range(len(rows)):
            source = values[rows[index], start:]
            for gene in range(len(totals)):
                tile[index, gene] = source[gene]
                totals[gene] += source[gene] * source[gene]
        projections = vectors @ tile
        for index in range(len(vectors)):
            totals = sums[basis_indices[index], start : start + _TILE_SIZE]
            for gene in range(len(totals)):
                totals[gene] += projections[index, gene] * projections[index, gene]
    return sums


def _divide_by_residual(explained_squares: Floats, total_squares: Floats, n_samples: int) -> Floats:
    residual_squares = np.maximum(total_squares - explained_squares, 0)
    return explained_squares / (residual_squares + _DF_PRIOR / n_samples * residual_squares.mean() + 1e-6)
