"""A random intercept per subject, fitted by penalized quasi-likelihood (Breslow & Clayton 1993).

Each subject is a block with its own intercept b, and has one pseudo-observation that states b = 0 with the precision
1 / Var b. The kernels of the fixed-effects model then solve Henderson's mixed model equations, in time linear in the
number of subjects. The residuals separate into two error strata, within and between subjects, each with its own
variance and degrees of freedom.
"""

import numpy as np

from countwise_engine.arrays import Indices
from countwise_engine.de.calibrated.quasi_likelihood import LinearizedFit
from countwise_engine.design.matrix import Design
from countwise_engine.design.nested_models import LinearModel
from countwise_engine.design.subjects import count_group_df
from countwise_engine.runtime.jit import subroutine
from countwise_engine.runtime.simd.tile import Tile, fill_tile

# The response and the offset of a pseudo-observation. Near this η, log(1 + exp η) = η, so its error is exactly -b.
PSEUDO_OBSERVATION = 30.0
_MIN_RELIABILITY = 1e-9


def select_subjects(design: Design) -> Indices | None:
    """Return the levels (samples,) of the random intercept of `design`, or None if it has none to fit.

    If the fixed terms leave no residual df within subjects, the two variances can't be separated. All residual df are
    then between subjects, so the fixed-effects model already counts subjects.
    """
    subjects = design.random_groups
    return subjects if subjects is not None and count_group_df(design.matrix, subjects)[1] > 0 else None


def add_random_intercept(model: LinearModel, subjects: Indices | None) -> LinearModel:
    """Extend `model` to the pseudo-observations of `subjects` (samples,), if any. Its blocks become dense columns."""
    if subjects is None:
        return model
    n_subjects = int(subjects.max()) + 1
    columns = np.vstack([model.blocks == np.arange(model.blocks.max() + 1)[:, None], model.columns])
    return LinearModel(np.append(subjects, np.arange(n_subjects)), np.pad(columns, ((0, 0), (0, n_subjects))))


@subroutine
def split_strata(fit: LinearizedFit, weights: Tile, subjects: Indices, subject_precisions: Tile) -> None:
    """Convert `fit` in place: its samples become the stratum within `subjects`, and its other rows that between them.

    The fit divides the squared residual of a subject's mean, and its df, between the pseudo-observation and the
    samples, in the ratio of the two variances. This moves the samples' part to the subject. In a balanced design, the
    result is the classical split-plot analysis of variance, whatever the working dispersions are.
    `subject_precisions` (subjects,) is scratch space. Without a random intercept, it and `subjects` are empty.
    """
    residuals, leverages, fractions = fit
    fill_tile(subject_precisions, 0.0)
    for sample in range(len(subjects)):
        subject_precisions[subjects[sample]] += weights[sample] * fractions[sample]
    for subject in range(len(subject_precisions)):
        row, precision = len(subjects) + subject, subject_precisions[subject]
        # The fraction of the variance of a subject's mean that is due to its intercept.
        reliability = max(precision / (precision + weights[row]), _MIN_RELIABILITY)
        subject_df = min(max((1.0 - leverages[row]) / reliability, 0.0), 1.0)
        residuals[row], leverages[row], fractions[row] = residuals[row] / reliability, 1.0 - subject_df, reliability
    for sample in range(len(subjects)):
        row, precision = len(subjects) + subjects[sample], subject_precisions[subjects[sample]]
        df_per_precision = (1.0 - fractions[row]) * (1.0 - leverages[row]) / precision
        residuals[sample] += residuals[row] * fractions[row] * weights[row] / precision
        leverages[sample] += weights[sample] * fractions[sample] * df_per_precision
