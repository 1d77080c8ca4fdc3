"""The findings, warnings and methods paragraph of a `de` job's report."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from countwise_analyses.kinds.de.contrast_view import ContrastView
from countwise_analyses.kinds.de.summary import DeResult
from countwise_analyses.reporting.citations import Paper
from countwise_analyses.reporting.columns import get_float_columns
from countwise_analyses.reporting.formatting import (
    format_alpha,
    format_count,
    format_list,
    format_percent,
    format_software,
    include_if,
    truncate_text,
)
from countwise_analyses.shared.de.methods import DE_METHODS
from countwise_analyses.shared.de.summary import ContrastSummary
from countwise_analyses.shared.methods_text import FDR_METHOD_DESCRIPTIONS, describe_normalization, describe_selection
from countwise_engine.design.variables import parse_number

_OUTLIER_WARNING_FRACTION = 0.02


def format_heading(contrast: ContrastSummary) -> str:
    """Return the description of `contrast` as a heading, such as "condition: treated vs control"."""
    variable = contrast.variables[0]
    return contrast.compared.replace(variable, f"{variable}:", 1) if contrast.levels else contrast.compared


def describe_contrast(result: DeResult, contrast: ContrastView) -> str:
    """Return the finding of one `contrast`: its number of discoveries, the most significant genes, and its groups."""
    sizes = describe_group_sizes(contrast.summary)
    return _describe_discoveries(result, contrast) + include_if(sizes, f" The groups are {sizes}.")


def describe_group_sizes(contrast: ContrastSummary) -> str:
    """Return the number of samples in each group of `contrast`, as in "a (n = 4) and b (n = 6, 2 independent)"."""
    sizes = [
        f"{truncate_text(group.name)} (n = {group.n_samples:,}"
        + include_if(group.n_subjects not in (None, group.n_samples), f", {group.n_subjects} independent")
        + ")"
        for group in contrast.groups
    ]
    return format_list(sizes, 6, max_length=70)


def _describe_discoveries(result: DeResult, contrast: ContrastView) -> str:
    summary, lfc_threshold = contrast.summary, result.spec.lfc_threshold
    discovery_count, tested_genes = summary.discoveries, format_count(summary.statuses["tested"], "gene")
    claim = (
        f"differentially expressed{include_if(lfc_threshold, f' by more than {2**lfc_threshold:.3g}-fold')} "
        f"{_format_comparison(summary)}, at a false discovery rate of {format_alpha(result.spec.alpha)}"
    )
    if not discovery_count:
        return f"None of the {tested_genes} tested is {claim}. More replicates might still detect effects."
    opening = f"{discovery_count:,} of the {tested_genes} tested {'is' if discovery_count == 1 else 'are'} {claim}"
    rows = contrast.discovery_rows
    if not summary.has_fold_change:
        return f"{opening}. The evidence is strongest for {format_list(contrast.get_gene_names(rows[:5]))}."

    is_up = get_float_columns(contrast.table, "log2FoldChange")[0][rows] > 0
    directions = ["up", "down"]
    if summary.levels:
        numerator = truncate_text(_format_levels(summary)[0], 40)
        directions = [f"{adjective} in {numerator}" for adjective in ("higher", "lower")]
    clauses = [
        f"{len(direction_rows):,} {'is' if len(direction_rows) == 1 else 'are'} {direction}, "
        f"{'led by' if len(direction_rows) > 3 else 'namely'} "
        f"{format_list(contrast.get_gene_names(direction_rows[:3]))}"
        for direction, direction_rows in zip(directions, (rows[is_up], rows[~is_up]), strict=True)
        if len(direction_rows)
    ]
    return f"{opening}. Of these, {'; '.join(clauses)}."


def _format_comparison(contrast: ContrastSummary) -> str:
    """Return the phrase that follows "differentially expressed"."""
    if not contrast.levels:
        return f"for {contrast.compared}"
    condition = contrast.compared.partition(" vs ".join(contrast.levels))[2]
    return f"between {' and '.join(_format_levels(contrast))}{condition}"


def _format_levels(contrast: ContrastSummary) -> list[str]:
    """Return the numerator and the denominator, if there are any. A number follows the name of its variable."""
    variable = contrast.variables[0]
    return [level if math.isnan(parse_number(level)) else f"{variable} {level}" for level in contrast.levels or ()]


def describe_all_contrasts(result: DeResult) -> str:
    """Return the finding of a job with several contrasts: how many have discoveries, and the range of their counts."""
    contrast_count = len(result.summary.contrasts)
    significant = [contrast for contrast in result.summary.contrasts if contrast.discoveries]
    significant.sort(key=lambda contrast: -contrast.discoveries)
    opening = f"At a false discovery rate of {format_alpha(result.spec.alpha)}, genes are differentially expressed in"
    if not significant:
        return f"{opening} {'neither contrast' if contrast_count == 2 else f'none of the {contrast_count} contrasts'}."
    if len(significant) < contrast_count:
        quantifier = f"{len(significant)} of the {contrast_count}"
    else:
        quantifier = "both" if contrast_count == 2 else f"all {contrast_count}"
    largest, smallest = (
        f"{format_count(contrast.discoveries, 'gene')} for {contrast.compared}"
        for contrast in (significant[0], significant[-1])
    )
    count_range = f"from {smallest} to {largest}" if len(significant) > 1 else largest
    return f"{opening} {quantifier} contrasts: {count_range}."


def describe_strata(result: DeResult, contrasts: Sequence[tuple[str, ContrastSummary]]) -> str:
    """Return the finding of a job with `split_by`, from `contrasts`, each with the name of its stratum."""
    stratum_count = len({name for name, _ in contrasts})
    significant_count = len({name for name, contrast in contrasts if contrast.discoveries})
    opening = (
        f"Of {format_count(stratum_count, 'level')} of {result.spec.split_by} tested, {significant_count or 'none'} "
        f"{'have' if significant_count > 1 else 'has'} differentially expressed genes at a false discovery rate of "
        f"{format_alpha(result.spec.alpha)}."
    )
    name, largest = max(contrasts, key=lambda pair: pair[1].discoveries)
    return opening + include_if(
        significant_count,
        f" The most are in {truncate_text(name, 40)}: {format_count(largest.discoveries, 'gene')} for "
        f"{largest.compared}. Strata with more samples and reads have more power.",
    )


def describe_components(result: DeResult, associations: Mapping[str, tuple[str, float]]) -> str:
    """Return one sentence per variable in `associations`, which maps a principal component to a variable and its R²."""
    components_by_variable = defaultdict(list)
    for component, (name, r_squared) in associations.items():
        components_by_variable[name].append(f"{component} (R² {r_squared:.2f})")
    return " ".join(
        f"{format_list(components)} {'follows' if len(components) == 1 else 'follow'} {truncate_text(name, 40)}"
        f"{include_if(name in result.summary.unused_variables, ', which is not in the design')}."
        for name, components in components_by_variable.items()
    )


def list_warnings(result: DeResult, contrasts: Sequence[ContrastSummary]) -> list[str]:
    """Return the warnings for a report that shows `contrasts`."""
    warnings = []
    statuses = max((contrast.statuses for contrast in contrasts), key=lambda counts: counts["outlier"])
    outlier_fraction = statuses["outlier"] / max(sum(statuses.values()) - statuses["all_zero"], 1)
    if outlier_fraction > _OUTLIER_WARNING_FRACTION:
        warnings.append(
            f"{format_percent(outlier_fraction)} of the expressed genes have an outlying count, and therefore no "
            "p-value. One low-quality sample can cause this: check the principal components."
        )
    if method_warning := DE_METHODS[result.spec.method].warning:
        warnings.append(method_warning)
    return warnings


def describe_methods(result: DeResult) -> list[str]:
    """Return the sentences of the methods paragraph. Those that don't apply are empty."""
    spec, summary = result.spec, result.summary
    method = DE_METHODS[spec.method]
    fits = [stratum.summary for stratum in summary.strata if stratum.summary] or [summary]
    hidden_factor_count = max(int(fit.fit.get("hidden_factors") or 0) for fit in fits)
    designs = list(dict.fromkeys(fit.design or spec.design for fit in fits))
    descriptions = [contrast.compared for contrast in summary.contrasts]
    is_plural = len(descriptions) > 1
    test_names = dict.fromkeys(
        method.linear_contrast_test if contrast.has_fold_change else method.dropped_terms_test
        for contrast in summary.contrasts
    )
    return [
        f"Differential expression was analyzed with {format_software(result)} (its {spec.method} method), in "
        f"{format_count(summary.n_samples, 'sample')} and {format_count(summary.n_genes, 'gene')}.",
        describe_selection(spec),
        include_if(spec.split_by, f"The samples of each {spec.split_by} were normalized and fitted separately."),
        describe_normalization(spec.size_factors, length_offsets=summary.length_offsets),
        f"The design {' or, in some strata, '.join(designs)} was fitted to each gene as {method.model_description}.",
        include_if(
            any("subject_correlation" in fit.fit for fit in fits),
            "The random intercept allowed for the correlation between samples of the same subject or library.",
        ),
        include_if(
            hidden_factor_count,
            f"The model also included {include_if(len(fits) > 1, 'up to ')}"
            f"{format_count(hidden_factor_count, 'hidden factor')} estimated from the counts.",
        ),
        include_if(
            any(fit.fit.get("log2_recentring") for fit in fits),
            "The size factors were then corrected so that the log fold changes of unchanged genes center on zero.",
        ),
        f"The {'contrasts' if is_plural else 'contrast'} ({format_list(descriptions, 6, max_length=200)}) "
        f"{'were' if is_plural else 'was'} assessed by {' or '.join(test_names)} tests"
        + include_if(spec.lfc_threshold, f" against an absolute log2 fold change of {spec.lfc_threshold:g}")
        + include_if(spec.lfc_threshold and spec.method == "deseq2", ", as in DESeq2 1.44")
        + ".",
        f"P-values were adjusted{include_if(is_plural, ' within each contrast')} by "
        f"{FDR_METHOD_DESCRIPTIONS[spec.fdr_method]}{method.adjustment_clause}.",
        f"Genes with an adjusted p-value of at most {spec.alpha:g} were called differentially expressed.",
        include_if(
            any(contrast.has_fold_change for contrast in summary.contrasts),
            f"Fold changes were shrunk under an adaptive prior ({Paper.ADAPTIVE_SHRINKAGE}).",
        ),
    ]
