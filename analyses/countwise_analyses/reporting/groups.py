"""Group samples or cells by the levels of a variable."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from countwise_analyses.reporting.colors import GRAY, MAX_CATEGORIES, get_category_colors
from countwise_analyses.reporting.legends import LegendEntry
from countwise_engine.arrays import Floats, Indices
from countwise_engine.design.levels import make_natural_sort_key
from countwise_engine.stats.labels import encode_levels
from countwise_formats.stored.tables import decode_dictionary

_MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Groups:
    """A categorical variable, with one color per level."""

    levels: list[str]
    codes: Indices  # (samples,), indices into `levels`
    first_color_index: int = 0  # an offset into the palette, so that two variables in one chart differ in color

    @classmethod
    def from_column(cls, column: pa.ChunkedArray, *, first_color_index: int = 0) -> Self:
        """Encode `column` (samples,). Levels are in natural sort order (day2 before day10), and missing is last."""
        column = _normalize_column(column)
        values = column.unique()
        labels = [label or _MISSING_LEVEL for label in values.cast(pa.string()).to_pylist()]
        levels, value_codes = encode_levels(labels, key=_make_natural_sort_key)
        return cls(levels, value_codes[pc.index_in(column, values).to_numpy()], first_color_index)

    @property
    def colors(self) -> list[str]:
        """The color of each level."""
        colors = get_category_colors(len(self.levels), self.first_color_index)
        return [GRAY if level == _MISSING_LEVEL else color for level, color in zip(self.levels, colors, strict=True)]

    @property
    def member_colors(self) -> NDArray[np.str_]:
        """The color of each sample, of shape (samples,)."""
        return np.array(self.colors)[self.codes]

    def make_legend_entries(self, marker: str = "o") -> list[LegendEntry]:
        """Return one legend entry per level, drawn with `marker`."""
        return [LegendEntry(level, color, marker) for level, color in zip(self.levels, self.colors, strict=True)]

    def compute_jitter(self) -> Floats:
        """Return offsets (samples,) that space the members of each group evenly between -0.3 and 0.3."""
        offsets = np.zeros(len(self.codes))
        for code in range(len(self.levels)):
            member_indices = np.flatnonzero(self.codes == code)
            offsets[member_indices] = np.linspace(-0.3, 0.3, len(member_indices) + 2)[1:-1]
        return offsets

    def get_level(self, index: int) -> str:
        """Return the level of the sample at `index`."""
        return self.levels[self.codes[index]]


def parse_variable(column: pa.ChunkedArray) -> Groups | Floats:
    """Return `column` (samples,) as floats if it is continuous, and otherwise as groups.

    It is continuous if its type is floating-point, or if it is numeric with more than `MAX_CATEGORIES` values.
    """
    column = _normalize_column(column)
    if pa.types.is_floating(column.type) or len(column.unique()) > MAX_CATEGORIES:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = column.cast(pa.float64()).to_numpy()
            return np.where(np.isfinite(values), values, np.nan)
    return Groups.from_column(column)


def is_grouping(column: pa.ChunkedArray) -> bool:
    """Return whether to color by `column` by default: it has 2 to `MAX_CATEGORIES` levels, and fewer than samples."""
    return not pa.types.is_floating(column.type) and 1 < len(column.unique()) <= min(MAX_CATEGORIES, len(column) - 1)


def _normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()) if pa.types.is_null(column.type) else decode_dictionary(column)


def _make_natural_sort_key(level: str) -> tuple[bool, str, str]:
    return level == _MISSING_LEVEL, make_natural_sort_key(level.casefold()), level
