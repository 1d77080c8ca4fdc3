"""The input and output types that all differential expression methods have in common."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from countwise_engine.arrays import Counts, Floats, Indices
from countwise_engine.design.matrix import Design
from countwise_engine.normalization.expression import Moments, compute_moments
from countwise_engine.normalization.size_factors import Normalization
from countwise_engine.stats.fdr import FdrMethod


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A raw count matrix with its normalization factors and its design."""

    counts: Counts  # (genes, samples), C order; all-zero genes are included
    normalization: Normalization
    design: Design

    @cached_property
    def moments(self) -> Moments:
        """The per-gene moments of the normalized counts."""
        return compute_moments(self.counts, self.normalization)


@dataclass(frozen=True, kw_only=True)
class ExpressedGenes:
    """The row indices of the genes that have a nonzero count, in any order."""

    rows: Indices
    n_genes: int  # in the whole count matrix

    def expand(self, values: Floats | float) -> Floats:
        """Scatter `values`, one per entry of `rows`, into an array of shape (n_genes,) that is NaN elsewhere."""
        padded = np.empty(len(self.rows) + 1)
        padded[:-1], padded[-1] = values, np.nan
        return padded.take(self._positions, mode="clip")  # faster than assigning at `rows`

    @cached_property
    def _positions(self) -> Indices:
        positions = np.full(self.n_genes, len(self.rows))
        positions[self.rows] = np.arange(len(self.rows))
        return positions


@dataclass(frozen=True, kw_only=True)
class TestingOptions:
    """The null hypothesis and the multiple testing correction, which apply to every contrast."""

    alpha: float  # the target false discovery rate
    lfc_threshold: float  # log2; if positive, the null hypothesis is |log2 fold change| <= lfc_threshold
    fdr_method: FdrMethod


class GeneStatus(IntEnum):
    """Whether a gene was tested, and if not, why its values are missing."""

    TESTED = 0
    ALL_ZERO = 1  # no values
    OUTLIER = 2  # no p-value
    LOW_COUNT = 3  # no adjusted p-value


@dataclass(frozen=True, kw_only=True)
class ContrastResult:
    """The test of one contrast. Arrays have shape (genes,) and are NaN where a value is missing.

    For a `DroppedTerms` contrast, the fold change, standard error and confidence interval are all NaN.
    """

    log2_fold_change: Floats
    standard_error: Floats
    statistic: Floats
    pvalue: Floats
    padj: Floats
    ci_low: Floats  # at the confidence level 1 - alpha
    ci_high: Floats
    df: Floats | None  # degrees of freedom of the t distribution; None for a normal reference distribution
    status: NDArray[np.int8]  # values of `GeneStatus`
    # The (standard errors, df) for fold change shrinkage, if `standard_error` is too noisy or isn't the test's.
    moderated_uncertainty: tuple[Floats, Floats] | None = None

    @property
    def shrinkage_uncertainty(self) -> tuple[Floats, Floats | None]:
        """The standard errors and degrees of freedom to pass to `shrink_fold_changes`."""
        return self.moderated_uncertainty or (self.standard_error, self.df)


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """The fit of one method. Arrays have shape (genes,); the dispersions are NaN for all-zero genes."""

    experiment: Experiment  # with the normalization that the fit used, which may differ from the input's
    base_mean: Floats  # the mean normalized count
    dispersion_gene: Floats  # the gene-wise estimate of φ in Var = μ + φμ²
    dispersion_trend: Floats
    dispersion: Floats  # after shrinkage
    contrasts: tuple[ContrastResult, ...]
    metrics: dict[str, float | int | str]  # the keys are public: they are the fields of `fit` in the job's summary
    notes: tuple[str, ...]
    # The sample whose count makes a gene an `OUTLIER`, and -1 for other genes. None if the method flags no outliers.
    outlier_samples: Indices | None = None
    hidden_factors: Floats | None = None  # (factors, samples), the estimated covariates that were added to the design
