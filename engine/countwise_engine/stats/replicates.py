"""Measure how closely samples replicate each other, on a subsample of well-expressed genes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from countwise_engine.arrays import Counts, Floats, Indices
from countwise_engine.stats.labels import sum_by_group
from countwise_engine.stats.robust import compute_median

_PSEUDOCOUNT = 10.0
_MIN_MEAN_COUNT = 20.0
_TARGET_ENTRY_COUNT = 300_000  # of the subsample, within the range of gene counts below
_GENE_COUNT_RANGE = (300, 1000)
_SCANNED_GENES_PER_GENE = 8  # most rows of a count matrix are not well expressed
_MIN_GENE_COUNT = 50
_NEIGHBOR_BLOCK_SIZE = 512
# A pair's chi-square per gene is 1 under Poisson noise. Lanes of one library stay under the first bound, and the
# second is what the variation between the other samples must predict for the pair.
_MAX_POISSON_CHI_SQUARE, _MIN_BIOLOGICAL_CHI_SQUARE = 1.25, 2.5
# A pair is deep enough if close biological replicates, with a coefficient of variation of 0.1, would reach this.
_MIN_BIOLOGICAL_DISPERSION, _MIN_DETECTABLE_CHI_SQUARE = 0.01, 1.75
_MAX_GENE_CHI_SQUARE = 10.0  # limits the influence of a few very highly expressed genes
_MIN_BINOMIAL_VARIANCE = 2.0


@dataclass(frozen=True)
class GeneSubsample:
    """The raw counts of evenly spaced, well-expressed genes."""

    counts: Floats  # (samples, genes)

    @classmethod
    def from_counts(cls, counts: Counts, columns: Indices) -> Self | None:
        """Subsample the `columns` of `counts` (genes, samples), or return None if too few genes are expressed."""
        gene_count = int(np.clip(_TARGET_ENTRY_COUNT // len(columns), *_GENE_COUNT_RANGE))
        scanned = counts[:: math.ceil(len(counts) / (_SCANNED_GENES_PER_GENE * gene_count))]
        weights = np.bincount(columns, minlength=counts.shape[1]) / len(columns)
        means = scanned.astype(np.float32) @ weights.astype(np.float32)
        if np.count_nonzero(means) < 2 * _MIN_GENE_COUNT:
            return None
        rows = np.flatnonzero(means >= min(_MIN_MEAN_COUNT, compute_median(means[means > 0])))
        rows = rows[np.linspace(0, len(rows) - 1, min(gene_count, len(rows))).astype(np.int64)]
        return cls(np.ascontiguousarray(scanned[rows].T[columns], np.float64))

    @cached_property
    def depths(self) -> Floats:
        """Each sample's total count relative to the mean, of shape (samples,)."""
        totals = self.counts.sum(axis=1) + 1
        return totals / totals.mean()

    @cached_property
    def logs(self) -> Floats:
        """The natural logarithms of the shifted normalized counts (samples, genes), centered in each sample."""
        logs = np.log(self.counts / self.depths[:, None] + _PSEUDOCOUNT)
        return logs - logs.mean(axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class GroupCorrelation:
    """The correlation of the residuals of samples in the same group, averaged over genes."""

    correlation: float
    z_score: float  # against a random rotation of the residuals, which preserves the correlation among genes


class Residuals:
    """The residuals of a subsample's log counts on a design."""

    def __init__(self, subsample: GeneSubsample, design_matrix: Floats) -> None:
        """Fit `design_matrix` (samples, coefficients), whose columns may be linearly dependent."""
        eigenvalues, eigenvectors = np.linalg.eigh(design_matrix.T @ design_matrix)
        is_kept = eigenvalues > 1e-10 * eigenvalues[-1]
        self._basis = design_matrix @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))
        self.df = len(design_matrix) - self._basis.shape[1]
        residuals = subsample.logs - self._basis @ (self._basis.T @ subsample.logs)
        sums_of_squares = np.einsum("sg,sg->g", residuals, residuals)
        self.variances = sums_of_squares / max(self.df, 1)  # (genes,)
        # The genes have equal weight, and the total sum of squares is 1.
        self._standardized = residuals / np.sqrt((sums_of_squares + 1e-12) * len(sums_of_squares))

    def estimate_correlation(self, groups: Indices) -> GroupCorrelation:
        """Estimate the intraclass correlation of `groups` (samples,) by the method of moments.

        With group indicators Z, the residual projection M and A = ZᵀMZ, the residuals r of a gene have
        E|Zᵀr|² = σ² tr(A) + τ² tr(A²) and E|r|² = σ² df + τ² tr(A), where τ² is the variance between groups.
        """
        sizes, basis_sums = np.bincount(groups), sum_by_group(self._basis, groups)
        fitted_sizes = np.einsum("kc,kc->k", basis_sums, basis_sums)
        trace = len(groups) - fitted_sizes.sum()
        squared_trace = sizes @ (sizes - 2 * fitted_sizes) + np.square(basis_sums.T @ basis_sums).sum()
        spread = squared_trace - trace**2 / max(self.df, 1)
        if self.df < 2 or spread < 1e-6:  # the design can't separate the two variances
            return GroupCorrelation(correlation=0.0, z_score=0.0)
        excess = np.square(sum_by_group(self._standardized, groups)).sum() - trace / self.df
        between_variance = excess / spread
        within_variance = (1 - between_variance * trace) / self.df
        null_variance = 2 * spread * self._gram_spread / ((self.df - 1) * (self.df + 2))
        return GroupCorrelation(
            correlation=float(np.clip(between_variance / max(between_variance + within_variance, 1e-12), -1, 1)),
            z_score=float(excess / math.sqrt(max(null_variance, 1e-24))),
        )

    @cached_property
    def _gram_spread(self) -> float:
        """The sum of squared deviations of the `df` eigenvalues of the residuals' Gram matrix from their mean."""
        values = min(self._standardized, self._standardized.T, key=len)
        return float(np.square(values @ values.T).sum() - 1 / self.df)


