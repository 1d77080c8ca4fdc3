"""The text, tick marks, legend keys and color strips of a chart, positioned in points from its bottom left corner.

Matplotlib's `Text`, `Tick`, `Legend` and `Colorbar` measure and lay out their content on every draw, which takes far
longer than drawing a chart's data. Importing this module loads matplotlib.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import BboxImage
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox, Transform, TransformedBbox
from numpy.typing import ArrayLike

from countwise_analyses.reporting.colors import SECONDARY_TEXT_COLOR, TEXT_COLOR
from countwise_analyses.reporting.figure import AXIS_LINE_WIDTH, POINTS_PER_INCH, SMALL_FONT_SIZE, measure_text_width
from countwise_engine.arrays import Floats

type Side = Literal["left", "right", "bottom"]

_BASELINE_OFFSET = 0.3  # from the center of a line of text, as a fraction of the font size
_ANCHOR_FRACTIONS = {"left": 0, "center": 0.5, "right": 1}  # of the text's width
_BACKGROUND_COLOR, _BACKGROUND_PADDING = (1, 1, 1, 0.9), 1.2
_TICK_LENGTH = 3.5
_TICK_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "bottom": (0, -1)}
_TICK_LABEL_LAYOUTS: dict[Side, tuple[float, Any]] = {  # the distance from the axis, and the alignment
    "left": (7, "right"),
    "right": (7, "left"),
    "bottom": (11, "center"),
}


@dataclass(frozen=True, kw_only=True)
class Label:
    """One line of text, whose vertical center is at (`x`, `y`)."""

    x: float
    y: float
    text: str
    transform: Transform | None = None  # from `x` and `y` to display coordinates, if they aren't in points
    size: float = SMALL_FONT_SIZE
    color: str = TEXT_COLOR
    weight: int = 400
    ha: Literal["left", "center", "right"] = "left"  # the alignment, in the reading direction
    is_vertical: bool = False  # reads upwards
    has_background: bool = False


class Overlay(Artist):
    """A layer over the axes of `figure`."""

    zorder = 4

    def __init__(self, figure: Figure) -> None:
        super().__init__()
        self.set_transform(Affine2D().scale(1 / POINTS_PER_INCH) + figure.dpi_scale_trans)
        self._parent_figure = figure
        self._labels: list[Label] = []
        self._segments_by_width: defaultdict[float, list[Floats]] = defaultdict(list)
        figure.add_artist(self)

    def add_label(self, x: float, y: float, text: str, **style: Any) -> None:
        """Add `text` at (`x`, `y`), unless it is empty. `style` has further fields of `Label`."""
        if text:
            self._labels.append(Label(x=x, y=y, text=text, **style))

    def add_line(self, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """Add a line through `x` and `y` (vertices,). `style` is passed to `Line2D`."""
        self._parent_figure.add_artist(Line2D(x, y, transform=self.get_transform(), **style))

    def add_segments(self, segments: Floats, line_width: float) -> None:
        """Add gray `segments` (segments, 2 ends, 2 coordinates), which cost far less than a line each."""
        self._segments_by_width[line_width].append(segments)

    def add_image(self, colors: Floats, bounds: tuple[float, float, float, float]) -> None:
        """Stretch the RGBA `colors` (rows from the top, columns, 4) over `bounds`: left, bottom, width and height."""
        box = TransformedBbox(Bbox.from_bounds(*bounds), self.get_transform())
        self._parent_figure.add_artist(BboxImage(box, interpolation="nearest", data=colors))

    def add_ticks(self, positions: Floats, labels: list[str], side: Side) -> None:
        """Add tick marks at `positions` (ticks, 2) that point to `side`, with their `labels`."""
        direction, (distance, alignment) = np.array(_TICK_DIRECTIONS[side]), _TICK_LABEL_LAYOUTS[side]
        self.add_segments(positions[:, None] + np.outer([0, _TICK_LENGTH], direction), AXIS_LINE_WIDTH)
        for (x, y), label in zip((positions + distance * direction).tolist(), labels, strict=True):
            self.add_label(x, y, label, color=SECONDARY_TEXT_COLOR, ha=alignment)

    def add_axis_ticks(self, axes: Axes) -> None:
        """Add the ticks that the locators and formatters of `axes` give. Its limits and position must be final."""
        sides: tuple[Side, Side] = ("bottom", "left")
        for dimension, (axis, side) in enumerate(zip((axes.xaxis, axes.yaxis), sides, strict=True)):
            values, (start, stop) = np.asarray(axis.get_majorticklocs()), axis.get_view_interval()
            formatter, fractions = axis.get_major_formatter(), (values - start) / (stop - start)
            labels = formatter.format_ticks(values.tolist())
            visible = np.flatnonzero(np.abs(fractions - 0.5) <= 0.5 + 1e-9)
            if len(visible):
                # A formatter's offset is the power of ten that it has factored out of very small or large values.
                suffix = formatter.get_offset().removeprefix("1")
                positions = axes.transAxes.transform(np.outer(fractions[visible], np.eye(2)[dimension]))
                self.add_ticks(positions, [labels[index] + suffix * bool(values[index]) for index in visible], side)

    def draw(self, renderer: RendererBase) -> None:
        """Draw the segments and the labels with `renderer`."""
        self._draw_segments(renderer)
        self._draw_labels(renderer)

    def _draw_segments(self, renderer: RendererBase) -> None:
        context = renderer.new_gc()
        context.set_foreground(SECONDARY_TEXT_COLOR)
        for line_width, segments in self._segments_by_width.items():
            vertices = np.concatenate(segments).reshape(-1, 2)
            context.set_linewidth(line_width)
            path = Path(vertices, np.resize([Path.MOVETO, Path.LINETO], len(vertices)))
            renderer.draw_path(context, path, self.get_transform())
        context.restore()

    def _draw_labels(self, renderer: RendererBase) -> None:
        context, scale = renderer.new_gc(), np.asarray(renderer.points_to_pixels(1.0)).item()
        context.set_linewidth(0)
        canvas_height = renderer.get_canvas_width_height()[1]
        # The SVG renderer reads the alignment from `anchor`, so text stays aligned in a viewer's own fonts.
        anchor = Text(rotation_mode="anchor")
        fonts = {(label.size, label.weight) for label in self._labels}
        font_properties = {(size, weight): FontProperties(size=size, weight=weight) for size, weight in fonts}
        for label in self._labels:
            x, y = scale * label.x, scale * label.y
            if label.transform is not None:
                x, y = label.transform.transform((label.x, label.y)).tolist()
            width, height = scale * measure_text_width(label.text, label.size), scale * label.size
            start, baseline = -_ANCHOR_FRACTIONS[label.ha] * width, -_BASELINE_OFFSET * height
            if label.has_background:
                box = Bbox.from_bounds(x + start, y - height / 2, width, height).padded(scale * _BACKGROUND_PADDING)
                placement = Affine2D().scale(*box.size).translate(*box.min)
                renderer.draw_path(context, Path.unit_rectangle(), placement, _BACKGROUND_COLOR)
            origin_x, origin_y = (x - baseline, y + start) if label.is_vertical else (x + start, y + baseline)
            anchor.set_position((x, y))
            anchor.set_horizontalalignment(label.ha)
            context.set_foreground(label.color)
            font, angle = font_properties[label.size, label.weight], 90 * label.is_vertical
            renderer.draw_text(context, origin_x, canvas_height - origin_y, label.text, font, angle, mtext=anchor)
        context.restore()
