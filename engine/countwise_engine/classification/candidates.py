"""The ridge discriminants that the classifier blends: dense ones on all genes, and sparse ones on the top genes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.classification.gene_statistics import compute_gene_statistics, compute_principal_axes
from countwise_engine.classification.ridge import RidgeRegression

GeneSelection = Literal["all", "marginal", "adjusted"]

_GENE_COUNTS = (8, 48, 300, 2000)
# The first nearly inverts the covariance of the genes, and the second treats them as nearly independent.
_PENALTIES = np.array([0.02, 1.0])
# The dense rules lie in the span of at most this many samples (Nyström), so that time is linear in the sample count.
MAX_LANDMARKS = 1000


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """The settings of one rule."""

    selection: GeneSelection
    n_genes: int
    penalty: float


@dataclass(frozen=True, kw_only=True)
class GeneSubsetFit:
    """The rules of one subset of genes, one per penalty, fitted to the training samples of one split."""

    coefficients: Singles  # (penalties, classes, features); the features are genes or principal coordinates
    intercepts: Floats  # (penalties, classes)
    scores: Floats  # (penalties, classes, samples), of the training and the held-out samples
    genes: Indices | slice
    # From (classes, features) to (classes, `genes`). Few rules need it, and for a dense one it reads every value.
    convert_to_genes: Callable[[Floats], Floats | Singles] = np.asarray


class CandidateFitter:
    """Fits every candidate to any subset of the samples, from one Gram matrix."""

    def __init__(self, values: Singles, labels: Indices, n_classes: int, max_genes: int) -> None:
        """Take standardized `values` (samples, genes) and `labels` (samples,). No rule uses over `max_genes` genes."""
        self._values, self._labels, self._n_classes = values, labels, n_classes
        self._values_by_gene = np.ascontiguousarray(values.T)  # the sparse rules gather its rows
        n_samples, n_genes = values.shape
        if n_samples <= MAX_LANDMARKS:
            self._landmarks, self._gram = np.arange(n_samples), values @ values.T
        else:
            self._landmarks = np.sort(np.random.default_rng(0).choice(n_samples, MAX_LANDMARKS, replace=False))
            self._gram = values @ values[self._landmarks].T
        self._has_dense_rules = max_genes >= n_genes
        self._gene_counts = sorted({min(count, max_genes, n_genes) for count in _GENE_COUNTS})

    @property
    def candidates(self) -> list[Candidate]:
        """The settings of the rules, in the order of `fit_rows`: by subset of genes, then by penalty."""
        subsets: list[tuple[GeneSelection, int]] = [("all", self._values.shape[1])] if self._has_dense_rules else []
        subsets += [("marginal", count) for count in self._gene_counts]
        subsets += [("adjusted", count) for count in self._gene_counts]
        return [
            Candidate(selection=selection, n_genes=count, penalty=penalty)
            for selection, count in subsets
            for penalty in _PENALTIES.tolist()
        ]

    def fit_rows(self, rows: Indices) -> list[GeneSubsetFit]:
        """Fit every candidate to the samples `rows`, which are ascending. No other sample's label is read."""
        labels = self._labels[rows]
        regression = RidgeRegression(rows, labels, self._n_classes, _PENALTIES)
        columns = np.flatnonzero(np.isin(self._landmarks, rows))
        landmarks, gram = self._landmarks[columns], self._gram.take(columns, axis=1)
        eigenvalues, eigenvectors = compute_principal_axes(gram[landmarks].astype(np.float64))
        basis = (eigenvectors / np.sqrt(eigenvalues)).astype(np.float32)  # combines the landmarks into unit vectors
        coordinates = basis.T @ gram.T  # (dimensions, samples)

        def convert_to_genes(coefficients: Floats) -> Singles:
            sample_coefficients = np.zeros((self._n_classes, len(self._values)), np.float32)
            sample_coefficients[:, landmarks] = coefficients @ basis.T
            return sample_coefficients @ self._values

        fits = []
        if self._has_dense_rules:
            fit = _fit_gene_subset(regression, slice(None), coordinates, np.ones(len(coordinates)))
            fits.append(replace(fit, convert_to_genes=convert_to_genes))
        for statistics in compute_gene_statistics(self._values, rows, labels, coordinates.T[rows]):
            fits += self._fit_sparse_rules(regression, statistics)
        return fits

    def _fit_sparse_rules(self, regression: RidgeRegression, statistics: Floats) -> list[GeneSubsetFit]:
        """Give each coefficient a prior variance equal to the soft-thresholded value of its gene's statistic."""
        last_rank = min(self._gene_counts[-1], len(statistics) - 1)
        top_genes = np.argpartition(-statistics, last_rank)[: last_rank + 1]
        top_genes = top_genes[np.argsort(-statistics[top_genes])]
        top_values, top_statistics = self._values_by_gene.take(top_genes, axis=0), np.append(statistics[top_genes], 0)
        fits = []
        for count in self._gene_counts:
            # The threshold is just under the next statistic, so that genes that tie with it keep some weight.
            scales = np.sqrt(top_statistics[:count] - 0.999 * top_statistics[count])
            fits.append(_fit_gene_subset(regression, top_genes[:count], top_values[:count], scales))
        return fits


def _fit_gene_subset(
    regression: RidgeRegression, genes: Indices | slice, features: Singles, scales: Floats
) -> GeneSubsetFit:
    coefficients, intercepts, scores = regression.fit(features, scales)
    return GeneSubsetFit(coefficients=coefficients, intercepts=intercepts, scores=scores, genes=genes)
