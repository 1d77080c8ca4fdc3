"""Routes for a job's plots and report."""

from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field, create_model

from countwise_analyses.registry import load_job_kinds
from countwise_analyses.reporting.content import PlotOptions
from countwise_analyses.reporting.figure import ImageFormat
from countwise_analyses.reporting.page.render import get_content_security_policy
from countwise_engine.errors import format_names
from countwise_service.context import ContextDependency, RequestContext
from countwise_service.transfer.downloads import describe_file_response
from countwise_store.errors import NotFoundError
from countwise_workers.jobs.rendering import list_plot_names, load_stored_job, render_plot, render_report

router = APIRouter(tags=["results"])

_IMAGE_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
_IMAGE_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _merge_plot_options() -> type[PlotOptions]:
    """Return a model with the options of all plots and reports. Each of them validates its own options again."""
    annotations: dict[str, Any] = {}
    descriptions: dict[str, dict[str, None]] = {}  # ordered sets
    for kind_name, kind in load_job_kinds().items():
        options_models = [plot.options for plot in kind.plots.values()] + ([kind.report.options] if kind.report else [])
        for name, field in (item for model in options_models for item in model.model_fields.items()):
            annotations[name] = annotations.get(name, field.annotation) | field.annotation | None
            descriptions.setdefault(name, {})[f"`{kind_name}` jobs: {field.description}"] = None
    fields: dict[str, Any] = {
        name: (annotations[name], Field(None, description="\n\n".join(descriptions[name]))) for name in annotations
    }
    return create_model("PlotParameters", __base__=PlotOptions, **fields)


_PlotQuery: Any = Annotated[_merge_plot_options(), Query()]


async def _collect_plot_parameters(options: _PlotQuery, request: Request) -> dict[str, str]:
    """Return the `options` that `request` sets. The values of a repeated one are joined as a comma-separated list."""
    return {name: ",".join(request.query_params.getlist(name)) for name in options.model_dump(exclude_none=True)}


PlotParameters = Annotated[dict[str, str], Depends(_collect_plot_parameters)]


@router.get(
    "/v1/jobs/{id}/plots/{name}.svg",
    response_class=Response,
    responses=describe_file_response(_IMAGE_MEDIA_TYPES["svg"]),
)
async def get_plot_svg(id: str, name: str, options: PlotParameters, context: ContextDependency) -> Response:
    """Return one of the job's `plots` as an SVG image with editable text."""
    return await _make_plot_response(context, id, name, options, "svg")


@router.get(
    "/v1/jobs/{id}/plots/{name}.png",
    response_class=Response,
    responses=describe_file_response(_IMAGE_MEDIA_TYPES["png"]),
)
async def get_plot_png(id: str, name: str, options: PlotParameters, context: ContextDependency) -> Response:
    """Return one of the job's `plots` as a PNG image."""
    return await _make_plot_response(context, id, name, options, "png")


@router.get("/v1/jobs/{id}/report", response_class=Response, responses=describe_file_response("text/html"))
async def get_report(id: str, options: PlotParameters, context: ContextDependency) -> Response:
    """Return the job's finding, plots, tables and methods as one HTML page that works offline."""
    job = await to_thread.run_sync(load_stored_job, context.store, context.owner_id, id)
    page = await context.services.runner_pools.render.call(context.owner_id, partial(render_report, job, options))
    return Response(page, media_type="text/html", headers={"Content-Security-Policy": get_content_security_policy()})


async def _make_plot_response(
    context: RequestContext, job_id: str, name: str, options: dict[str, str], image_format: ImageFormat
) -> Response:
    job = await to_thread.run_sync(load_stored_job, context.store, context.owner_id, job_id)
    if name not in (plot_names := list_plot_names(job.item)):
        detail = f"The job has no plot {name[:80]!r}. It has {format_names(plot_names, 20) or 'none'}."
        raise NotFoundError("not_found", detail)
    image = await context.services.runner_pools.render.call(
        context.owner_id, partial(render_plot, job, name, options, image_format)
    )
    headers = {"Content-Security-Policy": _IMAGE_CONTENT_SECURITY_POLICY}
    return Response(image, media_type=_IMAGE_MEDIA_TYPES[image_format], headers=headers)
