"""A classifier that is linear in standardized log expression, and its predictions for new samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from countwise_engine.arrays import Floats, Indices, Singles
from countwise_engine.classification.expression import ExpressionTransform
from countwise_engine.poisson.calibration import compute_class_probabilities
from countwise_engine.poisson.classifier import Predictions
from countwise_engine.poisson.moments import compute_dot_products
from countwise_engine.poisson.novelty import ClassProfiles, find_failed_libraries


@dataclass(frozen=True, kw_only=True)
class LinearRule:
    """Calibrated log odds as a linear function of standardized expression."""

    coefficients: Floats  # (classes, genes)
    intercepts: Floats  # (classes,)
    noise_fraction: float  # of the variance of the log odds at a size factor of 1, the part that is Poisson noise

    def select_genes(self, genes: Indices) -> LinearRule:
        """Return the rule restricted to the indices `genes`."""
        return replace(self, coefficients=self.coefficients.take(genes, axis=1))

    def compute_log_odds(self, values: Singles, size_factors: Floats) -> Floats:
        """Return the log odds (classes, samples), without priors, of each row of `values` (samples, genes).

        Poisson noise grows as 1 / size factor. Below the training depth, the log odds are divided by the resulting
        growth in their variance, as in linear discriminant analysis.
        """
        scores = compute_dot_products(self.coefficients, values) + self.intercepts[:, None]
        return scores / (1 + self.noise_fraction * np.maximum(1 / size_factors - 1, 0))


@dataclass(frozen=True, kw_only=True)
class LinearClassifier:
    """All fitted parameters that prediction needs."""

    transform: ExpressionTransform
    rule: LinearRule
    class_means: Floats  # (classes, genes), at a size factor of 1
    priors: Floats  # (classes,)
    n_training: int  # the number of training samples
    profiles: ClassProfiles

    def select_genes(self, genes: Indices) -> LinearClassifier:
        """Return the classifier restricted to `genes`, which are ascending indices. The others count as average."""
        return replace(
            self,
            transform=self.transform.select_genes(genes),
            rule=self.rule.select_genes(genes),
            class_means=self.class_means.take(genes, axis=1),
            profiles=self.profiles.select_genes(genes),
        )

    def compute_gene_importance(self) -> Floats:
        """Return the approximate contribution (genes,) of each gene to the differences between class scores."""
        return self.rule.coefficients.var(axis=0)

    def compute_class_depths(self) -> Floats:
        """Return values (classes,) proportional to the size factor of each class's mean training sample."""
        return self.class_means @ self.transform.depth_weights

    def predict(self, counts: Singles, ids: Sequence[str]) -> Predictions:
        """Classify each row of raw `counts` (samples, genes) independently. None is rejected, so `ids` is unused."""
        size_factors = self.transform.compute_size_factors(counts)
        log_odds = self.rule.compute_log_odds(self.transform.standardize(counts, size_factors), size_factors)
        probabilities = compute_class_probabilities(log_odds, self.priors, self.n_training)
        typical_total = self.transform.baseline.sum()
        return Predictions(
            classes=probabilities.argmax(axis=0),
            scores=log_odds + np.log(self.priors)[:, None],
            probabilities=probabilities,
            size_factors=size_factors,
            novelty=self.profiles.compute_novelty(counts),
            is_failed=find_failed_libraries(size_factors * typical_total, typical_total),
        )