def find_poisson_pairs(subsample: GeneSubsample, groups: Indices) -> Indices:
    """Return the pairs (pairs, 2) of samples that differ, but by Poisson noise alone.

    Each sample is compared with its nearest neighbor in the same one of `groups` (samples,). Pairs that are too
    shallow to show biological variation, such as sums of a few cells, are not reported.
    """
    pairs = _find_nearest_pairs(subsample, groups)
    chi_squares, variances = _compute_chi_squares(subsample, pairs)
    is_poisson = (chi_squares > 0) & (chi_squares < _MAX_POISSON_CHI_SQUARE)
    biological = np.minimum(1 + 2 * _MIN_BIOLOGICAL_DISPERSION * variances[is_poisson], _MAX_GENE_CHI_SQUARE)
    return pairs[is_poisson][np.nanmean(biological, axis=1) >= _MIN_DETECTABLE_CHI_SQUARE]


def select_technical_pairs(subsample: GeneSubsample, pairs: Indices, log_variances: Floats) -> Indices:
    """Return those Poisson `pairs` (pairs, 2) that would differ by far more if they were like the other samples.

    `log_variances` (genes,) are the variances of `subsample.logs` between samples. They predict a pair's difference at
    its own depth.
    """
    if not len(pairs):
        return pairs
    means = np.maximum((subsample.counts / subsample.depths[:, None]).mean(axis=0), 1e-9)
    dispersions = log_variances * (1 + _PSEUDOCOUNT / means) ** 2 - np.mean(1 / subsample.depths) / means
    expected = 1 + 2 * dispersions * _compute_chi_squares(subsample, pairs)[1]
    return pairs[np.nanmedian(expected, axis=1) >= _MIN_BIOLOGICAL_CHI_SQUARE]


def is_poisson_within(subsample: GeneSubsample, groups: Indices) -> bool:
    """Return whether the members of each of `groups` (samples,) differ from its first by about Poisson noise."""
    first_members = np.unique(groups, return_index=True)[1][groups]
    pairs = np.column_stack([first_members, np.arange(len(groups))])
    chi_squares, _ = _compute_chi_squares(subsample, pairs[pairs[:, 0] != pairs[:, 1]])
    return not (chi_squares >= _MIN_BIOLOGICAL_CHI_SQUARE).any()


def _compute_chi_squares(subsample: GeneSubsample, pairs: Indices) -> tuple[Floats, Floats]:
    """Return each pair's mean chi-square per gene (pairs,), and the binomial variances (pairs, genes) behind it.

    Given a gene's total in two Poisson samples, its count in the first is binomial. The variance is NaN where it is too
    small to inform, and the mean is NaN for a pair with too few other genes.
    """
    first = subsample.counts[pairs[:, 0]]
    totals = first + subsample.counts[pairs[:, 1]]
    fractions = (subsample.depths[pairs[:, 0]] / subsample.depths[pairs].sum(axis=1))[:, None]
    variances = totals * fractions * (1 - fractions)
    gene_counts = np.count_nonzero(is_informative := variances >= _MIN_BINOMIAL_VARIANCE, axis=1)
    variances[~is_informative] = np.nan
    chi_squares = np.minimum((first - totals * fractions) ** 2 / variances, _MAX_GENE_CHI_SQUARE)
    return np.nansum(chi_squares, axis=1) / np.where(gene_counts >= _MIN_GENE_COUNT, gene_counts, np.nan), variances


def _find_nearest_pairs(subsample: GeneSubsample, groups: Indices) -> Indices:
    """Return the distinct pairs (pairs, 2) of a sample and its nearest group member, in units of Poisson noise."""
    roots = np.sqrt(subsample.counts / (subsample.counts.sum(axis=1, keepdims=True) + 1))
    samples = np.flatnonzero(np.bincount(groups)[groups] > 1)
    neighbors = np.empty_like(samples)
    for start in range(0, len(samples), _NEIGHBOR_BLOCK_SIZE):
        block = samples[start : start + _NEIGHBOR_BLOCK_SIZE]
        distances = (1 - roots[block] @ roots.T) / np.add.outer(1 / subsample.depths[block], 1 / subsample.depths)
        distances[groups[block, None] != groups] = np.inf
        distances[np.arange(len(block)), block] = np.inf
        neighbors[start : start + len(block)] = distances.argmin(axis=1)
    keys = np.minimum(samples, neighbors) * len(groups) + np.maximum(samples, neighbors)
    return np.column_stack(np.divmod(np.unique(keys), len(groups)))
