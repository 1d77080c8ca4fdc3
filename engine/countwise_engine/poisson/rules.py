"""The three discriminant rules. For a new sample with values x and size factor s, and d = 1 + e, class k scores

    poisson             Σ_j x_j log d_kj - s g_j d_kj                              Witten (2011)
    negative_binomial   Σ_j x_j log d_kj - (x_j + 1/φ_j) log(1 + s g_j d_kj φ_j)   Dong et al. (2016)
    gaussian            Σ_j (z_j - μ_kj / 2) μ_kj / V_j,   z = log(1 + x/s), μ = g + e

Each effect e is soft-thresholded at ρ standard errors. A gene whose effects are all zero does not affect predictions.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.normalization.size_factors import SizeFactorMethod
from countwise_engine.poisson.moments import (
    compute_class_sums,
    compute_dot_products,
    estimate_shrunken_dispersions,
    estimate_shrunken_variances,
)
from countwise_engine.poisson.size_factors import SizeFactorReference, TransformedSamples, fit_size_factors
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.simd.elementary import fast_log

Likelihood = Literal["poisson", "negative_binomial", "gaussian"]

# With β = 0, d can be 0. This lower bound makes one read lower the score by 690, so that scores stay finite.
_MIN_POSITIVE = 1e-300
_TILE_SIZE = 1024  # genes


@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    """The options of `fit_rule`."""

    likelihood: Likelihood
    size_factors: SizeFactorMethod
    beta: float  # d has a Gamma(β, β) prior


@dataclass(frozen=True, kw_only=True)
class DiscriminantRule:
    """The parameters of the class scores, in the notation of the module docstring."""

    likelihood: Likelihood
    baseline: Floats  # (genes,), g
    effects: Floats  # (classes, genes), e
    dispersions: Floats  # (genes,): φ for `negative_binomial`, the variance V for `gaussian`, and 0 for `poisson`

    def select_genes(self, genes: Indices) -> DiscriminantRule:
        """Return the rule restricted to the indices `genes`."""
        effects = self.effects.take(genes, axis=1)
        return replace(self, baseline=self.baseline[genes], effects=effects, dispersions=self.dispersions[genes])

    def compute_fold_changes(self) -> Floats:
        """Return d, each class's expression relative to the baseline, with shape (classes, genes)."""
        return np.exp(self.effects) if self.likelihood == "gaussian" else np.maximum(1 + self.effects, _MIN_POSITIVE)

    def compute_gene_importance(self) -> Floats:
        """Return the approximate contribution (genes,) of each gene to the differences between class scores."""
        if self.likelihood == "gaussian":
            return self.effects.var(axis=0) / self.dispersions
        return self.effects.var(axis=0) * self.baseline / (1 + self.baseline * self.dispersions)

    def compute_scores(self, values: Singles, size_factors: Floats) -> Floats:
        """Return the scores (classes, samples), without priors, of each row of `values` (samples, genes).

        A sample's scores don't depend on the other samples.
        """
        if self.likelihood == "gaussian":
            means = self.baseline + self.effects
            weights = means / self.dispersions
            products = compute_dot_products(weights, _log_normalize(values, size_factors))
            return products - (weights * means).sum(axis=1)[:, None] / 2
        fold_changes = self.compute_fold_changes()
        products, rates = compute_dot_products(np.log(fold_changes), values), self.baseline * fold_changes
        if self.likelihood == "poisson":
            return products - np.outer(rates.sum(axis=1), size_factors)
        return products - _sum_negative_binomial_terms(rates, self.dispersions, values, size_factors)


@dataclass(frozen=True, kw_only=True)
class RuleFit:
    """A fitted rule before soft-thresholding, from which the rule for any ρ is derived."""

    dense_rule: DiscriminantRule
    standard_errors: Floats  # (classes, genes), of the effects
    reference: SizeFactorReference

    def apply_threshold(self, rho: float) -> DiscriminantRule:
        """Return the rule whose effects are soft-thresholded at `rho` standard errors."""
        effects = self.dense_rule.effects
        shrunken_effects = np.sign(effects) * np.maximum(np.abs(effects) - rho * self.standard_errors, 0)
        return replace(self.dense_rule, effects=shrunken_effects)

    def compute_max_rhos(self) -> Floats:
        """Return the ρ (genes,) at which all effects of each gene become zero."""
        return (np.abs(self.dense_rule.effects) / self.standard_errors).max(axis=0)

    def compute_score_path(
        self, rhos: Floats, samples: TransformedSamples, rows: Indices, size_factors: Floats
    ) -> Floats:
        """Return the scores (rhos, classes, rows) of these `rows` of `samples`, for ascending `rhos`.

        `size_factors` has shape (rows,). The scores omit a term that is the same for all classes.
        """
        if self.dense_rule.likelihood == "poisson":
            return self._compute_poisson_path(rhos, samples.values, rows, size_factors)
        path = np.zeros((len(rhos), len(self.standard_errors), len(rows)))
        fit, values = self, samples.values[rows]
        for step, rho in enumerate(rhos):
            active_genes = np.flatnonzero(fit.compute_max_rhos() > rho)
            fit = replace(
                fit,
                dense_rule=fit.dense_rule.select_genes(active_genes),
                standard_errors=fit.standard_errors.take(active_genes, axis=1),
            )
            values = values.take(active_genes, axis=1)
            path[step] = fit.apply_threshold(rho).compute_scores(values, size_factors)
        return path

    def _compute_poisson_path(self, rhos: Floats, values: Singles, rows: Indices, size_factors: Floats) -> Floats:
        # The score is linear in x, so one matrix product per tile of genes covers every ρ.
        rule, score_count = self.dense_rule, len(rhos) * len(self.standard_errors)
        products, rates = np.zeros((score_count, len(rows))), np.zeros(score_count)
        weights = np.empty((score_count, _TILE_SIZE), dtype=np.float32)
        for start in range(0, values.shape[1], _TILE_SIZE):
            tile = values[rows, start : start + _TILE_SIZE]
            filled = _fill_tile_weights(rule.baseline, rule.effects, self.standard_errors, rhos, start, weights, rates)
            products[:filled] += weights[:filled, : tile.shape[1]] @ tile.T
        return (products - np.outer(rates, size_factors)).reshape(len(rhos), -1, len(rows))


