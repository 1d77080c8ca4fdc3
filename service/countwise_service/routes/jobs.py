"""Routes that submit, list, poll and cancel jobs."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool

from countwise_analyses.registry import load_job_kinds
from countwise_analyses.specs import StrictModel
from countwise_engine.errors import InvalidInputError
from countwise_service.context import ContextDependency, IdempotencyKey, RequestContext
from countwise_service.parameters import PaginationParameters, WaitParameters
from countwise_service.routes.items import Failure, ItemResponse, Page, ResponseModel, add_delete_route, list_items
from countwise_service.submission import Submission
from countwise_service.transfer.request_body import copy_to_sinks, get_content_length, get_media_type, stream_body
from countwise_store.database.items import Item
from countwise_store.database.schema import Collection, Status
from countwise_store.notifications import notify
from countwise_workers.jobs.rendering import list_plot_names
from countwise_workers.jobs.results import build_provenance

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(load_job_kinds())]

_MAX_BUFFERED_SPEC_BYTES = 256 * 1024  # a larger spec reaches the runner in a file
_JSON_MEDIA_TYPE_PATTERN = re.compile(r"application/(.+\+)?json")

router = APIRouter(tags=["jobs"])


class Progress(ResponseModel):
    """A job's current stage, and the completed fraction of the whole job."""

    stage: str
    fraction: float


class Source(ResponseModel):
    """An input of a job."""

    id: str
    type: str
    sha256: str


class Provenance(ResponseModel):
    """The inputs, spec and software versions that determine a job's result."""

    inputs: list[Source]
    spec_sha256: str
    seed: int | None
    versions: dict[str, str]
    attempts: int


class Job(ItemResponse):
    """An analysis, with its summary and the names of its tables and plots once it has succeeded."""

    kind: KindName
    status: Status
    progress: Progress
    spec: dict[str, Any]
    """Includes every default. A field with over 10,000 values or 512 KiB is returned only by `/v1/jobs/{id}/spec`."""
    started_at: datetime | None
    finished_at: datetime | None
    summary: dict[str, Any] | None = None
    notes: list[str]
    tables: list[str] = []
    plots: list[str] = []
    error: Failure | None
    provenance: Provenance
    model: str | None = None
    output_matrix: str | None = None

    @classmethod
    def from_item(cls, item: Item, **overrides: Any) -> Self:
        """Build the response for the job `item`, with its progress, provenance and plot names."""
        progress = Progress(stage=item.progress_stage or item.status, fraction=item.progress_fraction)
        provenance, plots = build_provenance(item), list_plot_names(item)
        return super().from_item(item, progress=progress, provenance=provenance, plots=plots, **overrides)


class DryRun(ResponseModel):
    """The spec is valid. Nothing was stored."""

    kind: KindName
    spec: dict[str, Any]
    notes: list[str]
    estimated_seconds: float
    estimated_memory_bytes: int


class SubmitParameters(StrictModel):
    """The query parameters of `create_job`."""

    dry_run: bool = False
    """Validate the spec without creating a job."""


class JobListParameters(PaginationParameters):
    """The query parameters of `list_jobs`."""

    status: list[Status] = []
    kind: KindName | None = None


@asynccontextmanager
async def _receive_spec(request: Request, context: RequestContext) -> AsyncIterator[bytes | Path]:
    """Yield the JSON body of `request`, or a temporary file that contains it if it is large or chunked."""
    chunks = stream_body(request, context.store.settings.max_json_bytes)
    if get_content_length(request) <= _MAX_BUFFERED_SPEC_BYTES and "transfer-encoding" not in request.headers:
        yield b"".join([chunk async for chunk in chunks])
        return
    with context.services.upload_limiter.admit(context.owner_id):
        async with contextmanager_in_threadpool(context.store.blobs.create_scratch_directory()) as scratch_directory:
            with (path := scratch_directory / "spec.json").open("wb") as file:
                await copy_to_sinks(chunks, file.write)
            yield path


@router.post("/v1/jobs", status_code=202, response_model=Job, responses={200: {"model": DryRun}})
async def create_job(
    request: Request,
    parameters: Annotated[SubmitParameters, Query()],
    context: ContextDependency,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queue an analysis; poll `Location` for its state. Every check that needs no counts runs in this request."""
    submission = Submission(owner_id=context.owner_id, idempotency_key=idempotency_key, is_dry_run=parameters.dry_run)
    async with _receive_spec(request, context) as body:
        if not _JSON_MEDIA_TYPE_PATTERN.fullmatch(get_media_type(request)):
            detail = "Send the body as JSON, with the header Content-Type: application/json."
            raise InvalidInputError("invalid_request", detail)
        process_spec = partial(submission.process_spec, body)
        result = await context.services.runner_pools.short_call.call(context.owner_id, process_spec)
    if not isinstance(result, Item):
        return Response(DryRun(**result).model_dump_json(), media_type="application/json")
    headers = {"Location": f"/v1/jobs/{result.id}"}
    return Response(Job.from_item(result).model_dump_json(), 202, headers, "application/json")


@router.get("/v1/jobs")
def list_jobs(parameters: Annotated[JobListParameters, Query()], context: ContextDependency) -> Page[Job]:
    """List your jobs, optionally filtered by `status`, `kind` and `label`."""
    return list_items(context, Collection.JOBS, Job, parameters, parameters.status, parameters.kind)


@router.get("/v1/jobs/{id}")
async def get_job(id: str, parameters: Annotated[WaitParameters, Query()], context: ContextDependency) -> Job:
    """Return the job, after waiting up to `wait` seconds for it to finish."""
    watcher = context.services.completion_watcher
    return Job.from_item(await watcher.wait_for_item(context.owner_id, Collection.JOBS, id, parameters.wait))


@router.get("/v1/jobs/{id}/spec", response_model=dict[str, Any])
def get_job_spec(id: str, context: ContextDependency) -> Response:
    """Return the full spec, which can be submitted again. Its SHA-256 is the provenance's `spec_sha256`."""
    job = context.get_item(Collection.JOBS, id)
    return Response(context.store.items.get_spec_json(job.id), media_type="application/json")


@router.post("/v1/jobs/{id}/cancel")
def cancel_job(id: str, context: ContextDependency) -> Job:
    """Cancel a queued or running job. A finished job is returned unchanged."""
    context.store.leases.cancel(context.get_item(Collection.JOBS, id))
    notify(context.store.completion_fifo)
    return Job.from_item(context.get_item(Collection.JOBS, id))


add_delete_route(router, Collection.JOBS)
