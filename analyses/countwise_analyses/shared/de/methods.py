"""The methods of differential expression: one record each, with its fit, its cost and its text for reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from countwise_analyses.reporting.citations import Paper
from countwise_analyses.shared.de.spec import MethodName
from countwise_engine.de.calibrated.gene_fitter import MAX_SUBSAMPLE_SIZE
from countwise_engine.de.calibrated.pipeline import fit_calibrated
from countwise_engine.de.deseq2.pipeline import fit_deseq2
from countwise_engine.de.experiment import Experiment, MethodResult, TestingOptions
from countwise_engine.de.t_test import fit_t_test
from countwise_engine.design.contrasts import Contrast, DroppedTerms
from countwise_engine.design.matrix import Design

_RANDOM_INTERCEPT_COST = 1.7  # relative to the same fixed terms alone


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of a fit. A method ignores those that it doesn't support."""

    testing: TestingOptions
    hidden_factors: int | Literal["auto"]
    recenter: bool  # shift the size factors if the peak of unchanged genes is clearly off zero


@dataclass(frozen=True, kw_only=True)
class DeMethod:
    """Everything that differs between the values of a spec's `method`."""

    fit: Callable[[Experiment, Sequence[Contrast], FitOptions], MethodResult]
    estimate_seconds: Callable[[int, Design, Sequence[Contrast]], float]  # from the number of genes; on two cores
    shrinks_dispersions: bool
    model_description: str  # completes "The design was fitted to each gene as ..."
    linear_contrast_test: str  # the name of the test of one fold change
    dropped_terms_test: str  # the name of the joint test of several terms
    adjustment_clause: str = ""  # appended to the sentence on p-value adjustment
    warning: str | None = None  # shown in every report


def _fit_calibrated(experiment: Experiment, contrasts: Sequence[Contrast], options: FitOptions) -> MethodResult:
    return fit_calibrated(
        experiment, contrasts, options.testing, hidden_factors=options.hidden_factors, recenter=options.recenter
    )


@dataclass(frozen=True, kw_only=True)
class _CostModel:
    """The CPU time of a method, fitted to runs on real counts. A fit is one pass of an iterative model over genes."""

    seconds_per_count: float  # of one fit
    seconds_per_coefficient_pair: float  # per count, of one fit
    subsample_fit_count: float  # on up to `MAX_SUBSAMPLE_SIZE` genes
    fits_per_linear_contrast: float
    fits_per_dropped_terms: float
    seconds_per_test: float  # per gene and contrast

    def estimate_seconds(self, n_genes: int, design: Design, contrasts: Sequence[Contrast]) -> float:
        """Return the seconds on two cores to test `contrasts` of `design` in `n_genes` genes."""
        n_samples, n_coefficients = design.matrix.shape
        # One term's coefficients are eliminated at almost no cost: the random intercept's, or else the block's.
        if design.random_groups is None:
            count_weight, dense_count = 1.0, n_coefficients - len(design.block_columns)
        else:
            count_weight, dense_count = _RANDOM_INTERCEPT_COST, n_coefficients
        seconds_per_count = self.seconds_per_count + self.seconds_per_coefficient_pair * dense_count**2
        fit_count = 1 + sum(
            self.fits_per_dropped_terms if isinstance(contrast, DroppedTerms) else self.fits_per_linear_contrast
            for contrast in contrasts
        )
        gene_fit_count = fit_count * n_genes + self.subsample_fit_count * min(n_genes, MAX_SUBSAMPLE_SIZE)
        fit_seconds = gene_fit_count * n_samples * count_weight * seconds_per_count
        return (fit_seconds + self.seconds_per_test * n_genes * len(contrasts)) / 2


DE_METHODS: dict[MethodName, DeMethod] = {
    "calibrated": DeMethod(
        fit=_fit_calibrated,
        estimate_seconds=_CostModel(
            seconds_per_count=7e-8,
            seconds_per_coefficient_pair=1.3e-8,
            subsample_fit_count=3.5,
            fits_per_linear_contrast=1,
            fits_per_dropped_terms=1,
            seconds_per_test=1.3e-6,
        ).estimate_seconds,
        shrinks_dispersions=True,
        model_description="a quasi-likelihood model of variance-stabilized counts, with weights for each sample's "
        f"noise and with variances moderated by empirical Bayes ({Paper.MODERATED_T}) and scaled to the experiment's "
        "empirical null distribution",
        linear_contrast_test="t",
        dropped_terms_test="F",
        adjustment_clause=f", with genes weighted by their expected power ({Paper.WEIGHTED_FDR}) and with 0.5 "
        "subtracted from each p-value's rank, which makes the first few discoveries more conservative",
    ),
    "deseq2": DeMethod(
        fit=lambda experiment, contrasts, options: fit_deseq2(experiment, contrasts, options.testing),
        estimate_seconds=_CostModel(
            seconds_per_count=6e-7,
            seconds_per_coefficient_pair=1.9e-8,
            subsample_fit_count=0,
            fits_per_linear_contrast=0,
            fits_per_dropped_terms=0.3,
            seconds_per_test=7e-7,
        ).estimate_seconds,
        shrinks_dispersions=True,
        model_description="a negative binomial model with shrunken dispersions, by the method of DESeq2 "
        f"({Paper.DESEQ2})",
        linear_contrast_test="Wald",
        dropped_terms_test="likelihood ratio",
        adjustment_clause=", after filtering out genes with outlying counts or low means",
    ),
    "t": DeMethod(
        fit=lambda experiment, contrasts, options: fit_t_test(experiment, contrasts, options.testing),
        estimate_seconds=_CostModel(
            seconds_per_count=1.3e-7,
            seconds_per_coefficient_pair=1.8e-8,
            subsample_fit_count=2,
            fits_per_linear_contrast=0.1,
            fits_per_dropped_terms=0.1,
            seconds_per_test=1.5e-6,
        ).estimate_seconds,
        shrinks_dispersions=False,
        model_description="a linear model of log2(normalized count + 1), without moderation",
        linear_contrast_test="t",
        dropped_terms_test="F",
        warning="The plain t-test is a baseline. With few replicates, it has much less power than the default method.",
    ),
}
