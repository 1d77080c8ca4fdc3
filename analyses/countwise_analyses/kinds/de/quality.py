"""Check the samples of a `de` job for outliers and swapped labels, and relate them to the sheet's variables."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from countwise_analyses.kinds.de.replicates import ReplicateModel
from countwise_analyses.shared.bulk import BulkSamples, BulkSummary, build_samples_table
from countwise_analyses.shared.de.design import ResolvedDesign
from countwise_analyses.shared.samples import format_sample_ids
from countwise_engine.arrays import Floats
from countwise_engine.de.experiment import MethodResult
from countwise_engine.de.sample_quality import (
    OUTLIER_DISTANCE_RATIO,
    compute_sample_distances,
    detect_label_swaps,
    select_distance_genes,
)
from countwise_engine.design.matrix import cross_factors
from countwise_engine.design.variables import Factor, make_factor
from countwise_engine.normalization.expression import (
    PCA_GENE_COUNT,
    PrincipalComponents,
    compute_principal_components,
    compute_shifted_logs,
    select_largest,
)
from countwise_engine.stats.association import measure_association
from countwise_engine.stats.labels import encode_levels

DEPTH_VARIABLE = "(sequencing depth)"

_MAX_SWAP_NOTES = 10
_MAX_CORRELATED_SAMPLES = 100


@dataclass(frozen=True, kw_only=True)
class SampleQuality:
    """The tables `samples`, `components` and `correlations`, their summary, and notes on the flagged samples."""

    tables: dict[str, pa.Table]
    summary: BulkSummary
    notes: list[str]


def assess_sample_quality(
    samples: BulkSamples, replicates: ReplicateModel, fit: MethodResult, sheet_variables: Mapping[str, pa.Array]
) -> SampleQuality:
    """Compute the principal components of `samples`, and flag those that don't fit the design in `replicates`.

    `sheet_variables` have one value per sample. They are reported after the design's variables.
    """
    experiment, design = fit.experiment, replicates.design
    counts, normalization, moments = experiment.counts, experiment.normalization, experiment.moments
    pca_logs = compute_shifted_logs(counts, normalization, select_largest(moments.log_variances, PCA_GENE_COUNT))
    components = compute_principal_components(pca_logs)
    distance_logs = compute_shifted_logs(counts, normalization, select_distance_genes(moments.means))
    distances = compute_sample_distances(distance_logs, experiment.design.matrix)
    groups = _make_comparison_factor(design)
    swaps = detect_label_swaps(pca_logs, experiment.design.matrix, groups.codes, replicates.subjects)

    resembled_groups = [groups.levels[swaps[index]] if index in swaps else None for index in range(len(groups.codes))]
    quality_columns = {
        "relative_distance": distances.relative_distance,
        "is_far": distances.is_outlier,
        "resembles": pa.array(resembled_groups, pa.string()),
    }
    variables = {
        name: pa.array(samples.selection.variables[name] if isinstance(variable, Factor) else variable.values)
        for name, variable in design.model.variables.items()
    }
    variables |= {name: values for name, values in sheet_variables.items() if name not in variables}
    if fit.hidden_factors is not None:
        variables |= {f"hidden_factor_{number}": pa.array(row) for number, row in enumerate(fit.hidden_factors, 1)}
    table, summary = build_samples_table(
        samples, normalization, moments, components, quality_columns=quality_columns, variables=variables
    )
    tables = {
        "samples": table,
        "components": _build_components_table(
            components, variables | {DEPTH_VARIABLE: pa.array(np.log(samples.total_counts))}
        ),
        "correlations": _build_correlations_table(samples.ids, distance_logs),
    }

    notes = [
        f"Possible label swap: {samples.ids[index]!r} has {groups.name} {groups.levels[groups.codes[index]]!r}, "
        f"but its expression is that of {groups.levels[resembled_code]!r}. Check the sheet."
        for index, resembled_code in sorted(swaps.items())[:_MAX_SWAP_NOTES]
    ]
    if distances.is_outlier.any():
        notes.append(
            f"Outlying samples, at over {OUTLIER_DISTANCE_RATIO:g} times the typical distance from their group: "
            f"{format_sample_ids(samples.ids, distances.is_outlier)}. They were kept. Check their labels and the PCA, "
            "and consider running without them."
        )
    return SampleQuality(tables=tables, summary=summary, notes=notes)


def _make_comparison_factor(design: ResolvedDesign) -> Factor:
    """Return the interaction of the factors of the first contrast that has any, or else a factor with one level."""
    factors = (cross_factors(design.model, contrast.variables) for contrast in design.contrasts)
    return next(filter(None, factors), None) or make_factor("", [""] * len(design.model.design.matrix))


def _build_components_table(components: PrincipalComponents, variables: Mapping[str, pa.Array]) -> pa.Table:
    """List how much of each principal component each of `variables` explains, in the samples where it has a value."""
    rows = []
    for name, column in variables.items():
        value_by_sample = {sample: value for sample, value in enumerate(column.to_pylist()) if value is not None}
        samples, values = list(value_by_sample), list(value_by_sample.values())
        predictor = np.array(values) if pa.types.is_floating(column.type) else encode_levels(values, sort=False)[1]
        if association := measure_association(components.scores[:, samples], predictor):
            rows += [
                {"component": f"PC{number}", "variable": name, "r_squared": r_squared, "pvalue": pvalue}
                for number, (r_squared, pvalue) in enumerate(zip(*association, strict=True), 1)
            ]
    schema = {"component": pa.string(), "variable": pa.string(), "r_squared": pa.float64(), "pvalue": pa.float64()}
    return pa.Table.from_pylist(rows, pa.schema(schema))


def _build_correlations_table(sample_ids: list[str], log_expression: Floats) -> pa.Table:
    """List the Pearson correlation of each pair of columns of `log_expression` (genes, samples), or of a subsample."""
    columns = np.linspace(0, len(sample_ids) - 1, min(len(sample_ids), _MAX_CORRELATED_SAMPLES)).round().astype(int)
    values = log_expression.T[columns]
    values -= values.mean(axis=1, keepdims=True)
    products = values @ values.T
    norms = np.maximum(np.sqrt(products.diagonal()), 1e-12)
    first, second = np.triu_indices(len(columns), 1)
    ids = pa.array(sample_ids).take(columns)
    correlations = products[first, second] / (norms[first] * norms[second])
    return pa.table({"sample": ids.take(first), "other_sample": ids.take(second), "correlation": correlations})
