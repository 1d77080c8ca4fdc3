"""A chart with explicit margins in points. Matplotlib's automatic layout would triple the rendering time."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from countwise_analyses.reporting.colors import SECONDARY_TEXT_COLOR
from countwise_analyses.reporting.figure import (
    FONT_SIZE,
    PNG_OPTIONS,
    RASTER_PIXEL_SIZE,
    ImageFormat,
    create_axes,
    create_figure,
    truncate_to_width,
)
from countwise_analyses.reporting.thinning import select_first_per_square
from countwise_engine.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# All lengths in this module are in points.
HALF_WIDTH, FULL_WIDTH = 400, 820  # a row of a report holds two half-width charts or one full-width chart
LINE_HEIGHT = 11.5
MAX_VECTOR_POINTS = 500  # larger point sets are rasterized

_TITLE_FONT_SIZE = 10.5
_MAX_HOVER_TARGETS = 3000
_PNG_DPI = 180


@dataclass(frozen=True)
class HoverTargets:
    """The data points that have a tooltip. If there are too many, those with lower indices are retained."""

    x: ArrayLike
    y: ArrayLike
    format_tooltip: Callable[[int], str]
    radius: float


@dataclass
class Margins:
    """The distances from the edges of a chart to its main axes."""

    left: float = 50
    right: float = 14
    top: float = 34
    bottom: float = 40


@dataclass
class Chart:
    """A matplotlib `figure` with its main `axes`, title, axis labels and tooltips."""

    title: str
    caption: str  # how to read the chart; a report prints it underneath
    x_label: str = ""
    y_label: str = ""
    width: float = HALF_WIDTH
    height: float = 300
    margins: Margins = field(default_factory=Margins)

    def __post_init__(self) -> None:
        from countwise_analyses.reporting.overlay import Overlay

        self.figure = create_figure(self.width, self.height)
        self.axes, self.overlay = self.figure.axes[0], Overlay(self.figure)
        self.set_margins()
        self._hover_targets: HoverTargets | None = None
        self._large_point_sets: list[Line2D] = []

    @property
    def axes_bounds(self) -> tuple[float, float, float, float]:
        """The left, bottom, width and height of the main axes, in points."""
        margins = self.margins
        width, height = self.width - margins.left - margins.right, self.height - margins.bottom - margins.top
        return margins.left, margins.bottom, width, height

    def add_axes(self, *bounds: float) -> Axes:
        """Add axes at `bounds`: left, bottom, width and height, in points."""
        axes = create_axes(self.figure)
        axes.set_position(self._convert_to_fractions(*bounds))
        return axes

    def set_margins(self, **margins: float) -> None:
        """Set the named fields of `Margins`, and resize the main axes."""
        self.margins = replace(self.margins, **margins)
        self.axes.set_position(self._convert_to_fractions(*self.axes_bounds))

    def draw_text(self, x: float, y: float, text: str, **style: Any) -> None:
        """Draw `text` at (`x`, `y`), in points from the bottom left corner, with the `Label` fields in `style`."""
        self.overlay.add_label(x, y, text, **style)

    def convert_to_points(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """Convert data coordinates to points from the bottom left corner, of shape (positions, 2)."""
        self.axes.get_xlim()  # applies any pending autoscaling
        return self.axes.transData.transform(np.column_stack([x, y]))

    def draw_points(self, x: Floats, y: Floats, color: str, size: float = 2.2, marker: str = "o", **style: Any) -> None:
        """Draw any number of markers of one `color` and diameter `size`. `style` is passed to `Axes.plot`."""
        style = {"mew": 0, "rasterized": len(x) > MAX_VECTOR_POINTS, "zorder": 2} | style
        lines = self.axes.plot(x, y, linestyle="", marker=marker, ms=size, color=color, **style)
        if style["rasterized"]:
            self._large_point_sets += lines

    def draw_samples(self, x: Floats, y: Floats, **style: Any) -> PathCollection:
        """Draw up to a few thousand larger markers, which may differ in color. `style` is passed to `Axes.scatter`."""
        style |= {"edgecolors": "white", "linewidths": 0.4, "rasterized": len(x) > MAX_VECTOR_POINTS, "zorder": 2}
        return self.axes.scatter(x, y, compute_marker_size(len(x)) ** 2, **style)

    def draw_separators(self, x: Floats, **style: Any) -> None:
        """Draw white lines from y = 0 to 1 at `x`, between bars. `style` is passed to `Axes.plot`."""
        self.axes.plot(np.repeat(x, 3), np.tile([0, 1, np.nan], len(x)), "white", solid_capstyle="butt", **style)

    def show_placeholder(self, message: str) -> None:
        """Replace the axes, their labels and the caption with `message`, for a chart that has no data."""
        self.axes.set_axis_off()
        self.x_label = self.y_label = self.caption = ""
        style = {"size": FONT_SIZE, "ha": "center", "color": SECONDARY_TEXT_COLOR}
        self.draw_text(0.5, 0.5, message, transform=self.axes.transAxes, **style)

    def set_hover_targets(
        self, x: ArrayLike, y: ArrayLike, format_tooltip: Callable[[int], str], radius: float = 8
    ) -> None:
        """Show `format_tooltip(index)` when the pointer is within `radius` points of (`x[index]`, `y[index]`)."""
        self._hover_targets = HoverTargets(x, y, format_tooltip, radius)

    def serialize_hover_targets(self) -> dict[str, Any]:
        """Return the tooltips' `positions` (in points from the top left corner), `labels` and `radius`, for page.js.

        A large set is thinned to one target per square of a grid.
        """
        targets = self._hover_targets
        if targets is None:
            return {"positions": [], "labels": []}
        positions = self.convert_to_points(targets.x, targets.y)
        indices = np.flatnonzero(np.isfinite(positions).all(axis=1))
        grid_spacing = 1.5
        while len(indices) > _MAX_HOVER_TARGETS:
            indices = indices[select_first_per_square(positions[indices], (self.width, self.height), grid_spacing)]
            grid_spacing *= 1.3
        return {
            "positions": (positions[indices] * [1, -1] + [0, self.height]).round(1).tolist(),
            "labels": [targets.format_tooltip(index) for index in indices.tolist()],
            "radius": targets.radius,
        }

    def save(self, image_format: ImageFormat) -> bytes:
        """Draw the title, axis labels and ticks, and return the image. Call it once per chart, or they are doubled."""
        left, bottom, width, height = self.axes_bounds
        title = truncate_to_width(self.title, self.width / 1.15 - 16, _TITLE_FONT_SIZE)  # bold is 1.15 times as wide
        x_label = truncate_to_width(self.x_label, width, FONT_SIZE)
        y_label = truncate_to_width(self.y_label, height + 30, FONT_SIZE)
        self.draw_text(8, self.height - 14, title, size=_TITLE_FONT_SIZE, weight=700)
        self.draw_text(left + width / 2, 11, x_label, size=FONT_SIZE, ha="center")
        self.draw_text(12, bottom + height / 2, y_label, size=FONT_SIZE, ha="center", is_vertical=True)
        for axes in self.figure.axes:
            if axes.axison:
                self.overlay.add_axis_ticks(axes)
        for points in self._large_point_sets:  # A second marker on the same pixel would change nothing visible.
            x, y = np.transpose(points.get_xydata())
            indices = select_first_per_square(
                self.convert_to_points(x, y), (self.width, self.height), RASTER_PIXEL_SIZE
            )
            points.set_data(x[indices], y[indices])
        return _render_figure(self.figure, image_format)

    def _convert_to_fractions(self, *lengths: float) -> Any:
        """Convert alternately horizontal and vertical `lengths` from points to fractions of the figure."""
        return tuple(length / (self.width, self.height)[index % 2] for index, length in enumerate(lengths))


def compute_marker_size(point_count: int) -> float:
    """Return the marker diameter, in points, for a scatter plot of `point_count` samples."""
    return float(np.clip(40 / max(point_count, 1) ** 0.4, 3, 7.5))


def _render_figure(figure: Figure, image_format: ImageFormat) -> bytes:
    """Return `figure` as an image file in `image_format`. The same figure always gives the same bytes."""
    from countwise_analyses.reporting.svg import render_svg

    if image_format == "svg":
        return render_svg(figure)
    with io.BytesIO() as file, warnings.catch_warnings():
        # A PNG shows a box for a glyph that the font lacks. An SVG viewer uses its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="png", dpi=_PNG_DPI, pil_kwargs=dict(PNG_OPTIONS))
        return file.getvalue()
