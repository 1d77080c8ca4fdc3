"""Estimate size factors from raw counts of shape (genes, samples). Every sample must have a positive count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from countwise_engine.arrays import Counts, Floats, Indices, Singles
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.normalization.tmm import TmmReference
from countwise_engine.runtime.jit import kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_log
from countwise_engine.stats.robust import compute_log_scale_median_inplace

SizeFactorMethod = Literal["median_ratio", "total", "quantile", "tmm"]

POSITIVE_COUNTS_NOTE = "Every gene has a zero count, so the size factors were estimated from the positive counts only."

_NO_GENE_FACTORS: Singles = np.empty((0, 0), np.float32)
_MAX_PRODUCT_TERMS = 32  # a product of this many counts can't overflow, so it needs only one logarithm
_SAMPLE_CHUNK_SIZE = 16  # one cache line of counts
_GENE_CHUNK_SIZE = 16_384
_MIN_RELIABLE_REFERENCE_GENES = 20


@dataclass(frozen=True, kw_only=True)
class Normalization:
    """The factors that counts are divided by, and notes for the user about their estimation."""

    size_factors: Floats  # (samples,)
    # (genes, samples), size factors times relative transcript lengths. If present, they replace `size_factors`.
    gene_factors: Singles | None
    notes: tuple[str, ...] = ()

    def get_gene_factors(self) -> Singles:
        """Return `gene_factors`, or an empty array instead of None, so that a kernel has one signature."""
        return _NO_GENE_FACTORS if self.gene_factors is None else self.gene_factors


def estimate_normalization(
    counts: Counts, method: SizeFactorMethod | Floats, *, lengths: Singles | None, sample_ids: Sequence[str]
) -> Normalization:
    """Estimate size factors from `counts` (genes, samples) by `method`, or use `method` (samples,) as the factors.

    With `lengths` (genes, samples), each count is first divided by the gene's length relative to its geometric mean
    over the samples, as DESeq2 does with tximport's output (Soneson, Love & Robinson 2015). `sample_ids` are used in
    error messages.
    """
    relative_lengths = _NO_GENE_FACTORS if lengths is None else _compute_relative_lengths(lengths)
    notes: tuple[str, ...] = ()
    if not isinstance(method, str):
        size_factors = method
    else:
        size_factors, notes = _estimate_size_factors(_SampleReader(counts, relative_lengths), method, sample_ids)
        # DESeq2 rescales median ratios only if there are lengths.
        size_factors = size_factors if lengths is None else _divide_by_geometric_mean(size_factors)
    if lengths is None:
        return Normalization(size_factors=size_factors, gene_factors=None, notes=notes)
    gene_factors = np.multiply(relative_lengths, size_factors.astype(np.float32), out=relative_lengths)
    return Normalization(size_factors=size_factors, gene_factors=gene_factors, notes=notes)


@dataclass(frozen=True)
class _SampleReader:
    """Reads length-corrected counts in chunks of samples, because a float64 copy of the matrix could be too large."""

    counts: Counts
    relative_lengths: Singles

    def read_samples(self, genes: Indices, start: int, stop: int) -> Floats:
        """Return the values of `genes` in samples `start:stop`, with shape (samples, genes)."""
        values = self.counts[genes, start:stop].T.astype(np.float64, order="C")
        return values / self.relative_lengths[genes, start:stop].T if len(self.relative_lengths) else values

    def map_samples(self, genes: Indices, statistic: Callable[[Floats], float]) -> Floats:
        """Apply `statistic`, which may modify its argument, to each sample's values of `genes`."""

        def process_chunk(start: int, stop: int) -> list[float]:
            return [statistic(values) for values in self.read_samples(genes, start, stop)]

        return np.concatenate(map_chunks(process_chunk, self.counts.shape[1], _SAMPLE_CHUNK_SIZE))


