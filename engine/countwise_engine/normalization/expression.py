"""Normalized counts, their per-gene moments, and the principal components of the samples."""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Counts, Floats, Indices, Singles
from countwise_engine.normalization.size_factors import Normalization
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.runtime.simd.tile import allocate_tile, gather_tile, view_tile
from countwise_engine.runtime.simd.vector import (
    LANE_COUNT,
    broadcast,
)

# Added before taking logarithms to compare samples. Below about this count, Poisson noise exceeds biological variation.
LOG_PSEUDOCOUNT = 10.0
PCA_GENE_COUNT = 500  # as in DESeq2's plotPCA
_MAX_COMPONENTS = 5


@dataclass(frozen=True, kw_only=True)
class Moments:
    """Summary statistics of a normalized count matrix."""

    totals: Floats  # (genes,), of the raw counts
    means: Floats  # (genes,)
    variances: Floats  # (genes,)
    log_variances: Floats  # (genes,), the variances of ln(normalized count + LOG_PSEUDOCOUNT)
    genes_detected: Indices  # (samples,), the number of genes with a positive count


@dataclass(frozen=True, kw_only=True)
class PrincipalComponents:
    """The leading principal components of the samples."""

    scores: Floats  # (components, samples)
    variance_fractions: Floats  # (components,), of the total variance


def normalize_counts(counts: Counts, normalization: Normalization, genes: Indices | slice) -> Floats:
    """Divide the rows `genes` of `counts` (genes, samples) by their gene factors, or else by the size factors."""
    if normalization.gene_factors is None:
        return counts[genes] / normalization.size_factors
    return counts[genes] / normalization.gene_factors[genes]


def compute_shifted_logs(counts: Counts, normalization: Normalization, genes: Indices) -> Floats:
    """Return log2(normalized count + LOG_PSEUDOCOUNT) for the rows `genes` of `counts` (genes, samples)."""
    return np.log2(normalize_counts(counts, normalization, genes) + LOG_PSEUDOCOUNT)


def compute_moments(counts: Counts, normalization: Normalization) -> Moments:
    """Compute the moments of `counts` (genes, samples) after `normalization`, without storing the normalized matrix."""
    (n_genes, n_samples), inverse_factors = counts.shape, 1 / normalization.size_factors
    moments, columns, gene_factors = np.zeros((4, n_genes)), np.arange(n_samples), normalization.get_gene_factors()

    def process_chunk(start: int, stop: int) -> Floats:
        detected_counts, rows = np.zeros((n_samples, LANE_COUNT)), np.empty(stop - start, np.int64)
        _fill_moments(counts, inverse_factors, gene_factors, columns, start, rows, moments, detected_counts)
        return detected_counts.sum(axis=1)

    detected = sum(map_chunks(process_chunk, n_genes, max(LANE_COUNT, 2**16 // n_samples)), np.zeros(n_samples))
    totals, means, variances, log_variances = moments
    return Moments(
        totals=totals,
        means=means,
        variances=variances,
        log_variances=log_variances,
        genes_detected=detected.astype(int),
    )


def select_largest(values: Floats, count: int) -> Indices:
    """Return the ascending indices of the `count` largest `values`. Ties go to the lower index, and NaN is skipped."""
    candidates = np.flatnonzero(~np.isnan(values))
    if len(candidates) <= count:
        return candidates
    cutoff = np.partition(values[candidates], -count)[-count]
    above_cutoff = np.flatnonzero(values > cutoff)
    return np.sort(np.append(above_cutoff, np.flatnonzero(values == cutoff)[: count - len(above_cutoff)]))


def compute_principal_components(values: Floats) -> PrincipalComponents:
    """Compute up to five principal components of the samples in `values` (genes, samples), centering each gene.

    Each component's sign is chosen so that its score of largest magnitude is positive.
    """
    centered = values - values.mean(axis=1, keepdims=True)
    n_genes, n_samples = centered.shape
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered if n_samples <= n_genes else centered @ centered.T)
    sum_of_squares = eigenvalues.sum()
    n_components = min(_MAX_COMPONENTS, n_genes, n_samples - 1)
    eigenvalues, eigenvectors = np.maximum(eigenvalues[::-1][:n_components], 0), eigenvectors.T[::-1][:n_components]
    scores = eigenvectors * np.sqrt(eigenvalues)[:, None] if n_samples <= n_genes else eigenvectors @ centered
    scores *= np.sign(scores[np.arange(n_components), np.abs(scores).argmax(axis=1)])[:, None]
    return PrincipalComponents(scores=scores, variance_fractions=eigenvalues / (sum_of_squares or 1.0))


@kernel
def _fill_moments(
    counts: Counts,
    inverse_factors: Floats,
    gene_factors: Singles,
    columns: Indices,
    first_gene: int,
    rows: Indices,
    moments: Floats,
    detected_counts: Floats,
) -> None:
    """Fill `moments` (4, genes) for as many genes from `first_gene` as the scratch array `rows` has elements.

    Add the number of these genes that each sample detects to `detected_counts` (samples, lanes).
    """
    n_samples, row_count = len(columns), 0
    for gene in range(first_gene, first_gene + len(rows)):
        bits = np.int32(0)
        for sample in range(n_samples):
            bits |= counts[np.uintp(gene), sample]
        rows[row_count] = gene
        row_count += bits != 0
    values, factors, results = allocate_tile(n_samples), allocate_tile(n_samples), allocate_tile(4)
    detected, scale = view_tile(detected_counts, 0), 1 / max(n_samples - 1, 1)
    for start in range(0, row_count, LANE_COUNT):
        gather_tile(counts, rows, start, row_count, columns, values, 0.0)
        if len(gene_factors):
            gather_tile(gene_factors, rows, start, row_count, columns, factors, 1.0)
        total = normalized_total = squares = logs = log_squares = broadcast(0.0)
        for sample in range(n_samples):
            total += values[sample]
            detected[sample] += min(values[sample], 1.0)
            values[sample] *= 1.0 / factors[sample] if len(gene_factors) else broadcast(inverse_factors[sample])
            normalized_total += values[sample]
        mean = normalized_total * (1 / n_samples)
        inverse_shifted_mean = 1.0 / (mean + LOG_PSEUDOCOUNT)
        for sample in range(n_samples):
            log_ratio = fast_log((values[sample] + LOG_PSEUDOCOUNT) * inverse_shifted_mean)
            squares += (values[sample] - mean) * (values[sample] - mean)
            logs += log_ratio
            log_squares += log_ratio * log_ratio
        results[0], results[1] = total, mean
        results[2], results[3] = squares * scale, (log_squares - logs * logs * (1 / n_samples)) * scale
        for lane in range(min(LANE_COUNT, row_count - start)):
            for moment in range(len(moments)):
                moments[moment, rows[start + lane]] = results[moment, lane]
