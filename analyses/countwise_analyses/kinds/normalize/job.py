"""Run a `normalize` job."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from countwise_analyses.contract import JobContext, JobOutput
from countwise_analyses.kinds.normalize.plan import NormalizePlan
from countwise_analyses.kinds.normalize.spec import NormalizeSpec
from countwise_analyses.kinds.normalize.summary import NormalizeSummary
from countwise_analyses.reporting.formatting import format_count
from countwise_analyses.shared.bulk import BulkSamples, build_samples_table, warm_up_normalization
from countwise_analyses.shared.gene_sets.collection import MatchedGeneSets
from countwise_analyses.shared.tables import append_columns
from countwise_engine.arrays import Counts, Floats, Indices
from countwise_engine.gene_sets.competitive import MIN_MEAN_COUNT
from countwise_engine.gene_sets.membership import make_membership, map_members
from countwise_engine.gene_sets.sample_scores import compute_sample_scores
from countwise_engine.normalization.expression import (
    PCA_GENE_COUNT,
    compute_moments,
    compute_principal_components,
    compute_shifted_logs,
    select_largest,
)
from countwise_engine.normalization.size_factors import Normalization
from countwise_engine.transforms import apply_transform, compute_tpm_factors, fit_transform


def run_job(spec: NormalizeSpec, plan: NormalizePlan, context: JobContext) -> JobOutput[NormalizeSummary]:
    """Normalize and transform the counts, and compute the principal components of the samples and any set scores."""
    samples = plan.samples
    context.report_progress("estimating size factors", 0.0)
    counts, normalization = samples.load_counts()

    context.report_progress("transforming", 0.2)
    transform = fit_transform(spec.transform, counts, normalization)
    if batch_model := plan.batch_model:
        function = transform.function
        transform = replace(transform, function=lambda values: batch_model.remove_effects(function(values)))
    factors, length_notes = _compute_tpm_factors(samples, counts) if spec.transform == "tpm" else (normalization, ())
    values, variances = apply_transform(transform, counts, factors)  # (samples, genes) and (genes,)

    context.report_progress("finding principal components", 0.8)
    moments = compute_moments(counts, normalization)
    if spec.transform in ("none", "cpm", "tpm"):
        # On a linear scale, a few very abundant genes would dominate the components.
        pca_input = compute_shifted_logs(counts, normalization, select_largest(moments.log_variances, PCA_GENE_COUNT))
    else:
        pca_input = values[:, select_largest(variances, PCA_GENE_COUNT)].T
    components = compute_principal_components(pca_input)

    samples_table, bulk_summary = build_samples_table(
        samples, normalization, moments, components, quality_columns={}, variables=samples.selection.variables
    )
    tables = {"values": append_columns(samples.genes, zip(samples.ids, values, strict=True)), "samples": samples_table}
    if plan.gene_sets:
        expressed = np.flatnonzero(moments.means >= MIN_MEAN_COUNT)
        log_expression = compute_shifted_logs(counts, normalization, expressed)
        log_expression = batch_model.remove_effects(log_expression) if batch_model else log_expression
        tables["set_scores"] = _build_scores_table(plan.gene_sets, expressed, log_expression, samples.ids)
    return JobOutput(
        summary=NormalizeSummary.model_validate(bulk_summary.model_dump() | transform.parameters, extra="forbid"),
        tables=tables,
        notes=(*normalization.notes, *length_notes),
    )


def _compute_tpm_factors(samples: BulkSamples, counts: Counts) -> tuple[Normalization, tuple[str, ...]]:
    """Use each sample's transcript lengths if the matrix has them, and otherwise the genes' lengths."""
    matrix = samples.selection.matrix
    lengths = matrix.read_lengths(samples.selection.columns)
    if lengths is None:
        lengths = np.asarray(matrix.genes["length"].to_numpy(), np.float32)[:, None]
    missing_count = np.count_nonzero((~(lengths > 0) & (counts > 0)).any(axis=1))
    note = f"TPM is missing for {format_count(int(missing_count), 'gene')} with reads but without a length."
    return compute_tpm_factors(counts, lengths), (note,) if missing_count else ()


def _build_scores_table(
    gene_sets: MatchedGeneSets, genes: Indices, log_expression: Floats, sample_ids: list[str]
) -> pa.Table:
    """Score the sets from the `log_expression` (genes, samples) of the rows `genes`. Small sets get missing scores."""
    membership = gene_sets.membership[:, genes]
    sizes = np.diff(membership.indptr).astype(np.int64)
    scores = np.full((len(sample_ids), len(sizes)), np.nan)
    if len(scored := np.flatnonzero(sizes >= gene_sets.min_size)):
        scores[:, scored] = compute_sample_scores(membership[scored], log_expression).T
    return append_columns(gene_sets.sets, [("n_genes", sizes), *zip(sample_ids, scores, strict=True)])


def warm_up_kernels() -> None:
    """Load the kernels of the transforms that are fitted to the counts, and of the set scores."""
    counts, normalization = warm_up_normalization()
    fit_transform("vst", counts, normalization)
    fit_transform("power", counts, normalization)
    members = make_membership(np.arange(2), np.arange(1), 1)
    map_members(members, members, 1)
