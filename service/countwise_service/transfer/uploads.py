"""Receive an upload and store it as an item."""

import hashlib
import json
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool
from pydantic import StringConstraints

from countwise_engine.errors import ConflictError, InvalidInputError, TooLargeError
from countwise_formats.limits import MIB
from countwise_formats.readers.options import ReadOptions, Upload
from countwise_formats.readers.parts import compute_parts_digest, concatenate_parts
from countwise_service.context import ContextDependency, IdempotencyKey, RequestContext
from countwise_service.parameters import LabelParameters
from countwise_service.transfer.request_body import (
    ReceivedBody,
    get_content_length,
    get_media_type,
    receive_file,
    receive_multipart,
    stream_body,
)
from countwise_store.database.items import Item, WorkRequest, generate_id
from countwise_store.database.leases import RESEND_DELAY_SECONDS
from countwise_store.database.owners import check_quota
from countwise_store.database.schema import Collection, Status
from countwise_store.uploads import UploadState
from countwise_workers.jobs.ingestion import QueuedUpload, UploadReader, ingest_upload
from countwise_workers.jobs.submit import enqueue_item
from countwise_workers.queue.broker import Queue

_MAX_SYNCHRONOUS_BYTES = 10 * MIB  # a larger upload is queued, if its policy allows that
FILE_SCHEMA = {"type": "string", "format": "binary"}


