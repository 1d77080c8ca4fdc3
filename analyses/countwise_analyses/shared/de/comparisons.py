"""Expand the levels that a contrast's spec chooses into comparisons, each with a name and a description."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from countwise_analyses.shared.de.spec import ContrastSpec, Levels, list_values, normalize_variable_name
from countwise_analyses.shared.spellings import make_level_key
from countwise_engine.design.contrasts import Comparison, find_factor, find_variable
from countwise_engine.design.levels import sort_levels
from countwise_engine.design.matrix import DesignModel
from countwise_engine.design.variables import Factor, Variable
from countwise_engine.errors import InvalidInputError, format_names
from countwise_formats.stored.sheet import format_value


@dataclass(frozen=True)
class NamedComparison:
    """A comparison, with its part of a contrast's generated name and description."""

    comparison: Comparison
    name: str
    description: str


def iterate_comparisons(spec: ContrastSpec, model: DesignModel) -> Iterator[NamedComparison]:
    """Yield the comparisons of the `factor` or `variable` of `spec`."""
    name = normalize_variable_name(spec.factor or spec.variable or "")
    variable = find_variable(model, name)
    denominator = resolve_levels(variable, spec.denominator)
    if spec.variable is not None:
        yield NamedComparison(Comparison(name), name, f"the slope of {name}")
    elif spec.weights:
        yield _weight_levels(variable, spec.weights)
    elif spec.numerator is not None:
        yield compare_levels(name, resolve_levels(variable, spec.numerator), denominator)
    else:
        levels = sort_levels(find_factor(model, name).levels)
        if spec.one_vs_rest:
            for level in levels:
                comparison = compare_levels(name, [level], [other for other in levels if other != level])
                is_pair = len(levels) == 2
                description = comparison.description if is_pair else f"{name} {level} vs the mean of the other levels"
                yield replace(comparison, name=f"{level}_vs_rest", description=description)
        elif denominator:
            if not (numerators := [level for level in levels if level not in denominator]):
                detail = f"`denominator` has every level of {name!r}, which leaves none to compare. Remove some."
                raise InvalidInputError("invalid_contrast", detail, fields=["contrasts.denominator"])
            yield from (compare_levels(name, [level], denominator) for level in numerators)
        else:
            yield from (compare_levels(name, [later], [earlier]) for earlier, later in combinations(levels, 2))


def compare_levels(name: str, numerator: Sequence[str], denominator: Sequence[str]) -> NamedComparison:
    """Compare the mean of the `numerator` levels of the variable `name` with that of the `denominator` levels."""
    if common_levels := [level for level in numerator if level in denominator]:
        detail = f"{format_names(common_levels)} is both numerator and denominator. Name different levels."
        raise InvalidInputError("invalid_contrast", detail)
    if len(numerator) == len(denominator) == 1:
        comparison = Comparison(name, (numerator[0], denominator[0]))
    else:
        weights = dict.fromkeys(numerator, 1 / len(numerator)) | dict.fromkeys(denominator, -1 / len(denominator))
        comparison = Comparison(name, weights=weights)
    sides = (numerator, denominator)
    descriptions = (levels[0] if len(levels) == 1 else f"mean({', '.join(levels)})" for levels in sides)
    return NamedComparison(comparison, "_vs_".join(map("_".join, sides)), f"{name} {' vs '.join(descriptions)}")


def resolve_levels(variable: Variable, values: Levels | None) -> list[str]:
    """Return the distinct `values` as text, in the sheet's spelling where they are levels of `variable`."""
    levels = variable.levels if isinstance(variable, Factor) else ()
    texts = [format_value(value) for value in list_values(values)]
    level_by_key = {} if set(texts) <= set(levels) else {make_level_key(level): level for level in levels}
    return list(
        dict.fromkeys(text if text in levels else level_by_key.get(make_level_key(text), text) for text in texts)
    )


def _weight_levels(variable: Variable, weights: Mapping[str, float]) -> NamedComparison:
    nonzero_weights = {level: weight for level, weight in weights.items() if weight}
    levels = resolve_levels(variable, list(nonzero_weights))
    if len(levels) < len(nonzero_weights):
        detail = f"`weights` has two spellings of one level of {variable.name!r}. Name each level once."
        raise InvalidInputError("invalid_contrast", detail, fields=["contrasts.weights"])
    # Remove the rounding error of the sum, which would otherwise add a fraction of the gene's mean to the contrast.
    offset = sum(nonzero_weights.values()) / len(levels)
    pairs = list(zip(levels, nonzero_weights.values(), strict=True))
    comparison = Comparison(variable.name, weights={level: weight - offset for level, weight in pairs})
    terms = " ".join(f"{'+' if weight > 0 else '-'} {abs(weight):g} × {level}" for level, weight in pairs)
    return NamedComparison(comparison, f"{variable.name}_weighted", f"{variable.name} {terms.removeprefix('+ ')}")
