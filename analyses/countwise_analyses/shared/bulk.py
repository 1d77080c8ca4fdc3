"""Steps of the jobs on bulk samples: select the samples, normalize their counts, and build the `samples` table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from countwise_analyses.contract import JobInputs
from countwise_analyses.result import Summary
from countwise_analyses.shared.samples import SampleSelection, format_sample_ids, select_samples
from countwise_analyses.shared.tables import make_component_columns
from countwise_analyses.specs import CollapsibleSpec, ValuesByVariable
from countwise_engine.arrays import Counts, Floats, Indices, Mask, Singles
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.normalization.expression import Moments, PrincipalComponents, compute_moments
from countwise_engine.normalization.size_factors import Normalization, SizeFactorMethod, estimate_normalization
from countwise_engine.stats.duplicate_samples import find_duplicate_samples
from countwise_engine.stats.robust import compute_median

_LOW_DEPTH_FRACTION = 0.1  # of the median total count
_MAX_SIZE_FACTOR_RATIO = 1e6


class BulkSpec(CollapsibleSpec):
    """The fields of every job on bulk samples."""

    size_factors: SizeFactorMethod | dict[str, Annotated[float, Field(gt=0)]] = "median_ratio"
    """How to estimate each sample's sequencing depth, or your own size factors by sample id."""
    length_offsets: bool = True
    """Correct for transcript lengths where the matrix has them, as tximport does. Turn it off for 3' libraries."""


class BulkSummary(Summary):
    """The summary fields of every job on bulk samples."""

    n_genes: int
    n_samples: int
    length_offsets: bool  # whether transcript lengths were used
    variance_explained: list[float]  # a fraction per principal component
    variable_columns: dict[str, str]  # each variable's column in the `samples` table

    @property
    def used_variables(self) -> Sequence[str]:
        """The variables whose values a plot shows unasked. Others may hold donor data that a report must not reveal."""
        return list(self.variable_columns)

    @property
    def default_color_variables(self) -> Sequence[str]:
        """The variables that take precedence when a plot of the samples has no `color_by`."""
        return ()


@dataclass(frozen=True, kw_only=True)
class BulkSamples:
    """A job's validated bulk samples, and how to normalize them."""

    selection: SampleSelection
    genes: pa.Table  # the id and name columns that start every table with one row per gene
    total_counts: Indices  # (samples,)
    is_low_depth: Mask  # (samples,)
    size_factors: SizeFactorMethod | Floats  # the estimator, or the caller's values (samples,)
    use_length_offsets: bool
    notes: tuple[str, ...]

    @property
    def ids(self) -> list[str]:
        """The sample ids, in the matrix's order."""
        return self.selection.ids

    @property
    def entry_count(self) -> int:
        """The number of genes times the number of samples."""
        return self.genes.num_rows * len(self.ids)

    def load_counts(self) -> tuple[Counts, Normalization]:
        """Read the raw counts (genes, samples), and estimate their normalization."""
        matrix, columns = self.selection.matrix, self.selection.columns
        counts = matrix.read_dense(columns)
        lengths = matrix.read_lengths(columns) if self.use_length_offsets else None
        return counts, estimate_normalization(counts, self.size_factors, lengths=lengths, sample_ids=self.ids)


def select_bulk_samples(
    spec: BulkSpec, inputs: JobInputs, variables: Sequence[str], *, named_levels: ValuesByVariable | None = None
) -> BulkSamples:
    """Select and validate the samples of `spec`, as `select_samples` does. No counts are read."""
    if inputs.open_matrix(spec.matrix).unit == "cells":
        raise InvalidInputError(
            "cells_not_samples",
            "This matrix holds cells, which aren't replicates. Sum them by sample with a `pseudobulk` job, and use "
            "its `output_matrix`. If its columns are in fact samples, upload it with `unit=samples`.",
            fields=["unit"],
        )
    return build_bulk_samples(spec, select_samples(spec, inputs, variables, named_levels=named_levels))


def build_bulk_samples(spec: BulkSpec, selection: SampleSelection) -> BulkSamples:
    """Check the depth of the samples in `selection`, and any size factors that `spec` has for them."""
    size_factors: SizeFactorMethod | Floats
    if isinstance(spec.size_factors, str):
        size_factors, notes = spec.size_factors, list[str]()
    else:
        size_factors, notes = _validate_size_factors(spec.size_factors, selection.ids)

    is_low_depth, depth_notes = detect_low_depth(selection)
    return BulkSamples(
        selection=selection,
        genes=selection.matrix.gene_names,
        total_counts=selection.matrix.totals[selection.columns],
        is_low_depth=is_low_depth,
        size_factors=size_factors,
        use_length_offsets=spec.length_offsets,
        notes=(*selection.notes, *notes, *depth_notes),
    )


