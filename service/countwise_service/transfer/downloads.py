"""Build responses that contain a table or a generated file."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from anyio import to_thread
from fastapi import Response
from fastapi.concurrency import contextmanager_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from countwise_formats.stored.tables import save_table
from countwise_formats.writers.delimited import Dialect
from countwise_formats.writers.parquet import write_parquet
from countwise_formats.writers.xlsx import check_worksheet_size
from countwise_service.concurrency import create_owner_semaphores
from countwise_service.context import RequestContext
from countwise_service.rendering import convert_table_to_xlsx
from countwise_service.table_text import format_delimited_block, iterate_serialized_blocks
from countwise_workers.processes.runner import RunnerContext

TableFormat = Literal["tsv", "csv", "parquet", "xlsx"]

TABLE_MEDIA_TYPES = {
    "tsv": "text/tab-separated-values",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
# An owner's further downloads wait here, so that they occupy neither the routes' threads nor the runner that the
# owner's submissions need.
_TEXT_SEMAPHORES = create_owner_semaphores(1)
_FILE_SEMAPHORES = create_owner_semaphores(4)


class _GeneratedFileResponse(Response):
    """A download that `write_file` creates in a scratch directory, which is deleted after the response is sent."""

    def __init__(
        self, context: RequestContext, write_file: Callable[[Path], Awaitable[None]], filename: str, media_type: str
    ) -> None:
        super().__init__()
        self._context = context
        self._write_file = write_file
        self._make_response = partial(FileResponse, media_type=media_type, headers=make_attachment_headers(filename))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextmanager_in_threadpool(self._context.store.create_download_directory()) as scratch_directory:
            path = scratch_directory / "download"
            async with _FILE_SEMAPHORES[self._context.owner_id]:
                await self._write_file(path)
            response = self._make_response(path)
            response.chunk_size = 2**20
            await response(scope, receive, send)


def describe_file_response(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` of a route that responds with a file in one of `media_types`."""
    return {200: {"content": {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}}}


def make_attachment_headers(filename: str) -> dict[str, str]:
    """Return the headers that make a browser save the response as `filename`, with unsafe characters replaced."""
    safe_filename = re.sub(r"[^A-Za-z0-9_.-]", "_", filename)
    return {"Content-Disposition": f'attachment; filename="{safe_filename}"'}


def make_file_response(
    context: RequestContext, write_file: Callable[[Path], None], filename: str, media_type: str
) -> Response:
    """Return a download of the file that `write_file` writes to the path that it is passed.

    `write_file` runs on a thread, because the largest files take longer than a runner's timeout.
    """
    return _GeneratedFileResponse(context, lambda path: to_thread.run_sync(write_file, path), filename, media_type)


def make_rendered_response(
    context: RequestContext, write_file: Callable[[Path, RunnerContext], None], filename: str, media_type: str
) -> Response:
    """Like `make_file_response`, but run the picklable `write_file` in a runner, where it can't hold the API's GIL."""
    pool, owner_id = context.services.runner_pools.render, context.owner_id
    return _GeneratedFileResponse(
        context, lambda path: pool.call(owner_id, partial(write_file, path)), filename, media_type
    )


def make_table_response(
    context: RequestContext, chunks: Iterator[pa.Table], shape: tuple[int, int], name: str, table_format: TableFormat
) -> Response:
    """Return a download named `name`.`table_format` of a table of `shape` (rows, columns), given as row `chunks`."""
    filename, media_type = f"{name}.{table_format}", TABLE_MEDIA_TYPES[table_format]
    if table_format == "tsv" or table_format == "csv":
        text_chunks = _iterate_text(context, chunks, table_format)
        return StreamingResponse(text_chunks, media_type=media_type, headers=make_attachment_headers(filename))
    if table_format == "parquet":
        return make_file_response(context, partial(write_parquet, chunks), filename, media_type)
    check_worksheet_size(*shape)

    async def write_workbook(path: Path) -> None:
        arrow_path = path.with_suffix(".arrow")
        await to_thread.run_sync(lambda: save_table(arrow_path, pa.concat_tables(chunks)))
        convert_table = partial(convert_table_to_xlsx, arrow_path, path)
        await context.services.runner_pools.render.call(context.owner_id, convert_table)

    return _GeneratedFileResponse(context, write_workbook, filename, media_type)


async def _iterate_text(context: RequestContext, chunks: Iterator[pa.Table], dialect: Dialect) -> AsyncIterator[bytes]:
    blocks, has_header = iterate_serialized_blocks(chunks), True
    while True:
        async with _TEXT_SEMAPHORES[context.owner_id]:
            if (block := await to_thread.run_sync(next, blocks, None)) is None:
                return
            format_block = partial(format_delimited_block, block, dialect, has_header)
            text = await context.services.runner_pools.short_call.call(context.owner_id, format_block)
        yield text
        has_header = False
