"""Detect integers that are not counts: annotation columns with unknown names, and rounded normalized values."""

import numpy as np

from countwise_engine.arrays import Counts, Indices, Mask
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.stats.robust import compute_median
from countwise_formats.readers.column_names import NORMALIZED
from countwise_formats.readers.options import ReadOptions
from countwise_formats.readers.validation.unvalidated_matrix import UnvalidatedMatrix

_EDGE_COLUMN_COUNT = 8  # annotation columns precede or follow the samples
_MIN_GENES = 200
_MIN_LENGTH_ROWS = 50
_MAX_LIBRARY_SIZE = 1.5e9  # 15 million reads of 100 bases have this much coverage
_SUBSAMPLE_GENE_COUNT = 5_000
_HISTOGRAM_SIZE = 22  # the last bin has all larger counts
_MEDIAN_GENE_COUNT = 1_000  # enough for the median of each quartile


def is_near_million(totals: Indices) -> Mask:
    """Return which `totals` are consistent with rounded CPM or TPM.

    The range is asymmetric: rounding loses the many values below 0.5, and filtering low-count genes loses a few more.
    """
    return (totals >= 970_000) & (totals <= 1_005_000)


def check_plausibility(matrix: UnvalidatedMatrix, totals: Indices, options: ReadOptions) -> UnvalidatedMatrix:
    """Reject columns that are unlikely to be samples, and add a note if the values look like rounded normalized data.

    `totals` (samples,) are the column sums. Columns in `options.count_columns` are never rejected.
    """
    n_genes, n_samples = matrix.counts.shape
    if n_genes >= _MIN_GENES and compute_median(totals) > _MAX_LIBRARY_SIZE:
        raise make_coverage_error(f"The median sample sums to {compute_median(totals):,.0f}, as in recount3's files")
    if n_genes < _MIN_GENES or n_samples < 2:
        return matrix
    edge_columns = np.array(sorted({*range(n_samples)[:_EDGE_COLUMN_COUNT], *range(n_samples)[-_EDGE_COLUMN_COUNT:]}))
    counts = matrix.counts[:: max(1, n_genes // _SUBSAMPLE_GENE_COUNT), edge_columns]

    def get_unconfirmed_names(columns: Indices) -> list[str]:
        names = matrix.samples["sample"].take(columns).to_pylist()
        return [name for name in names if name not in options.count_columns]

    is_flat = _is_flat(counts[:: max(1, len(counts) // _MEDIAN_GENE_COUNT)])
    if annotation_names := get_unconfirmed_names(edge_columns[_is_high_in_unexpressed_genes(counts) | is_flat]):
        raise _make_column_error(
            annotation_names, "like a length or an id, it stays high in genes that have low counts in the other samples"
        )
    per_million_names = list(filter(NORMALIZED.search, get_unconfirmed_names(np.flatnonzero(is_near_million(totals)))))
    if per_million_names and options.totals_near_million == "refuse":
        raise _make_column_error(per_million_names, "its name and its total of about a million suggest TPM or CPM")
    if matrix.rounded.count or not (evidence := _find_scaling_evidence(counts)):
        return matrix
    return matrix.add_notes(
        f"These may be rounded normalized values: {evidence}. The models' p-values are valid only for raw counts."
    )


def check_not_lengths(matrix: UnvalidatedMatrix, options: ReadOptions) -> None:
    """Reject a table of gene or transcript lengths per sample, unless `options.count_columns` names its samples.

    Lengths are hundreds to thousands of bases, nearly constant across samples and almost never zero. So are the counts
    of a few technical replicates, but those are integers and have at least Poisson noise.
    """
    n_genes, n_samples = matrix.counts.shape
    values = matrix.counts[:: n_genes // _MEDIAN_GENE_COUNT + 1, :_EDGE_COLUMN_COUNT]
    if options.count_columns or n_genes < _MIN_LENGTH_ROWS or n_samples < 2 or np.mean(values == 0) > 0.05:
        return
    means, variances = values.mean(axis=1).clip(min=1), values.var(axis=1, ddof=1)
    if not 200 <= compute_median(means) <= 10_000 or compute_median(np.sqrt(variances) / means) > 0.15:
        return
    # Poisson noise leaves under a tenth of the genes below this Fano factor, for any number of samples.
    is_underdispersed = np.quantile(variances / means, 0.25) < 0.01 * (values.shape[1] - 1)
    if is_underdispersed or 2 * matrix.rounded.count > matrix.counts.size:
        raise InvalidInputError(
            "not_raw_counts",
            f"The values appear to be gene lengths, not counts: they are typically {np.median(means):,.0f}, nearly "
            "constant across samples and almost never zero. Upload the counts. To use the lengths as offsets, name "
            "this file `gene_lengths.tsv` and upload it together with the counts.",
        )


def make_coverage_error(evidence: str) -> InvalidInputError:
    """Return the error for sums of per-base coverage. `evidence` is a clause that says why the values are those."""
    return InvalidInputError(
        "not_raw_counts",
        f"{evidence}, whose values are sums of per-base coverage, not read counts. Divide each sample by its mapped "
        "read length and round, as `recount3::compute_read_counts` does in R.",
    )


def _make_column_error(column_names: list[str], cause: str) -> InvalidInputError:
    return InvalidInputError(
        "doubtful_column",
        f"The column {format_names(column_names)} doesn't look like a sample: {cause}. "
        "List it in `ignore_columns`, or in `count_columns` if it is a sample.",
        fields=["ignore_columns", "count_columns"],
    )


def _is_high_in_unexpressed_genes(counts: Counts) -> Mask:
    """Flag columns that are never zero and are high in unexpressed genes, like lengths, coordinates and Entrez ids."""
    is_positive = counts[1:].min(axis=0) > 0  # skip the first row, because row numbers may start at 0
    if len(is_positive) > 2 and 0 < 2 * is_positive.sum() <= len(is_positive):
        unexpressed = counts[counts[:, ~is_positive].mean(axis=1) <= 1]
        if len(unexpressed) >= 20:
            return is_positive & (compute_median(unexpressed, axis=0) >= 30)
    return np.zeros_like(is_positive)


def _is_flat(counts: Counts) -> Mask:
    """Flag columns that barely increase from the lowest to the highest quartile of genes, as every sample does."""
    log_counts = np.log1p(counts)
    quartiles = np.array_split(log_counts[np.argsort(compute_median(log_counts, axis=1), kind="stable")], 4)
    low, high = compute_median(quartiles[0], axis=0), compute_median(quartiles[-1], axis=0)
    median_increase, deviations = compute_median(high - low), log_counts.std(axis=0)
    # Two kinds of samples are flat too: a failed library is flat at zero, and a library with permuted genes has the
    # same standard deviation as the others.
    is_increasing = (np.diff(counts, axis=0) > 0).all(axis=0)
    has_low_variance = deviations < 0.6 * compute_median(deviations)
    is_unlike_counts = (low > 0) & (has_low_variance | (low > compute_median(high)) | is_increasing)
    is_flat = is_unlike_counts & (high - low < 0.45 * median_increase)
    return is_flat & (median_increase > np.log(16)) & (2 * is_flat.sum() < len(is_flat))


def _find_scaling_evidence(counts: Counts) -> str | None:
    """Describe evidence that `counts` were scaled, if any. Simulated counts may show it too, so it is not an error."""
    # Scaling down causes underdispersion: the variance of raw counts is at least their mean.
    means = counts.mean(axis=1)
    low_counts = counts[(means >= 2) & (means <= 6)]
    fano_factors = low_counts.var(axis=1, ddof=1) / low_counts.mean(axis=1)
    # Even with pure Poisson noise, the Fano factor exceeds 0.75 in nearly half of the genes or more.
    if len(low_counts) >= 100 and counts.shape[1] > 2 and 0 < np.quantile(fano_factors, 0.75) < 0.75:
        return "low values vary less between samples than Poisson noise allows"
    # Scaling up leaves gaps in the histogram of small values.
    bins = np.minimum(counts, _HISTOGRAM_SIZE - 1) + _HISTOGRAM_SIZE * np.arange(counts.shape[1])
    histograms = np.bincount(bins.ravel("K"), minlength=_HISTOGRAM_SIZE * counts.shape[1]).reshape(-1, _HISTOGRAM_SIZE)
    is_gap = (histograms[:, 1:-2] == 0) & (np.minimum(histograms[:, :-3], histograms[:, 2:-1]) >= 20)
    if len(gaps := is_gap.nonzero()[1]):
        return f"in one sample, many genes have {gaps[0]} or {gaps[0] + 2} reads and none has {gaps[0] + 1}"
    return None