def detect_low_depth(selection: SampleSelection) -> tuple[Mask, list[str]]:
    """Return a mask (samples,) of the libraries that are far shallower than the median, and a note if there are any."""
    total_counts = selection.matrix.totals[selection.columns]
    median_total = compute_median(total_counts)
    is_low_depth = total_counts < _LOW_DEPTH_FRACTION * median_total
    note = (
        f"Low sequencing depth, under {_LOW_DEPTH_FRACTION:.0%} of the median total count ({median_total:,.0f}): "
        f"{format_sample_ids(selection.ids, is_low_depth)}. Check whether the library failed."
    )
    return is_low_depth, [note] if is_low_depth.any() else []


def _validate_size_factors(factor_by_id: Mapping[str, float], sample_ids: list[str]) -> tuple[Floats, list[str]]:
    """Return the caller's size factors in the order of `sample_ids`, and a note if they were rescaled."""
    if missing_ids := [sample_id for sample_id in sample_ids if sample_id not in factor_by_id]:
        detail = f"`size_factors` has no value for the samples {format_names(missing_ids)}. Add them."
        raise InvalidInputError("invalid_size_factors", detail, fields=["size_factors"])
    factors = np.array([factor_by_id[sample_id] for sample_id in sample_ids])
    log_factors = np.log(factors)
    if np.ptp(log_factors) > np.log(_MAX_SIZE_FACTOR_RATIO):
        max_id, min_id = sample_ids[factors.argmax()], sample_ids[factors.argmin()]
        raise InvalidInputError(
            "invalid_size_factors",
            f"`size_factors` has a max/min ratio of {factor_by_id[max_id] / factor_by_id[min_id]:.2g} "
            f"({max_id[:80]!r} / {min_id[:80]!r}); the maximum is {_MAX_SIZE_FACTOR_RATIO:g}. "
            "Provide them all in the same unit.",
            fields=["size_factors"],
        )
    if abs(log_factors.mean()) < np.log(10):
        return factors, []
    # These may be library sizes. The models expect normalized counts to be about as large as raw ones.
    note = "The size factors were far from 1, and have been scaled to a geometric mean of 1."
    return np.exp(log_factors - log_factors.mean()), [note]


def build_samples_table(
    samples: BulkSamples,
    normalization: Normalization,
    moments: Moments,
    components: PrincipalComponents,
    *,
    quality_columns: Mapping[str, Any],
    variables: Mapping[str, Any],
) -> tuple[pa.Table, BulkSummary]:
    """Return a job's `samples` table and the summary that describes it.

    `quality_columns` and `variables` map names to one value per sample. A variable whose name is in use or is
    `stratum` gets the column `variable:<name>`.
    """
    columns = {
        "sample": samples.ids,
        "total_count": samples.total_counts,
        "size_factor": normalization.size_factors,
        "genes_detected": moments.genes_detected,
        "is_shallow": samples.is_low_depth,
        **quality_columns,
        **make_component_columns(components.scores),
    }
    variable_columns = {name: f"variable:{name}" if name in (*columns, "stratum") else name for name in variables}
    summary = BulkSummary(
        n_genes=samples.genes.num_rows,
        n_samples=len(samples.ids),
        length_offsets=normalization.gene_factors is not None,
        variance_explained=components.variance_fractions.tolist(),
        variable_columns=variable_columns,
    )
    return pa.table(columns | {variable_columns[name]: values for name, values in variables.items()}), summary


def describe_duplicate_samples(selection: SampleSelection, counts: Counts | Singles) -> tuple[str, ...]:
    """Return a note that names the samples with identical `counts` (samples, genes), or no note if there are none."""
    duplicates = find_duplicate_samples(counts, selection.matrix.totals[selection.columns])
    if not duplicates:
        return ()
    pairs = [f"{selection.ids[duplicate]} = {selection.ids[original]}" for duplicate, original in duplicates.items()]
    return (
        f"Some samples have identical counts: {format_names(pairs, 10)}. Duplicates aren't replicates, and overstate "
        "the certainty of the results. Keep one of each, and repeat the analysis.",
    )


def warm_up_normalization() -> tuple[Counts, Normalization]:
    """Load the kernels that every bulk job needs, and return their input: counts (300, 28) with one outlier."""
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(10, 10 / (10 + rng.lognormal(4, 1, (300, 1))), (300, 28)).astype(np.int32)
    counts[0, 0] = 1_000_000
    normalization = estimate_normalization(counts, "tmm", lengths=None, sample_ids=[])
    compute_moments(counts, normalization)
    return counts, normalization
