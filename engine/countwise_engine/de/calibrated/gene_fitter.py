"""The expressed genes of an experiment, and the fitting of models to them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.de.calibrated.gene_kernel import FitInputs, FitOutputs, fit_genes
from countwise_engine.de.calibrated.random_intercept import add_random_intercept
from countwise_engine.de.experiment import Experiment
from countwise_engine.de.gene_chunks import choose_chunk_size
from countwise_engine.design.nested_models import Hypothesis, LinearModel
from countwise_engine.runtime.parallel import map_chunks

MAX_SUBSAMPLE_SIZE = 2000
_VALUES_PER_CHUNK = 16_384
_INITIAL_DISPERSION = 0.1


@dataclass(frozen=True, kw_only=True)
class GeneFitter:
    """Genes of an experiment in ascending order of mean count, with the working parameters of their fits."""

    experiment: Experiment
    rows: Indices  # (genes,), in the count matrix
    mean_counts: Floats  # (genes,), of the raw counts
    dispersions: Floats  # (strata, genes); with a random intercept, within and between subjects
    subjects: Indices | None  # (samples,), the levels of the random intercept
    sample_variances: Floats  # (samples,), relative
    # Factors (samples, rank) and (rank, genes), whose product is added to the log normalization factors.
    low_rank_offsets: tuple[Floats, Floats] | None = None

    def subsample(self) -> GeneFitter:
        """Return up to 2,000 genes, evenly spaced by rank, for estimating parameters that are common to all genes.

        Genes with a mean count below 1 carry little information and are excluded, up to half of all genes. The
        subsample has no `low_rank_offsets`.
        """
        first = min(int(np.searchsorted(self.mean_counts, 1.0)), len(self.rows) // 2)
        size = min(len(self.rows) - first, MAX_SUBSAMPLE_SIZE)
        indices = np.linspace(first, len(self.rows) - 1, size).round().astype(np.int64)
        return replace(
            self,
            rows=self.rows[indices],
            mean_counts=self.mean_counts[indices],
            dispersions=self.dispersions.take(indices, axis=1),
            low_rank_offsets=None,
        )

    def marginalize(self) -> GeneFitter:
        """Return the same genes without a random intercept, whose variance becomes part of the dispersion."""
        return replace(self, dispersions=self.dispersions.sum(axis=0, keepdims=True), subjects=None)

    def add_offsets(self, basis: Floats, coordinates: Floats) -> GeneFitter:
        """Return the same genes with `basis` (samples, rank) @ `coordinates` (rank, genes) added to their offsets."""
        offset_basis, offset_coordinates = self._get_offsets()
        return replace(
            self, low_rank_offsets=(np.hstack([offset_basis, basis]), np.vstack([offset_coordinates, coordinates]))
        )

    def sum_residuals(self, model: LinearModel, samples: Indices | None = None) -> Floats:
        """Fit `model`, and return `FitOutputs.residual_sums`."""
        return self.fit(Hypothesis(null=model, full=model), samples=samples).residual_sums

    def fit(
        self,
        hypothesis: Hypothesis,
        *,
        samples: Indices | None = None,
        ridge: float | None = None,
        gap_basis: Floats | None = None,
        by_sample: bool = False,
    ) -> FitOutputs:
        """Fit the models of `hypothesis`, with the random intercept added, to each gene in parallel.

        `ridge`, the penalty of the last coefficient, requests the outputs that compare the models, and `gap_basis`
        (samples, rank) those of the Jensen gaps. The latter and `samples`, which restricts the fit to the samples
        that the models have, require that there is no random intercept.
        """
        inputs = self._build_inputs(np.arange(len(self.sample_variances)) if samples is None else samples)
        (n_strata, n_genes), n_samples = self.dispersions.shape, len(inputs.columns)
        null, full = (add_random_intercept(model, self.subjects) for model in (hypothesis.null, hypothesis.full))
        blocks = null.blocks if self.subjects is None else np.zeros(n_samples, np.int64)
        gap_rows = np.empty((0, 0)) if gap_basis is None else np.ascontiguousarray(gap_basis.T)
        outputs = FitOutputs(
            residual_sums=np.empty((n_strata, 4, n_genes)),
            comparison=np.empty((0 if ridge is None else 5, n_genes)),
            averages=np.empty((0 if ridge is None else n_strata, 6, n_genes)),
            gaps=np.empty((0 if gap_basis is None else 3, n_genes)),
            gap_coordinates=np.empty((len(gap_rows), n_genes)),
            by_sample=np.empty((n_samples if by_sample else 0, 5, n_genes)),
        )
        subjects = np.empty(0, np.int64) if self.subjects is None else self.subjects
        models = null.distinct_rows, full.distinct_rows, blocks, np.bincount(blocks), subjects
        fit_chunk = partial(fit_genes, inputs, *models, ridge or 0.0, gap_rows, outputs)
        map_chunks(fit_chunk, n_genes, choose_chunk_size(n_samples, min(n_genes * n_samples // 2, _VALUES_PER_CHUNK)))
        return outputs

    def _build_inputs(self, columns: Indices) -> FitInputs:
        normalization, variances = self.experiment.normalization, self.sample_variances[columns]
        if self.subjects is not None:  # A subject's relative variance is the mean of its samples'.
            variances = np.append(variances, np.bincount(self.subjects, variances) / np.bincount(self.subjects))
        offset_basis, offset_coordinates = self._get_offsets()
        return FitInputs(
            counts=self.experiment.counts,
            gene_factors=normalization.get_gene_factors(),
            rows=self.rows,
            columns=columns,
            log_size_factors=np.log(normalization.size_factors[columns]),
            offset_basis=np.ascontiguousarray(offset_basis[columns]),
            offset_coordinates=np.ascontiguousarray(offset_coordinates),
            dispersions=self.dispersions,
            unit_weights=1 / variances,
        )

    def _get_offsets(self) -> tuple[Floats, Floats]:
        return self.low_rank_offsets or (np.empty((len(self.sample_variances), 0)), np.empty((0, len(self.rows))))


def select_expressed_genes(experiment: Experiment, subjects: Indices | None) -> GeneFitter:
    """Return the genes of `experiment` that have a nonzero count, with initial working parameters.

    `subjects` (samples,) holds the levels of the random intercept, if there is one.
    """
    n_samples, totals, base_means = experiment.counts.shape[1], experiment.moments.totals, experiment.moments.means
    rows = np.flatnonzero(totals)
    # Break ties by the normalized mean, so that the subsample doesn't depend on the order of the rows.
    rows = rows[np.argsort(totals[rows] + base_means[rows] / (1 + base_means[rows]))]
    return GeneFitter(
        experiment=experiment,
        rows=rows,
        mean_counts=totals[rows] / n_samples,
        dispersions=np.full((1 if subjects is None else 2, len(rows)), _INITIAL_DISPERSION),
        subjects=subjects,
        sample_variances=np.ones(n_samples),
    )
