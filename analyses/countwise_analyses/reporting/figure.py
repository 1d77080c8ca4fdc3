"""Configure matplotlib to draw user-provided names as plain text. It is imported on first use, in a runner process."""

import pickle
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from countwise_analyses.reporting.colors import GRAY, SECONDARY_TEXT_COLOR, TEXT_COLOR
from countwise_analyses.reporting.formatting import truncate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

ImageFormat = Literal["svg", "png"]

FONT_SIZE, SMALL_FONT_SIZE = 9, 8
POINTS_PER_INCH = 72
AXIS_LINE_WIDTH = 0.6
RASTER_PIXEL_SIZE = 0.5  # in points, in the rasterized parts of an SVG image
PNG_OPTIONS = {"compress_level": 3}  # Pillow's default takes almost twice as long

_MISSING_GLYPH_WIDTH = 1.15  # in em; a viewer's Chinese characters are 1 wide, and a PNG's boxes slightly wider
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    "font.size": FONT_SIZE,
    "svg.hashsalt": "countwise",  # makes element ids deterministic
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": SECONDARY_TEXT_COLOR,
    "axes.linewidth": AXIS_LINE_WIDTH,
    "axes.titley": 1,  # otherwise matplotlib measures every tick to position a title
    "axes.formatter.useoffset": False,
    "image.composite_image": False,
    "lines.linewidth": 1.5,
}


@cache
def _configure_matplotlib() -> None:
    import matplotlib

    matplotlib.rcdefaults()
    matplotlib.rcParams.update(_STYLE)


def create_figure(width: float, height: float) -> Figure:
    """Create a figure of `width` by `height` points with one axes. Its display coordinates are also in points."""
    figure: Figure = pickle.loads(_serialize_blank_figure())  # takes under half the time of constructing its axes
    figure.set_size_inches(width / POINTS_PER_INCH, height / POINTS_PER_INCH)
    return figure


def create_axes(figure: Figure) -> Axes:
    """Add axes to `figure` that locate and format their ticks, but leave it to an `Overlay` to draw them."""
    axes = figure.add_axes((0, 0, 1, 1))
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.patch.set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_visible(False)
        axis.reset_ticks()
    return axes


@cache
def _serialize_blank_figure() -> bytes:
    from matplotlib.figure import Figure

    _configure_matplotlib()
    figure = Figure(dpi=POINTS_PER_INCH)
    create_axes(figure)
    return pickle.dumps(figure)


def make_colormap(colors: str | Sequence[str]) -> Colormap:
    """Return the matplotlib colormap named `colors`, or interpolate a sequence of colors. NaN is drawn in gray."""
    from matplotlib import colormaps
    from matplotlib.colors import LinearSegmentedColormap

    colormap = colormaps[colors] if isinstance(colors, str) else LinearSegmentedColormap.from_list("", colors)
    return colormap.with_extremes(bad=GRAY)


def measure_text_width(text: str, font_size: float = SMALL_FONT_SIZE) -> float:
    """Return the width of `text` at `font_size`, in points, without kerning."""
    return font_size * sum(map(_measure_character_width, text))


@cache
def _measure_character_width(character: str) -> float:
    """Return the advance of `character` as a fraction of the font size."""
    from matplotlib.font_manager import FontProperties, findfont, get_font
    from matplotlib.ft2font import LoadFlags

    _configure_matplotlib()
    font = get_font(findfont(FontProperties()))
    if not (glyph_index := font.get_char_index(ord(character))):
        return _MISSING_GLYPH_WIDTH
    font.set_size(100, POINTS_PER_INCH)
    return font.load_glyph(glyph_index, LoadFlags.NO_HINTING).linearHoriAdvance / 2**16 / 100  # 16.16 fixed point


def truncate_to_width(text: str, max_width: float, font_size: float = SMALL_FONT_SIZE) -> str:
    """Truncate `text` until it is at most `max_width` points wide at `font_size`, or three characters long."""
    length = min(len(text), 200)
    while True:
        truncated = truncate_text(text, length)
        width_ratio = measure_text_width(truncated, font_size) / max_width
        if width_ratio <= 1 or length <= 3:
            return truncated
        length = max(min(int(length / width_ratio), length - 1), 3)
