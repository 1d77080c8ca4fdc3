"""Write a figure as SVG, with a faster encoding of text and of rasterized parts. It imports matplotlib."""

# The backends of matplotlib have no annotations.
# mypy: allow-untyped-calls

import io
from base64 import b64encode
from typing import Any

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import imsave

from countwise_analyses.reporting.figure import PNG_OPTIONS, POINTS_PER_INCH, RASTER_PIXEL_SIZE

_RASTER_DPI = POINTS_PER_INCH / RASTER_PIXEL_SIZE
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
# Matplotlib bundles DejaVu Sans. The others are fallbacks for SVG viewers; they are narrower, so text still fits.
_FONT_FAMILY = "'DejaVu Sans', Helvetica, Arial, sans-serif"
_TEXT_ANCHORS = {"left": "start", "center": "middle", "right": "end"}


class _Renderer(RendererSVG):
    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        """Write the label `s` of an `Overlay`, whose baseline starts at `x`, `y`, aligned at the anchor `mtext`."""
        anchor_x, anchor_y = mtext.get_position()
        x, y = (x, self.height - anchor_y) if angle else (anchor_x, y)
        style = (
            f"font-family: {_FONT_FAMILY}; font-size: {prop.get_size():g}px; font-weight: {prop.get_weight()}; "
            f"fill: {to_hex(gc.get_rgb())}; text-anchor: {_TEXT_ANCHORS[mtext.get_horizontalalignment()]}"
        )
        rotation = f"rotate({-angle:g} {x:g} {y:g})" if angle else ""
        self.writer.element("text", s, x=f"{x:g}", y=f"{y:g}", style=style, transform=rotation)

    def draw_image(self, gc: GraphicsContextBase, x: float, y: float, im: Any, transform: Any = None) -> None:
        """Embed the RGBA pixels `im` (rows from the bottom, columns, 4), with their bottom left corner at `x`, `y`."""
        if transform is not None or gc.get_clip_rectangle() is not None:  # an image of the axes, which is small
            super().draw_image(gc, x, y, im, transform)
            return
        height, width = RASTER_PIXEL_SIZE * np.array(im.shape[:2])
        bounds = {"x": x, "y": self.height - y - height, "width": width, "height": height}
        imsave(file := io.BytesIO(), np.ascontiguousarray(im[::-1]), format="png", pil_kwargs=dict(PNG_OPTIONS))
        url = f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
        self.writer.element(
            "image", attrib={name: f"{value:g}" for name, value in bounds.items()} | {"xlink:href": url}
        )


def render_svg(figure: Figure) -> bytes:
    """Return `figure`, whose display coordinates are in points, as an SVG file."""
    file = io.StringIO()
    vector_renderer = _Renderer(*figure.bbox.size, file, image_dpi=_RASTER_DPI, metadata=_NO_METADATA)
    width, height = figure.get_size_inches()
    renderer: Any = MixedModeRenderer(figure, width, height, _RASTER_DPI, vector_renderer)
    figure.draw(renderer)
    vector_renderer.finalize()
    return file.getvalue().encode()
