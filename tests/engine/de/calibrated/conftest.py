import numpy as np
import pytest

from countwise_engine.de.calibrated.gene_fitter import GeneFitter
from countwise_engine.de.experiment import Experiment
from countwise_engine.normalization.size_factors import Normalization


@pytest.fixture(scope="session")
def make_gene_fitter():
    """A factory that takes counts (samples, genes), and one dispersion per error stratum."""

    def build_gene_fitter(counts, dispersions, *, subjects=None, sample_variances=1.0):
        n_samples, n_genes = counts.shape
        normalization = Normalization(size_factors=np.ones(n_samples), gene_factors=None)
        return GeneFitter(
            experiment=Experiment(
                counts=np.array(counts.T, np.int32, order="C"), normalization=normalization, design=None
            ),
            rows=np.arange(n_genes),
            mean_counts=counts.mean(axis=0),
            dispersions=np.outer(dispersions, np.ones(n_genes)),
            subjects=subjects,
            sample_variances=sample_variances * np.ones(n_samples),
        )

    return build_gene_fitter
