"""The contrast-independent steps, which the `calibrated` and `t` methods have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from countwise_engine.arrays import Floats
from countwise_engine.de.calibrated.dispersion import DispersionEstimates, estimate_dispersions
from countwise_engine.de.calibrated.gene_fitter import GeneFitter, select_expressed_genes
from countwise_engine.de.calibrated.random_intercept import select_subjects
from countwise_engine.de.calibrated.trends import MeanCountBins
from countwise_engine.de.experiment import ContrastResult, Experiment, ExpressedGenes, MethodResult
from countwise_engine.design.nested_models import LinearModel, build_group_model, build_linear_model


@dataclass(frozen=True, kw_only=True)
class PreparedExperiment:
    """The expressed genes of an experiment, with their bins and dispersions, all in the order of `genes.rows`."""

    genes: GeneFitter  # its working dispersions are `dispersions.shrunk`
    expressed: ExpressedGenes
    bins: MeanCountBins
    model: LinearModel  # of all the design's fixed terms
    dispersions: DispersionEstimates

    @cached_property
    def group_residual_sums(self) -> Floats:
        """The `GeneFitter.sum_residuals` of one mean per distinct row of the design, which its contrasts share."""
        return self.genes.sum_residuals(build_group_model(self.model.distinct_rows.sample_rows))

    def build_result(
        self,
        contrasts: Sequence[ContrastResult],
        *,
        final_dispersions: Floats,
        metrics: dict[str, float | int | str],
        notes: tuple[str, ...],
    ) -> MethodResult:
        """Combine `contrasts` with the base means and dispersions, which are summed over the strata.

        `final_dispersions` has shape (strata, expressed genes).
        """
        return MethodResult(
            experiment=self.genes.experiment,
            base_mean=self.genes.experiment.moments.means,
            dispersion_gene=self.expressed.expand(self.dispersions.gene_wise.sum(axis=0)),
            dispersion_trend=self.expressed.expand(self.dispersions.trend.sum(axis=0)),
            dispersion=self.expressed.expand(final_dispersions.sum(axis=0)),
            contrasts=tuple(contrasts),
            metrics=metrics,
            notes=notes,
        )


def prepare_experiment(experiment: Experiment) -> PreparedExperiment:
    """Select the expressed genes of `experiment`, bin them by mean count and estimate their dispersions."""
    model, subjects = build_linear_model(experiment.design), select_subjects(experiment.design)
    genes = select_expressed_genes(experiment, subjects)
    dispersions = estimate_dispersions(genes, model)
    return PreparedExperiment(
        genes=replace(genes, dispersions=dispersions.shrunk),
        expressed=ExpressedGenes(rows=genes.rows, n_genes=len(experiment.counts)),
        bins=MeanCountBins(genes.mean_counts),
        model=model,
        dispersions=dispersions,
    )
