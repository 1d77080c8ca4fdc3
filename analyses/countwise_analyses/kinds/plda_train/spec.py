"""The spec of a `plda_train` job."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from countwise_analyses.shared.poisson import Beta, Power
from countwise_analyses.specs import CollapsibleSpec, Seed
from countwise_engine.normalization.size_factors import SizeFactorMethod
from countwise_engine.poisson.rules import Likelihood

# Setting any of these fields selects PLDA, and the others then take these values.
PLDA_DEFAULTS = {"likelihood": "poisson", "rho": "cv", "power": "auto", "beta": 1.0, "size_factors": "total"}


class PldaTrainSpec(CollapsibleSpec):
    """Train a classifier, with its settings chosen and its error estimated by cross-validation.

    By default, samples get a blend of dense and sparse discriminant rules, and cells get a model of cell types.
    `likelihood`, `rho`, `power`, `beta` or `size_factors` selects Poisson linear discriminant analysis (PLDA) instead.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"kind": "plda_train", "matrix": "MATRIX_ID", "sheet": "SHEET_ID", "class_variable": "tissue"}]
        }
    )

    kind: Literal["plda_train"]
    class_variable: str
    """The variable that holds each sample's class."""
    group_by: str | None = None
    """Keep the samples that share a value of this variable, such as a patient's, in one cross-validation fold."""
    independent_samples: bool = False
    """Without `group_by`, don't search for a variable that groups correlated samples, or that holds cells' donors."""
    max_genes: Annotated[int, Field(ge=2, le=10**7)] | None = None
    """Train a panel of at most this many genes, including the reference genes that measure sequencing depth."""
    priors: Literal["uniform", "training"] | dict[str, Annotated[float, Field(ge=1e-12, le=1e12)]] = "uniform"
    """The frequency of each class among new samples: equal, as in training, or in proportion to these weights."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """The number of stratified folds."""
    seed: Seed = 0
    """Seeds the assignment of samples to folds."""
    likelihood: Likelihood | None = None
    """Selects PLDA, with this rule; `poisson` if omitted. For the others, the `auto` power is 1."""
    rho: Literal["cv"] | Annotated[float, Field(ge=0, le=1e9)] | None = None
    """Selects PLDA, with class effects shrunk by this many standard errors; `cv` if omitted. 0 uses every gene."""
    power: Power | None = None
    """Selects PLDA, with counts raised to this power to reduce overdispersion; `auto` if omitted."""
    beta: Beta | None = None
    """Selects PLDA, with a Gamma(β, β) prior on each fold change; 1 if omitted. 0 is maximum likelihood."""
    size_factors: SizeFactorMethod | None = None
    """Selects PLDA, with this estimate of each sample's sequencing depth; `total` if omitted."""
