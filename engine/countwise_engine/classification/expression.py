"""Standardized log expression whose expectation hardly depends on sequencing depth.

For a count x in a sample with size factor s, the value before standardization is

    log(1 + x / a) + x / (2 (x + a - 0.6)²),   a = c s

The second term cancels the bias that Poisson noise gives the logarithm, to within 2% if a is at least two reads. In a
sample of lower depth, a stays at that minimum. Each gene is then mapped back to the training scale by the ratio of the
two transforms' slopes at its mean, so the value tends to a linear function of x / s, which is unbiased at any depth.
"""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.poisson.moments import compute_dot_products
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.runtime.simd.elementary import fast_log

_PSEUDOCOUNT = 16.0  # c, in reads at the median training depth; it down-weights the genes that are mostly Poisson noise
_MIN_PSEUDOCOUNT = 2.0  # reads
_SCALE_OFFSET = 0.5  # this fraction of the median standard deviation is added to each gene's
_MIN_SIZE_FACTOR = 1e-4  # keeps the values of a failed library finite
_REFERENCE_CANDIDATE_FRACTION = 0.1  # reference genes are selected among this most highly expressed fraction
_CHUNK_SIZE = 32  # samples


@dataclass(frozen=True, kw_only=True)
class ExpressionTransform:
    """The training statistics that standardize any sample. Every array has shape (genes,)."""

    baseline: Floats  # the mean count at a size factor of 1, which is the median training depth
    depth_weights: Floats  # each gene's weight in the size factor
    centers: Floats
    scales: Floats

    def select_genes(self, genes: Indices) -> ExpressionTransform:
        """Return the transform restricted to the indices `genes`."""
        return ExpressionTransform(**{name: values[genes] for name, values in vars(self).items()})

    def compute_size_factors(self, counts: Singles) -> Floats:
        """Return the size factor (samples,) of each row of raw `counts` (samples, genes)."""
        depths = compute_dot_products(self.depth_weights[None], counts)[0]
        return np.maximum(depths / (self.baseline @ self.depth_weights), _MIN_SIZE_FACTOR)

    def compute_poisson_variances(self) -> Floats:
        """Return the variance (genes,) that Poisson noise gives each standardized value at a size factor of 1."""
        return self.baseline / ((self.baseline + _PSEUDOCOUNT) * self.scales) ** 2

    def standardize(self, counts: Singles, size_factors: Floats) -> Singles:
        """Return the standardized values of raw `counts` (samples, genes), which have `size_factors` (samples,)."""
        values, pseudocounts = np.empty_like(counts), _PSEUDOCOUNT * size_factors

        def fill_rows(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _fill_standardized(counts[rows], pseudocounts[rows], self.centers, self.scales, values[rows])

        map_chunks(fill_rows, len(counts), _CHUNK_SIZE)
        for row in np.flatnonzero(pseudocounts < _MIN_PSEUDOCOUNT):
            centers, scales = self._compute_low_depth_parameters(size_factors[row])
            _fill_standardized(counts[row, None], np.array([_MIN_PSEUDOCOUNT]), centers, scales, values[row, None])
        return values

    def _compute_low_depth_parameters(self, size_factor: float) -> tuple[Floats, Floats]:
        """Return the centers and scales (genes,) of a sample at `size_factor` that has the minimum pseudocount."""
        pseudocount = _MIN_PSEUDOCOUNT / size_factor
        slope_ratios = (self.baseline + pseudocount) / (self.baseline + _PSEUDOCOUNT)
        # The mean of the logarithm is below the logarithm of the mean, by less as the transform becomes linear.
        jensen_gaps = np.log1p(self.baseline / _PSEUDOCOUNT) - self.centers
        return np.log1p(self.baseline / pseudocount) - jensen_gaps / slope_ratios**2, self.scales / slope_ratios


def fit_expression_transform(counts: Singles, reference_genes: Indices | None = None) -> ExpressionTransform:
    """Fit the transform to raw `counts` (samples, genes), in which every sample has reads. No labels are used.

    Size factors are estimated from the indices `reference_genes`, or by default from all genes.
    """
    proportions = (1 / counts.sum(axis=1)) @ counts
    # The weights limit each gene's contribution, so that a few dominant genes such as globins don't set the depth.
    depth_weights = 1 / (1 + proportions.astype(np.float64) / proportions.mean())
    if reference_genes is not None:
        depth_weights *= np.isin(np.arange(len(depth_weights)), reference_genes)
    depths = compute_dot_products(depth_weights[None], counts)[0]
    size_factors = depths / np.median(depths[depths > 0])

    rows = np.flatnonzero(_PSEUDOCOUNT * size_factors >= _MIN_PSEUDOCOUNT)
    rate_sums, sums, squares = np.sum(
        map_chunks(lambda start, stop: _sum_moments(counts, rows[start:stop], size_factors), len(rows), _CHUNK_SIZE),
        axis=0,
    )
    centers = sums / len(rows)
    deviations = np.sqrt(np.maximum(squares / len(rows) - centers**2, 0))
    baseline = rate_sums / len(rows)
    # The median is taken over the genes that aren't mostly zeros, so that it doesn't depend on prior filtering.
    typical_deviation = max(float(np.median(deviations[baseline >= min(1, np.median(baseline))])), 1e-3)
    scales = deviations + _SCALE_OFFSET * typical_deviation
    return ExpressionTransform(baseline=baseline, depth_weights=depth_weights, centers=centers, scales=scales)


def select_reference_genes(counts: Singles, gene_count: int) -> Indices:
    """Return `gene_count` highly expressed genes of raw `counts` (samples, genes) that vary least between samples."""
    transform = fit_expression_transform(counts)
    candidate_count = max(2 * gene_count, round(_REFERENCE_CANDIDATE_FRACTION * counts.shape[1]))
    candidates = np.argsort(-transform.centers)[:candidate_count]
    # The pseudocount shrinks the variation of genes with few reads, which must not make them look stable.
    relative_scales = transform.scales[candidates] / np.maximum(-np.expm1(-transform.centers[candidates]), 1e-9)
    return candidates[np.argsort(relative_scales)[:gene_count]]


@inlined
def _compute_log_count(count: np.float32, pseudocount: float) -> float:
    shifted = count + pseudocount
    return fast_log(shifted * (1 / pseudocount)) + count / (2 * (shifted - 0.6) * (shifted - 0.6))


@kernel
def _sum_moments(counts: Singles, rows: Indices, size_factors: Floats) -> Floats:
    """Return the sums (3, genes) over `rows` of the normalized counts, the log counts and the squared log counts."""
    moments = np.zeros((3, counts.shape[1]))
    rate_sums, sums, squares = moments[0], moments[1], moments[2]
    for row in rows:
        sample, size_factor = counts[row], size_factors[row]
        for gene in range(len(sample)):
            value = _compute_log_count(sample[gene], _PSEUDOCOUNT * size_factor)
            rate_sums[gene] += sample[gene] / size_factor
            sums[gene] += value
            squares[gene] += value * value
    return moments


@kernel
def _fill_standardized(counts: Singles, pseudocounts: Floats, centers: Floats, scales: Floats, values: Singles) -> None:
    for row in range(len(counts)):
        pseudocount = pseudocounts[row]
        for gene in range(counts.shape[1]):
            values[row, gene] = (_compute_log_count(counts[row, gene], pseudocount) - centers[gene]) / scales[gene]
