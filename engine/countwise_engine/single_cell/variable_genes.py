"""Select highly variable genes: those whose variance most exceeds the technical variance expected at their mean."""

from dataclasses import dataclass

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.single_cell.expression import GeneMoments

_MAX_BIN_COUNT = 60
_MIN_GENES_PER_BIN = 25
# Biological variation only adds variance, so the technical trend follows a low quantile and not the median.
_TREND_QUANTILE = 0.25
_RANKING_OFFSET_FRACTION = 0.1  # of the weights' variance offset, so that the markers of a rare type are selected


@dataclass(frozen=True, kw_only=True)
class VariableGenes:
    """The selected genes, and their weights in the PCA."""

    variance_trend: Floats  # (genes,), the technical variance at each gene's mean
    indices: Indices  # (selected genes,), in order of decreasing detection rate
    weights: Floats  # (selected genes,)


def select_variable_genes(moments: GeneMoments, n_genes: int) -> VariableGenes:
    """Select at most `n_genes` detected genes, by their excess variance relative to the technical variance.

    A gene's weight is the inverse of its technical standard deviation.
    """
    detected_genes = np.flatnonzero(moments.n_detected)
    mean, variance = moments.mean[detected_genes], moments.variance[detected_genes]
    trend = _fit_variance_trend(mean, variance)
    excess = variance - trend
    # A gene that is detected in few cells has a trend near zero. The offset keeps its rank and weight from dominating.
    variance_offset = max(float(np.median(trend[np.argsort(-excess, kind="stable")[:n_genes]])), 1e-6)
    selected = np.argsort(-excess / (trend + _RANKING_OFFSET_FRACTION * variance_offset), kind="stable")[:n_genes]
    selected = selected[np.argsort(-moments.n_detected[detected_genes[selected]], kind="stable")]
    weights = 1 / np.sqrt(trend + variance_offset)
    variance_trend = np.zeros(len(moments.n_detected))
    variance_trend[detected_genes] = trend
    return VariableGenes(variance_trend=variance_trend, indices=detected_genes[selected], weights=weights[selected])


def _fit_variance_trend(mean: Floats, variance: Floats) -> Floats:
    """Interpolate a low quantile of `variance` / `mean` between bins of genes with similar means."""
    n_bins = min(max(len(mean) // _MIN_GENES_PER_BIN, 1), _MAX_BIN_COUNT)
    bins = np.array_split(np.argsort(mean, kind="stable"), n_bins)
    # Subdivide the last bin: it spans the widest range of means, and the trend is curved there.
    while len(bins[-1]) >= 2 * _MIN_GENES_PER_BIN:
        bins[-1:] = np.array_split(bins[-1], 2)
    ratios = variance / mean
    bin_centers = [mean[genes[len(genes) // 2]] for genes in bins]
    bin_ratios = [np.sort(ratios[genes])[int(_TREND_QUANTILE * len(genes))] for genes in bins]
    return mean * np.interp(np.log(mean), np.log(bin_centers), bin_ratios)
