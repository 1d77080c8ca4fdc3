"""Trends in the mean count, from averages over bins of genes."""

from functools import cache

import numpy as np

from countwise_engine.arrays import Floats

_MAX_BINS = 12
_MIN_GENES_PER_BIN = 100


class MeanCountBins:
    """Equal-frequency bins of genes. `sizes` and `centers` (the mean log count) have shape (bins,)."""

    def __init__(self, mean_counts: Floats) -> None:
        """Bin `mean_counts` (genes,), which must be positive and in ascending order."""
        n_bins = min(max(len(mean_counts) // _MIN_GENES_PER_BIN, 1), _MAX_BINS)
        edges = np.arange(n_bins + 1) * len(mean_counts) // n_bins
        self._starts, self.sizes = edges[:-1], np.diff(edges)
        log_means = np.log(mean_counts)
        self.centers = self.average(log_means)
        # Each gene is in the segment from one center to the next. The first segment also has the genes before it.
        self._segment_sizes = np.diff([0, *np.searchsorted(log_means, self.centers[1:]), len(log_means)])
        indices = np.arange(n_bins, dtype=float)
        self._segment_fractions = np.interp(log_means, self.centers, indices) - self._expand(indices)

    def average(self, values: Floats) -> Floats:
        """Return the mean of `values` (..., genes) in each bin."""
        return np.add.reduceat(values, self._starts, axis=-1) / self.sizes

    def interpolate(self, bin_values: Floats) -> Floats:
        """Interpolate `bin_values` (bins,) to genes: linear in the log mean, and constant beyond the outer centers."""
        values = self._expand(np.append(bin_values[1:] - bin_values[:-1], 0.0))
        values *= self._segment_fractions
        values += self._expand(bin_values)
        return values

    def smooth(self, values: Floats) -> Floats:
        """Return the trend (genes,) of `values` (genes,), by interpolating their bin averages."""
        return self.interpolate(self.average(values))

    def build_smoother(self, precisions: Floats) -> Floats:
        """Return the matrix (bins, bins) that shrinks bin values towards a line by penalizing second differences.

        `precisions` (bins,) are those of the values, relative to the prior precision of a second difference. With
        fewer bins each is wider, so the penalty is weaker.
        """
        return np.linalg.inv(np.diag(precisions) + _build_curvature_penalty(len(self.sizes))) * precisions

    def _expand(self, segment_values: Floats) -> Floats:
        return segment_values.repeat(self._segment_sizes)


@cache
def _build_curvature_penalty(n_bins: int) -> Floats:
    second_differences = np.diff(np.eye(n_bins), 2, axis=0) * (n_bins / _MAX_BINS) ** 2
    return second_differences.T @ second_differences
