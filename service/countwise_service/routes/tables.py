"""The route that queries a job's result tables."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Response
from pydantic import Field

from countwise_analyses.result import get_table_filename
from countwise_analyses.specs import StrictModel
from countwise_engine.errors import format_names
from countwise_formats.stored.table_query import query_table
from countwise_formats.stored.tables import load_table
from countwise_service.context import ContextDependency, RequestContext
from countwise_service.routes.items import ResponseModel
from countwise_service.table_text import format_json_page
from countwise_service.transfer.downloads import (
    TABLE_MEDIA_TYPES,
    TableFormat,
    describe_file_response,
    make_table_response,
)
from countwise_store.database.schema import Collection
from countwise_store.errors import NotFoundError

router = APIRouter(tags=["results"])

_DEFAULT_JSON_ROWS = 1000

BoundedStringList = Annotated[list[str], Field(max_length=20)]


class TableParameters(StrictModel):
    """The query parameters of `get_table`."""

    format: Literal["json", TableFormat] = "json"
    filter: BoundedStringList = []
    """Keep the rows that meet all conditions, such as `padj<0.05`, `status=tested` or `gene~actb` (contains)."""
    sort: BoundedStringList = []
    """Columns to sort by; `-baseMean` is descending. Missing values come last."""
    column: list[str] = []
    """Keep only these columns."""
    offset: Annotated[int, Field(ge=0, lt=2**40)] = 0
    limit: Annotated[int, Field(ge=1, lt=2**40)] | None = None
    """The maximum number of rows. By default a file has all rows, and JSON has 1,000 (fewer for a very wide table)."""


class TablePage(ResponseModel):
    """One page of the rows of a table."""

    columns: list[str]
    rows: list[dict[str, Any]]
    total: int
    """The number of rows that match the filters."""
    next_offset: int | None


@router.get(
    "/v1/jobs/{id}/tables/{name}",
    response_model=TablePage,
    responses=describe_file_response(*TABLE_MEDIA_TYPES.values()),
)
async def get_table(
    id: str, name: str, parameters: Annotated[TableParameters, Query()], context: ContextDependency
) -> Response:
    """Return one of the job's `tables`, filtered and sorted, as a page of JSON or as a file."""
    path = await to_thread.run_sync(_fetch_table_file, context, id, name)
    query = partial(query_table, conditions=parameters.filter, sort=parameters.sort, columns=parameters.column)
    if parameters.format == "json":
        format_page = partial(format_json_page, path, query, parameters.offset, parameters.limit or _DEFAULT_JSON_ROWS)
        page = await context.services.runner_pools.short_call.call(context.owner_id, format_page)
        return Response(page, media_type="application/json")
    table = await to_thread.run_sync(lambda: query(load_table(path)))
    rows = table.slice(min(parameters.offset, table.num_rows), parameters.limit)
    return make_table_response(context, iter([rows]), rows.shape, name, parameters.format)


def _fetch_table_file(context: RequestContext, job_id: str, name: str) -> Path:
    job = context.get_item(Collection.JOBS, job_id)
    blob, filename = job.require_blob(), get_table_filename(name)
    if name not in (table_names := job.details["tables"]):
        raise NotFoundError("not_found", f"The job has no table {name[:80]!r}. It has {format_names(table_names, 20)}.")
    # Building a JobResult would load and parse the full spec, which can be megabytes, for every page.
    return context.store.blobs.fetch(blob, filename.__eq__) / filename
