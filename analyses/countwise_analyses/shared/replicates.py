"""Find samples that are not independent replicates, although the job treats them as such."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from countwise_analyses.shared.samples import SampleSelection
from countwise_engine.arrays import Counts, Floats, Indices
from countwise_engine.design.levels import is_numbering
from countwise_engine.design.subjects import count_group_df, is_nested
from countwise_engine.stats.labels import encode_combinations
from countwise_engine.stats.replicates import (
    GeneSubsample,
    Residuals,
    find_poisson_pairs,
    is_poisson_within,
    select_technical_pairs,
)
from countwise_formats.stored.sheet import is_missing

# The evidence that a variable's groups are correlated. A variable rarely subdivides a tested factor by chance, but any
# variable can be crossed with one, so a crossing needs a higher correlation.
_MIN_NESTED_CORRELATION, _MIN_CROSSED_CORRELATION = 0.05, 0.3
_MIN_Z_SCORE = 2.0
# With fewer degrees of freedom between them, the combinations of two variables are treatments rather than subjects.
_MIN_SUBJECT_DF = 6
_MIN_OUTER_GAIN = 1.1  # a coarser grouping replaces a finer one if it inflates the variance this much more
_MAX_ADJUSTED_VARIABLES = 3


@dataclass(frozen=True, kw_only=True)
class ReplicateGroups:
    """Groups of correlated samples, such as the visits of a subject or the lanes of a library."""

    variables: tuple[str, ...]  # one column of the sheet, or a tested variable and a column whose ids it reuses
    codes: Indices  # (samples,), numbered from 0; a sample with a missing value has a group of its own
    correlation: float  # within a group, averaged over genes

    @property
    def variance_inflation(self) -> float:
        """The fraction by which the variance of a mean exceeds that of independent samples."""
        return self.correlation * (float(np.bincount(self.codes)[self.codes].mean()) - 1)


@dataclass(frozen=True, kw_only=True)
class Replicates:
    """The result of a search for undeclared replicates."""

    groups: ReplicateGroups | None = None  # the outermost correlated grouping that the sheet shows
    technical_pairs: tuple[tuple[int, int], ...] = ()  # indices of samples that differ by Poisson noise alone
    technical_variable: str | None = None  # the column of the sheet whose groups are those pairs' libraries
    lacks_biological_variation: bool = False  # the groups differ in most genes, but their members only by Poisson noise


def find_undeclared_replicates(
    selection: SampleSelection,
    counts: Counts,
    columns: Indices,
    *,
    tested: Mapping[str, Indices],
    design_matrix: Floats,
    design_variables: Sequence[str],
) -> Replicates:
    """Search the sheet and the counts for samples of `selection` that replicate each other within a tested group.

    The samples are the `columns` of `counts` (genes, any number of samples). `tested` has the codes (samples,) of each
    compared variable. `design_matrix` (samples, coefficients) has the fixed effects of `design_variables`.
    """
    subsample = GeneSubsample.from_counts(counts, columns)
    if subsample is None:
        return Replicates()
    search = _Search(selection, subsample, tested, design_matrix, design_variables)
    best = None
    for groups in sorted(search.iterate_correlated_groups(), key=lambda groups: -groups.codes.max()):
        if best is None or groups.variance_inflation > _MIN_OUTER_GAIN * best.variance_inflation:
            best = groups
    pairs = search.technical_pairs
    library_names = (name for name, codes in search.factors.items() if search.is_technical(codes))
    return Replicates(
        groups=best,
        technical_pairs=tuple((first, second) for first, second in pairs.tolist()),
        technical_variable=next(library_names, None),
        lacks_biological_variation=not len(pairs) and search.has_only_poisson_replicates(),
    )


@dataclass(frozen=True)
class _Search:
    selection: SampleSelection
    subsample: GeneSubsample
    tested: Mapping[str, Indices]
    design_matrix: Floats
    design_variables: Sequence[str]

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.subsample, self.design_matrix)

    @cached_property
    def poisson_pairs(self) -> Indices:
        return find_poisson_pairs(self.subsample, self._cross(*self.tested.values()))

    @cached_property
    def technical_pairs(self) -> Indices:
        return select_technical_pairs(self.subsample, self.poisson_pairs, self.residuals.variances)

    @cached_property
    def factors(self) -> dict[str, Indices]:
        """The codes of each column of the sheet that has several values, of which at least one is repeated."""
        factors = {}
        for name, (levels, codes) in self.selection.encoded_annotations.items():
            if 1 < len(levels) < len(codes):
                is_missing_value = np.array([is_missing(level) for level in levels])[codes]
                factors[name] = self._cross(np.where(is_missing_value, len(levels) + np.arange(len(codes)), codes))
        return factors

    def has_only_poisson_replicates(self) -> bool:
        pairs = select_technical_pairs(self.subsample, self.poisson_pairs, self.subsample.logs.var(axis=0))
        return len(np.unique(pairs)) == len(self.design_matrix)

    def is_technical(self, codes: Indices) -> bool:
        """Return whether `codes` has both samples of each technical pair in one group, and little else."""
        pairs = self.technical_pairs
        if not len(pairs) or (codes[pairs[:, 0]] != codes[pairs[:, 1]]).any():
            return False
        return is_poisson_within(self.subsample, codes)

    def iterate_correlated_groups(self) -> Iterator[ReplicateGroups]:
        """Yield the columns that subdivide a tested variable, then the crossings of others with one, if correlated."""
        unused_names = [name for name in self.factors if name not in self.design_variables]
        nested_names = [
            name for name in unused_names if any(is_nested(self.factors[name], outer) for outer in self.tested.values())
        ]
        for name in nested_names:
            yield from self._evaluate_nested(name)
        for name in unused_names:
            if name not in nested_names:
                yield from self._evaluate_crossed(name)

    def _evaluate_nested(self, name: str) -> Iterator[ReplicateGroups]:
        codes = self.factors[name]
        # A variable such as the cell type, which differs within every group, would mask the groups' correlation.
        masking_factors = (
            other
            for other_name, other in self.factors.items()
            if other_name not in self.design_variables
            and 3 * (other.max() + 1) <= len(other)
            and self._cross(codes, other).max() + 1 == len(codes)
        )
        estimate = self._adjust_residuals(*islice(masking_factors, _MAX_ADJUSTED_VARIABLES)).estimate_correlation(codes)
        is_correlated = estimate.correlation >= _MIN_NESTED_CORRELATION and estimate.z_score >= _MIN_Z_SCORE
        if self.is_technical(codes) or (is_correlated and not self._is_treatment_combination(codes)):
            yield ReplicateGroups(variables=(name,), codes=codes, correlation=estimate.correlation)

    def _evaluate_crossed(self, name: str) -> Iterator[ReplicateGroups]:
        """Evaluate a column whose ids each tested group may reuse, such as mice 1 to 3 of each genotype."""
        codes = self.factors[name]
        for tested_name, tested_codes in self.tested.items():
            crossing = self._cross(tested_codes, codes)
            if crossing.max() + 1 == len(codes):
                continue
            correlation = self.residuals.estimate_correlation(crossing).correlation
            if correlation >= _MIN_CROSSED_CORRELATION and (
                self.is_technical(crossing) or self._is_reused_id(name, crossing)
            ):
                yield ReplicateGroups(variables=(tested_name, name), codes=crossing, correlation=correlation)

    def _is_reused_id(self, name: str, crossing: Indices) -> bool:
        """Return whether `name` numbers the groups `crossing`, and they are correlated beyond its own effect."""
        if not self._is_numbering(name):
            return False
        estimate = self._adjust_residuals(self.factors[name]).estimate_correlation(crossing)
        return estimate.correlation >= _MIN_CROSSED_CORRELATION and estimate.z_score >= _MIN_Z_SCORE

    def _is_treatment_combination(self, codes: Indices) -> bool:
        """Return whether the groups `codes` are the few combinations of a tested variable and another factor."""
        return count_group_df(self.design_matrix, codes)[0] < _MIN_SUBJECT_DF and any(
            other.max() < codes.max()
            and is_nested(codes, other)
            and any(is_nested(self._cross(outer, other), codes) for outer in self.tested.values())
            and (name in self.design_variables or not self._is_numbering(name))
            for name, other in self.factors.items()
        )

    def _is_numbering(self, name: str) -> bool:
        return is_numbering(self.selection.encoded_annotations[name][0])

    def _adjust_residuals(self, *factors: Indices) -> Residuals:
        """Return the residuals on the design with the further `factors`, each given by its codes (samples,)."""
        indicators = [codes[:, None] == np.arange(codes.max() + 1) for codes in factors]
        return Residuals(self.subsample, np.hstack([self.design_matrix, *indicators])) if factors else self.residuals

    def _cross(self, *codes: Indices) -> Indices:
        return encode_combinations(codes, len(self.design_matrix))[0]