def fit_rule(
    samples: TransformedSamples, rows: Indices, labels: Indices, n_classes: int, options: RuleOptions
) -> RuleFit:
    """Fit a rule to these `rows` of `samples`, whose classes are `labels` (rows,). An empty class gets zero effects."""
    sums = compute_class_sums(samples.values, rows, labels, n_classes)
    means = sums.sum(axis=0) / len(rows)
    reference, size_factors = fit_size_factors(options.size_factors, samples, rows, means)
    if options.likelihood == "gaussian":
        return _fit_gaussian_rule(_log_normalize(samples.values[rows], size_factors), labels, n_classes, reference)
    effects, standard_errors = np.empty_like(sums), np.empty_like(sums)
    class_sizes = np.bincount(labels, size_factors, n_classes).astype(np.float64)
    _fill_posterior_effects(sums, means, class_sizes, max(options.beta, _MIN_POSITIVE), effects, standard_errors)
    if options.likelihood == "poisson":
        dispersions = np.zeros(len(means))
    else:
        dispersions = estimate_shrunken_dispersions(samples.values, rows, labels, sums, size_factors)
    rule = DiscriminantRule(likelihood=options.likelihood, baseline=means, effects=effects, dispersions=dispersions)
    return RuleFit(dense_rule=rule, standard_errors=standard_errors, reference=reference)


def _fit_gaussian_rule(log_values: Singles, labels: Indices, n_classes: int, reference: SizeFactorReference) -> RuleFit:
    rows = np.arange(len(log_values))
    sums = compute_class_sums(log_values, rows, labels, n_classes)
    sample_counts = np.bincount(labels, minlength=n_classes)[:, None]
    means = sums.sum(axis=0) / len(rows)
    effects = (sums - sample_counts * means) / np.maximum(sample_counts, 1)
    variances = estimate_shrunken_variances(log_values, rows, labels, means + effects)
    rule = DiscriminantRule(likelihood="gaussian", baseline=means, effects=effects, dispersions=variances)
    standard_errors = np.sqrt(variances / np.maximum(sample_counts, 1))
    return RuleFit(dense_rule=rule, standard_errors=standard_errors, reference=reference)


def _log_normalize(values: Singles, size_factors: Floats) -> Singles:
    return np.log1p(values / size_factors.astype(np.float32)[:, None])


@kernel
def _fill_posterior_effects(
    sums: Floats, means: Floats, class_sizes: Floats, beta: float, effects: Floats, standard_errors: Floats
) -> None:
    """Store the posterior mean of d - 1 and its standard error. `class_sizes` are the sums of the size factors."""
    for k in range(len(sums)):
        class_size = class_sizes[k]
        for gene in range(len(means)):
            expected = class_size * means[gene]
            variance = 1 / (expected + beta)
            effects[k, gene] = max((sums[k, gene] - expected) * variance, -1.0)
            standard_errors[k, gene] = np.sqrt(variance)


@inlined
def _soft_threshold(effect: float, threshold: float) -> float:
    return effect - min(max(effect, -threshold), threshold)


@kernel
def _fill_tile_weights(
    baseline: Floats,
    effects: Floats,
    standard_errors: Floats,
    rhos: Floats,
    start: int,
    weights: Singles,
    rates: Floats,
) -> int:
    """For each ρ and class, fill a row of `weights` with log d of the tile at `start`, and add Σ g e to `rates`.

    Stop at the first ρ whose effects are all zero, and return the number of rows before it.
    """
    means, n_classes = baseline[start : start + _TILE_SIZE], len(effects)
    for step in range(len(rhos)):
        rho, absolute_sum = rhos[step], 0.0
        for k in range(n_classes):
            effect, error, weight = effects[k, start:], standard_errors[k, start:], weights[step * n_classes + k]
            rate = 0.0
            for gene in range(len(means)):
                shrunken_effect = _soft_threshold(effect[gene], rho * error[gene])
                weight[gene] = fast_log(max(1 + shrunken_effect, _MIN_POSITIVE))
                rate += means[gene] * shrunken_effect
                absolute_sum += abs(shrunken_effect)
            rates[step * n_classes + k] += rate
        if absolute_sum == 0:
            return step * n_classes
    return len(weights)


@kernel
def _sum_negative_binomial_terms(rates: Floats, dispersions: Floats, values: Singles, size_factors: Floats) -> Floats:
    """Return Σ_j (x_j + 1/φ_j) log(1 + s rate_kj φ_j), with shape (classes, samples)."""
    terms = np.empty((len(rates), len(values)))
    for sample in range(len(values)):
        for k in range(len(rates)):
            total = 0.0
            for gene in range(len(dispersions)):
                mean, dispersion = size_factors[sample] * rates[k, gene], dispersions[gene]
                total += (values[sample, gene] + 1 / dispersion) * fast_log(1 + mean * dispersion)
            terms[k, sample] = total
    return terms
