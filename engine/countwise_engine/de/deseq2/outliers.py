"""Detect count outliers by Cook's distance, and replace them in groups that have enough replicates."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import fdtri

from countwise_engine.arrays import Floats, Indices, Mask
from countwise_engine.de.deseq2.linear import DesignLayout
from countwise_engine.de.deseq2.tiles import GeneChunk
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.tile import Tile, allocate_tile, view_tile
from countwise_engine.runtime.simd.vector import LANE_COUNT, Lanes, broadcast

_MIN_REPLICATES_TO_FLAG = 3
_MIN_REPLICATES_TO_REPLACE = 7
_COOKS_CUTOFF_QUANTILE = 0.99
_REPLACEMENT_TRIM_FRACTION = 0.2
_MIN_ROBUST_DISPERSION = 0.04


@dataclass(frozen=True, kw_only=True)
class OutlierRules:
    """How a design's outlier counts are detected and handled."""

    cooks_cutoff: float
    replicated_groups: tuple[Indices, ...]  # the samples of each replicate group that is large enough to flag outliers
    can_flag: Mask  # (samples,), true where an outlier sets the gene's p-value to NaN
    can_replace: Mask  # (samples,), true where an outlier is replaced and the gene refitted
    is_two_groups: bool


def build_outlier_rules(layout: DesignLayout, is_two_groups: bool) -> OutlierRules:
    """Derive DESeq2's default rules from the replicate groups of `layout`. `is_two_groups` is the `Design`'s field."""
    group_sizes = np.bincount(layout.sample_groups)
    replicate_counts = group_sizes[layout.sample_groups]
    eligible_groups = np.flatnonzero(group_sizes >= _MIN_REPLICATES_TO_FLAG)
    df_residual = len(layout.sample_groups) - layout.n_coefficients
    return OutlierRules(
        cooks_cutoff=float(fdtri(layout.n_coefficients, df_residual, _COOKS_CUTOFF_QUANTILE)),
        replicated_groups=tuple(np.flatnonzero(layout.sample_groups == group) for group in eligible_groups),
        can_flag=(replicate_counts >= _MIN_REPLICATES_TO_FLAG) & (replicate_counts < _MIN_REPLICATES_TO_REPLACE),
        can_replace=replicate_counts >= _MIN_REPLICATES_TO_REPLACE,
        is_two_groups=is_two_groups,
    )


def compute_cooks_distances(
    rules: OutlierRules, chunk: GeneChunk, base_mean: Floats, means: Floats, leverages: Floats, n_coefficients: int
) -> Floats:
    """Return Cook's distances (samples, genes), given the fitted `means` and `leverages` of the same shape.

    The dispersion comes from trimmed moments and `base_mean` (genes,), so that an outlier can't inflate it.
    """
    variances = np.zeros(len(base_mean))
    for samples in rules.replicated_groups:
        # DESeq2's trim fractions, and the factors that correct the bias of the trimmed variance.
        trim, scale = (1 / 3, 2.04) if len(samples) <= 3 else (1 / 4, 1.86) if len(samples) <= 23 else (1 / 8, 1.51)
        _update_max_trimmed_variance(chunk, samples, build_sorting_network(len(samples)), trim, scale, variances)
    dispersions = np.maximum((variances - base_mean) / base_mean**2, _MIN_ROBUST_DISPERSION)
    return _evaluate_cooks_distances(chunk.counts, means, leverages, dispersions, n_coefficients)


def find_outlier_samples(rules: OutlierRules, counts: Floats, distances: Floats) -> Indices:
    """Return, for each gene, the sample whose count sets the gene's p-value to NaN, or -1 if there is none.

    `counts` and Cook's `distances` have shape (samples, genes).
    """
    eligible_distances = np.where(rules.can_flag[:, None], distances, 0)
    is_flagged = eligible_distances.max(axis=0) > rules.cooks_cutoff
    if rules.is_two_groups:
        # If three or more counts are larger than the outlier, it isn't the cause of the fold change.
        genes = np.flatnonzero(is_flagged)
        outlier_counts = counts[distances[:, genes].argmax(axis=0), genes]
        is_flagged[genes] = (counts[:, genes] > outlier_counts).sum(axis=0) < 3
    outlier_samples = np.full(len(is_flagged), -1)
    outlier_samples[is_flagged] = eligible_distances[:, is_flagged].argmax(axis=0)
    return outlier_samples


def replace_outliers(chunk: GeneChunk, is_replaced: Mask) -> GeneChunk:
    """Replace the counts at `is_replaced` (samples, genes) by the gene's trimmed mean times the sample's factor."""
    factors = chunk.normalization_factors
    sorted_counts = np.sort(chunk.counts / factors, axis=0)
    trim_count = int(len(sorted_counts) * _REPLACEMENT_TRIM_FRACTION)
    replacements = np.floor(sorted_counts[trim_count : len(sorted_counts) - trim_count].mean(axis=0) * factors)
    return GeneChunk(np.where(is_replaced, replacements, chunk.counts), factors)


@cache
def build_sorting_network(size: int) -> Indices:
    """Return the index pairs (comparisons, 2) of Batcher's merge exchange, a branchless sort of `size` values."""
    indices, pairs = np.arange(size), []
    highest_bit = 1 << (size - 1).bit_length() - 1
    bit = highest_bit
    while bit:
        span, expected_bit, gap = highest_bit, 0, bit
        while gap:
            lower_indices = np.flatnonzero(indices[: size - gap] & bit == expected_bit)
            pairs.append(np.column_stack([lower_indices, lower_indices + gap]))
            span, expected_bit, gap = span // 2, bit, span - bit
        bit //= 2
    return np.concatenate(pairs)


@inlined
def _compute_trimmed_mean(values: Tile, network: Indices, trim: float) -> Lanes:
    """Sort `values` in place with `network`, and average them without the fraction `trim` at each end."""
    for pair in range(len(network)):
        first, second = values[network[pair, 0]], values[network[pair, 1]]
        values[network[pair, 0]], values[network[pair, 1]] = min(first, second), max(first, second)
    trim_count, total = int(len(values) * trim), broadcast(0.0)
    for rank in range(trim_count, len(values) - trim_count):
        total += values[rank]
    return total / (len(values) - 2 * trim_count)


@kernel
def _update_max_trimmed_variance(
    chunk: GeneChunk, samples: Indices, network: Indices, trim: float, scale: float, variances: Floats
) -> None:
    """Raise `variances` (genes,) to at least `scale` times the trimmed variance of the normalized `samples`."""
    values = allocate_tile(len(samples))
    for start in range(0, len(variances), LANE_COUNT):
        y, factors = view_tile(chunk.counts, start), view_tile(chunk.normalization_factors, start)
        variance = view_tile(variances, start)
        for i in range(len(samples)):
            values[i] = y[samples[i]] / factors[samples[i]]
        center = _compute_trimmed_mean(values, network, trim)
        for i in range(len(samples)):
            values[i] = (values[i] - center) * (values[i] - center)
        variance[0] = max(variance[0], scale * _compute_trimmed_mean(values, network, trim))


@kernel
def _evaluate_cooks_distances(
    counts: Floats, means: Floats, leverages: Floats, dispersions: Floats, n_coefficients: int
) -> Floats:
    distances = np.empty(counts.shape)
    for sample in range(len(counts)):
        for gene in range(len(dispersions)):
            mean, leverage = means[sample, gene], leverages[sample, gene]
            denominator = n_coefficients * mean * (1 + dispersions[gene] * mean) * (1 - leverage) ** 2
            distances[sample, gene] = (counts[sample, gene] - mean) ** 2 * leverage / denominator
    return distances
