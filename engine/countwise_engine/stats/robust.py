"""Robust estimators of location and scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from countwise_engine.arrays import Floats

_MAD_TO_SD = 1.4826


def compute_median(values: NDArray[Any], axis: int = 0) -> Any:
    """Return the medians of `values`, which have no NaN, along a non-empty `axis`.

    Up to about 100,000 values, sorting with SIMD instructions is several times as fast as `np.median`.
    """
    ordered = np.sort(values, axis=axis).swapaxes(0, axis)
    return ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2


def compute_median_inplace(values: Floats) -> float:
    """Return the median of the non-empty, one-dimensional `values`, reordering them."""
    lower, upper = _select_middle_pair(values)
    return (lower + upper) / 2


def compute_log_scale_median_inplace(values: Floats) -> float:
    """Return exp(median(log(values))) of the non-empty, one-dimensional `values`, reordering them."""
    lower, upper = _select_middle_pair(values)
    return float(np.sqrt(lower * upper))


def compute_scaled_mad(values: Floats) -> float:
    """Return the median absolute deviation of `values`, scaled to estimate a normal standard deviation."""
    return float(_MAD_TO_SD * np.median(np.abs(values - np.median(values))))


def _select_middle_pair(values: Floats) -> tuple[float, float]:
    # Several times faster than `np.median`, which partitions at two indices and therefore can't use SIMD.
    middle = len(values) // 2
    values.partition(middle)
    return float(values[: len(values) - middle].max()), float(values[middle])
