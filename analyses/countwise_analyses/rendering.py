"""Render the plots and the report of any job kind."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from countwise_analyses.registry import load_job_kinds
from countwise_analyses.reporting.chart import Chart
from countwise_analyses.reporting.colors import COUNT_COLORMAP
from countwise_analyses.reporting.default_report import DEFAULT_REPORT
from countwise_analyses.reporting.figure import ImageFormat
from countwise_analyses.reporting.heatmaps import draw_heatmap
from countwise_analyses.reporting.page.render import load_template, render_page
from countwise_analyses.result import AnyJobResult, JobOutline
from countwise_engine.clustering.tree import build_tree


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Importing matplotlib and building figures create many live objects, which the collector would scan repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def warm_up_rendering() -> None:
    """Import the libraries and load the fonts and the template that the first report would wait for."""
    chart = Chart(title="Title", caption="")
    chart.draw_points(np.zeros(1), np.zeros(1), "black", rasterized=True)
    draw_heatmap(chart, np.eye(2), COUNT_COLORMAP, 0, 1)
    chart.save("svg")
    build_tree(1 - np.eye(2), "average")
    load_template()
    gc.freeze()  # The modules stay loaded, so no later collection needs to scan them.


def list_plot_names(kind_name: str, outline: JobOutline) -> list[str]:
    """Return the names of the plots that a succeeded job of the kind `kind_name` has."""
    return [name for name, plot in load_job_kinds()[kind_name].plots.items() if plot.is_available(outline)]


def render_plot(result: AnyJobResult, name: str, parameters: Mapping[str, Any], image_format: ImageFormat) -> bytes:
    """Draw the plot `name` of `result` as an image file. `parameters` are the options that the caller provided."""
    plot = load_job_kinds()[result.spec.kind].plots[name]
    return plot.draw(result, plot.options.parse(parameters, f"The plot {name!r}")).save(image_format)


@_pause_garbage_collection()
def render_report(result: AnyJobResult, parameters: Mapping[str, Any]) -> str:
    """Return the report of `result` as a self-contained HTML page. `parameters` are the caller's options."""
    definition = load_job_kinds()[result.spec.kind].report or DEFAULT_REPORT
    options = definition.options.parse(parameters, f"The report of a {result.spec.kind} job")
    return render_page(definition.build(result, options), result)
