"""Per-gene class sums and within-class variability, and weighted sums over genes.

In all functions, `values` has shape (samples, genes), `rows` selects the samples to use, and `labels` (rows,) gives
their classes.
"""

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.runtime.jit import kernel

_DF_PRIOR = 4  # the weight of the median gene's estimate, in degrees of freedom
_MIN_DISPERSION = 1e-4


@kernel
def compute_class_sums(values: Singles, rows: Indices, labels: Indices, n_classes: int) -> Floats:
    """Return the sums of `values` over the `rows` of each class, with shape (classes, genes)."""
    sums = np.zeros((n_classes, values.shape[1]))
    for index in range(len(rows)):
        row, total = values[rows[index]], sums[labels[index]]
        for gene in range(len(row)):
            total[gene] += row[gene]
    return sums


@kernel
def compute_dot_products(weights: Floats, values: Singles) -> Floats:
    """Return `weights @ values.T` in float64, with a summation order that is independent of the number of samples."""
    products = np.empty((len(weights), len(values)))
    for sample in range(len(values)):
        for k in range(len(weights)):
            total = 0.0
            for gene in range(values.shape[1]):
                total += weights[k, gene] * values[sample, gene]
            products[k, sample] = total
    return products


def estimate_shrunken_variances(values: Singles, rows: Indices, labels: Indices, class_means: Floats) -> Floats:
    """Return the pooled variances (genes,) around `class_means` (classes, genes), shrunk towards their median."""
    df_residual = len(rows) - len(np.unique(labels))
    variances = _sum_squared_residuals(values, rows, labels, class_means, np.ones(len(rows))) / max(df_residual, 1)
    positive = variances[variances > 0]
    return _shrink_estimates(variances, df_residual, float(np.median(positive)) if len(positive) else 1.0)


def estimate_shrunken_dispersions(
    values: Singles, rows: Indices, labels: Indices, class_sums: Floats, size_factors: Floats
) -> Floats:
    """Return moment estimates (genes,) of φ in Var = μ + φμ², given `class_sums` and `size_factors` (rows,).

    The estimates are shrunk towards their median in the more highly expressed half of the genes.
    """
    n_classes, df_residual = len(class_sums), len(rows) - len(np.unique(labels))
    rates = class_sums / np.maximum(np.bincount(labels, size_factors, n_classes), 1e-300)[:, None]
    squares = _sum_squared_residuals(values, rows, labels, rates, size_factors) * (len(rows) / max(df_residual, 1))
    totals = class_sums.sum(axis=0)
    squared_means = np.bincount(labels, size_factors**2, n_classes) @ rates**2
    estimates = np.maximum(squares - totals, 0) / np.maximum(squared_means, 1e-300)
    prior = float(np.median(estimates[totals >= np.median(totals)]))
    return np.maximum(_shrink_estimates(estimates, df_residual, prior), _MIN_DISPERSION)


def _shrink_estimates(estimates: Floats, df_residual: int, prior: float) -> Floats:
    return (df_residual * estimates + _DF_PRIOR * prior) / (df_residual + _DF_PRIOR)


@kernel
def _sum_squared_residuals(
    values: Singles, rows: Indices, labels: Indices, rates: Floats, size_factors: Floats
) -> Floats:
    squares = np.zeros(values.shape[1])
    for index in range(len(rows)):
        row, rate, size_factor = values[rows[index]], rates[labels[index]], size_factors[index]
        for gene in range(len(row)):
            squares[gene] += (row[gene] - size_factor * rate[gene]) ** 2
    return squares