def describe_file_body(json_schema: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that streams a raw or multipart body, or JSON that has `json_schema`."""
    files_schema = {"type": "array", "items": FILE_SCHEMA}
    schemas: dict[str, Any] = {
        "application/octet-stream": FILE_SCHEMA,
        "multipart/form-data": {"type": "object", "properties": {"files": files_schema}, "required": ["files"]},
    }
    if json_schema:
        schemas["application/json"] = json_schema
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


class UploadParameters(LabelParameters):
    """The query parameters of every upload."""

    filename: Annotated[str, StringConstraints(max_length=255)] = ""
    """The file's name, when the body is the file. Its extension helps to detect the format."""
    upload: Annotated[str, StringConstraints(max_length=64)] | None = None
    """The id of a complete resumable upload, which takes the place of the body. Delete it once the item is ready."""


@dataclass(frozen=True, kw_only=True)
class UploadPolicy:
    """How the uploads of one collection are limited and parsed."""

    collection: Collection
    reader: UploadReader
    max_bytes: int
    max_files: int = 1
    # If set, a large upload is queued for a worker, which reads it as a matrix, instead of being parsed in the request.
    queued_read_options: ReadOptions | None = None

    def get_queued_options(self, size_bytes: int) -> ReadOptions | None:
        """Return the options with which a worker reads an upload of `size_bytes`, or None if it is not queued."""
        return self.queued_read_options if size_bytes > _MAX_SYNCHRONOUS_BYTES else None


@dataclass(frozen=True)
class UploadHandler:
    """Handles one upload request."""

    context: RequestContext
    request: Request
    response: Response
    idempotency_key: str | None

    async def accept_upload(self, parameters: UploadParameters, policy: UploadPolicy) -> Item:
        """Store the body under `policy` and return its item. Set `Location`, and status 201 (parsed) or 202."""
        store = self.context.store
        with self.context.services.upload_limiter.admit(self.context.owner_id):
            await to_thread.run_sync(store.check_free_space)
            async with contextmanager_in_threadpool(store.blobs.create_scratch_directory()) as scratch_directory:
                (scratch_directory / "upload").mkdir()
                accept = self._accept_resumable_upload if parameters.upload else self._accept_body
                item = await accept(parameters, policy, scratch_directory)
        self.response.headers["Location"] = f"/v1/{item.collection}/{item.id}"
        self.response.status_code = 201 if item.status is Status.SUCCEEDED else 202
        return item

    async def _accept_body(self, parameters: UploadParameters, policy: UploadPolicy, scratch_directory: Path) -> Item:
        body = await self._receive_body(parameters, policy, scratch_directory / "upload")
        item = self._build_item(parameters, policy, [file.name for file in body.files], body.sha256)
        return await self._find_duplicate(item) or await self._store_item(item, body, policy, scratch_directory)

    async def _accept_resumable_upload(
        self, parameters: UploadParameters, policy: UploadPolicy, scratch_directory: Path
    ) -> Item:
        store = self.context.store
        upload = await to_thread.run_sync(self.context.get_item, Collection.UPLOADS, str(parameters.upload))
        state = UploadState(**upload.details)
        self._check_resumable_upload(upload.size_bytes, state.offset, policy)
        filename, read_options = parameters.filename or state.filename, policy.get_queued_options(upload.size_bytes)
        digests, sha256 = self.context.services.running_digests, upload.sha256
        if not sha256 and (self.idempotency_key or not read_options):  # otherwise a worker adds it to the item
            sha256 = await digests.find(upload) or await to_thread.run_sync(
                lambda: compute_parts_digest(state.fetch_paths(store.blobs))
            )
        item = self._build_item(parameters, policy, [filename], sha256)
        if duplicate := await self._find_duplicate(item):
            return duplicate
        if read_options:
            spec = QueuedUpload(names=[filename], options=read_options, is_being_hashed=upload in digests)
            return await self._enqueue_item(item, spec, [upload.id])
        part_paths = await to_thread.run_sync(state.fetch_paths, store.blobs)
        path = await to_thread.run_sync(concatenate_parts, part_paths, scratch_directory / "upload" / "0")
        body = ReceivedBody(files=[Upload(filename, path)], sha256=sha256, size_bytes=upload.size_bytes)
        return await self._store_item(item, body, policy, scratch_directory)

    def _check_resumable_upload(self, size_bytes: int, received_bytes: int, policy: UploadPolicy) -> None:
        if get_content_length(self.request):
            raise InvalidInputError("invalid_request", "Send either a body or `upload`, not both.", fields=["upload"])
        if received_bytes < size_bytes:
            detail = f"The upload has received {received_bytes:,} of its {size_bytes:,} bytes. Send the rest first."
            raise ConflictError("not_ready", detail, fields=["upload"])
        if size_bytes > policy.max_bytes:
            detail = f"The upload exceeds the limit of {policy.max_bytes:,} bytes for {policy.collection}."
            raise TooLargeError("too_large", detail, fields=["upload"])

    def _build_item(
        self, parameters: UploadParameters, policy: UploadPolicy, filenames: list[str], sha256: str
    ) -> Item:
        fingerprint = json.dumps([policy.collection, parameters.model_dump_json(exclude={"upload"}), filenames, sha256])
        return Item(
            id=generate_id(policy.collection),
            owner_id=self.context.owner_id,
            collection=policy.collection,
            status=Status.QUEUED,
            labels=parameters.parse_labels(),
            idempotency_key=self.idempotency_key,
            request_sha256=hashlib.sha256(fingerprint.encode()).hexdigest(),
            sha256=sha256,
            details={"filename": filenames[0] if len(filenames) == 1 else None, "notes": []},
        )

    async def _receive_body(self, parameters: UploadParameters, policy: UploadPolicy, directory: Path) -> ReceivedBody:
        media_type = get_media_type(self.request)
        is_json = media_type == "application/json" and not parameters.filename
        max_bytes = min(policy.max_bytes, self.context.store.settings.max_json_bytes) if is_json else policy.max_bytes
        chunks = self._enforce_quota(stream_body(self.request, max_bytes))
        if media_type == "multipart/form-data":
            return await receive_multipart(self.request, chunks, directory, policy.max_files)
        return await receive_file(chunks, "body.json" if is_json else parameters.filename, directory)

    async def _enforce_quota(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Reject a large body as soon as it exceeds the remaining quota.

        A small body is checked later, by its stored size. A repeated idempotent request uses no quota.
        """
        received_bytes, is_quota_loaded = 0, False
        remaining_bytes: int | None = None  # None is unlimited
        async for chunk in chunks:
            received_bytes += len(chunk)
            if (expected_bytes := max(received_bytes, get_content_length(self.request))) > _MAX_SYNCHRONOUS_BYTES:
                if not is_quota_loaded:
                    remaining_bytes = await to_thread.run_sync(
                        self.context.store.items.get_request_quota, self.context.owner_id, self.idempotency_key
                    )
                    is_quota_loaded = True
                check_quota(remaining_bytes, expected_bytes)
            yield chunk

    async def _find_duplicate(self, item: Item) -> Item | None:
        """Return the item of an earlier request with the same idempotency key, if there is one."""
        if not item.idempotency_key:
            return None
        find_item = self.context.store.items.find_by_idempotency_key
        return await to_thread.run_sync(find_item, item.owner_id, item.idempotency_key, str(item.request_sha256))

    async def _store_item(self, item: Item, body: ReceivedBody, policy: UploadPolicy, scratch_directory: Path) -> Item:
        """Parse or enqueue `body`, and insert `item`. If a concurrent duplicate was inserted first, return that."""
        store, services, blob = self.context.store, self.context.services, f"{item.id}/0"
        stored_item = None
        try:
            if read_options := policy.get_queued_options(body.size_bytes):
                await to_thread.run_sync(store.blobs.publish, scratch_directory / "upload", blob)
                spec = QueuedUpload(names=[file.name for file in body.files], options=read_options)
                stored_item = await self._enqueue_item(replace(item, blob=blob, size_bytes=body.size_bytes), spec)
            else:
                ingest = partial(ingest_upload, policy.reader, body.files, blob, scratch_directory)
                completion = await services.runner_pools.upload.call(item.owner_id, ingest)
                item = replace(
                    item,
                    status=Status.SUCCEEDED,
                    details=item.details | completion.details,
                    blob=blob,
                    size_bytes=completion.size_bytes,
                    finished_at=time.time(),
                )
                stored_item = await to_thread.run_sync(store.items.add, item)
            return stored_item
        finally:
            if stored_item is None or stored_item.id != item.id:
                await to_thread.run_sync(store.remove_unrecorded_blobs, item.id)

    async def _enqueue_item(self, item: Item, spec: QueuedUpload, input_ids: Sequence[str] = ()) -> Item:
        item = replace(item, queue=Queue.UPLOADS, due_at=time.time() + RESEND_DELAY_SECONDS)
        request = WorkRequest(spec_json=spec.model_dump_json(), input_ids=input_ids)
        return await to_thread.run_sync(enqueue_item, self.context.store, self.context.services.broker, item, request)


async def _create_upload_handler(
    context: ContextDependency, request: Request, response: Response, idempotency_key: IdempotencyKey = None
) -> UploadHandler:
    return UploadHandler(context, request, response, idempotency_key)


UploadHandlerDependency = Annotated[UploadHandler, Depends(_create_upload_handler)]