def _estimate_size_factors(
    reader: _SampleReader, method: SizeFactorMethod, sample_ids: Sequence[str]
) -> tuple[Floats, tuple[str, ...]]:
    n_genes, n_samples = reader.counts.shape
    log_sums, nonzero_counts = np.empty(n_genes), np.empty(n_genes, np.int64)
    map_chunks(
        lambda start, stop: _sum_logs(reader.counts, start, stop, log_sums, nonzero_counts), n_genes, _GENE_CHUNK_SIZE
    )
    if method == "median_ratio":
        return _estimate_median_ratios(reader, log_sums / n_samples, nonzero_counts)
    expressed_genes = np.flatnonzero(nonzero_counts)
    if method == "total":
        return _divide_by_geometric_mean(reader.map_samples(expressed_genes, np.sum)), ()
    upper_quartiles = reader.map_samples(
        expressed_genes, lambda values: float(np.quantile(values, 0.75, overwrite_input=True))
    )
    if method == "tmm":
        return _divide_by_geometric_mean(_estimate_tmm_library_sizes(reader, expressed_genes, upper_quartiles)), ()
    if not upper_quartiles.all():
        names = format_names([sample_ids[sample] for sample in np.flatnonzero(upper_quartiles == 0).tolist()])
        raise InvalidInputError(
            "zero_quantile",
            f"The 75th percentile of the counts is 0 in the samples {names}. "
            "Set `size_factors` to 'median_ratio' or 'total', or exclude those samples.",
            fields=["size_factors"],
        )
    return _divide_by_geometric_mean(upper_quartiles), ()


def _estimate_median_ratios(
    reader: _SampleReader, log_means: Floats, nonzero_counts: Indices
) -> tuple[Floats, tuple[str, ...]]:
    """Return each sample's median ratio to the genes' geometric means (Anders & Huber 2010), and any notes."""
    # One zero makes a gene's geometric mean zero and its ratios undefined.
    zero_free_genes = np.flatnonzero(nonzero_counts == reader.counts.shape[1])
    genes = zero_free_genes if len(zero_free_genes) else np.flatnonzero(nonzero_counts)
    geometric_means = np.exp(log_means[genes])
    if not len(zero_free_genes):
        size_factors = reader.map_samples(
            genes, lambda values: compute_log_scale_median_inplace((values / geometric_means)[values > 0])
        )
        return _divide_by_geometric_mean(size_factors), (POSITIVE_COUNTS_NOTE,)
    size_factors = reader.map_samples(genes, lambda values: compute_log_scale_median_inplace(values / geometric_means))
    if len(genes) < min(_MIN_RELIABLE_REFERENCE_GENES, np.count_nonzero(nonzero_counts) / 2):
        note = (
            f"The size factors were estimated from the genes that have no zero count: only {len(genes)}. "
            "Exclude the samples with the lowest depth, or set `size_factors` to 'tmm'."
        )
        return size_factors, (note,)
    return size_factors, ()


def _estimate_tmm_library_sizes(reader: _SampleReader, genes: Indices, upper_quartiles: Floats) -> Floats:
    """Return each sample's total count times its TMM factor relative to a representative sample."""
    totals = reader.map_samples(genes, np.sum)
    relative_quartiles = upper_quartiles / totals
    if np.median(relative_quartiles) > 0:
        reference_sample = int(np.abs(relative_quartiles - relative_quartiles.mean()).argmin())
    else:
        reference_sample = int(reader.map_samples(genes, lambda values: np.sqrt(values).sum()).argmax())
    reference = TmmReference(reader.read_samples(genes, reference_sample, reference_sample + 1)[0])
    return totals * 2 ** reader.map_samples(genes, reference.compute_log2_factor)


def _divide_by_geometric_mean(factors: Floats) -> Floats:
    return factors / np.exp(np.log(factors).mean())


def _compute_relative_lengths(lengths: Singles) -> Singles:
    relative_lengths = np.empty_like(lengths)

    def process_chunk(start: int, stop: int) -> None:
        chunk = lengths[start:stop]
        # A gene whose length is missing in any sample gets no length offset.
        chunk = np.where((chunk > 0).all(axis=1, keepdims=True), chunk, np.float32(1))
        relative_lengths[start:stop] = chunk / np.exp(np.log(chunk).mean(axis=1, keepdims=True, dtype=np.float64))

    map_chunks(process_chunk, len(lengths), max(1, 2**18 // lengths.shape[1]))
    return relative_lengths


@kernel
def _sum_logs(counts: Counts, start: int, stop: int, log_sums: Floats, nonzero_counts: Indices) -> None:
    """For genes `start:stop`, store the sum of the logarithms of the positive counts, and their number."""
    for gene in range(start, stop):
        row = counts[gene]
        total, nonzero_count = 0.0, 0
        for sample in range(len(row)):
            nonzero_count += row[sample] > 0
        for first in range(0, len(row) if nonzero_count else 0, _MAX_PRODUCT_TERMS):
            product = 1.0
            for sample in range(first, min(first + _MAX_PRODUCT_TERMS, len(row))):
                product *= max(row[np.uintp(sample)], 1)
            total += fast_log(product)
        log_sums[gene], nonzero_counts[gene] = total, nonzero_count
