"""The FastAPI app."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from countwise_service.context import Services
from countwise_service.middleware.admission import AdmissionMiddleware
from countwise_service.middleware.authentication import AuthenticationMiddleware
from countwise_service.middleware.request_logging import RequestLoggingMiddleware
from countwise_service.middleware.tus import TusMiddleware
from countwise_service.openapi import build_openapi_document
from countwise_service.problems import add_problem_handlers
from countwise_service.routes import (
    account,
    counts,
    exports,
    genes,
    jobs,
    matrices,
    models,
    reports,
    sheets,
    status,
    tables,
    uploads,
)

_ROUTE_MODULES = (matrices, counts, sheets, genes, models, uploads, jobs, tables, reports, exports, account, status)


def create_app(services: Services | None = None) -> FastAPI:
    """Create the app. Without `services`, it can generate its OpenAPI document but not serve requests."""
    app = FastAPIOffline(
        title="countwise",
        summary="Upload RNA-seq counts, submit a job, poll it, and download its tables.",
        version=version("countwise"),
        license_info={"name": "MIT", "identifier": "MIT"},
        redoc_url=None,
        lifespan=_run_background_tasks,
        generate_unique_id_function=lambda route: route.name,  # route function names are public operation ids
        separate_input_output_schemas=False,
    )
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    add_problem_handlers(app)
    app.openapi = partial(build_openapi_document, app)  # type: ignore[method-assign]
    if services:
        app.state.services = services
        # The middleware that is added last receives a request first.
        app.add_middleware(AdmissionMiddleware, limiter=services.request_limiter)
        app.add_middleware(AuthenticationMiddleware, reader=services.reader)
        app.add_middleware(RequestLoggingMiddleware, metrics=services.metrics)
        app.add_middleware(TusMiddleware)
    return app


@asynccontextmanager
async def _run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
    services: Services = app.state.services
    watcher_task = asyncio.create_task(services.completion_watcher.run())
    yield
    watcher_task.cancel()
    await services.reader.close()
