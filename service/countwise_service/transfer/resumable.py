"""Create a resumable upload, and append request bodies to it."""

import base64
import hashlib
import mmap
import re
from collections.abc import AsyncIterator
from pathlib import Path

from anyio import to_thread
from fastapi.concurrency import contextmanager_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from countwise_engine.errors import ConflictError, InvalidInputError, TooLargeError
from countwise_formats.limits import MIB
from countwise_service.context import RequestContext
from countwise_service.transfer.request_body import BodyTimeoutError, copy_to_sinks, stream_body
from countwise_store.database.items import Item, generate_id
from countwise_store.database.schema import Collection, Status
from countwise_store.uploads import PART_FILENAME, UploadState, append_part, compute_expiry_time

_PART_BYTES = 256 * MIB  # at most this much of a request is lost if the API process is killed
_MAX_PARTS = 20_000
_MAX_FILENAME_LENGTH = 255


def create_upload_item(context: RequestContext, length: int, metadata: str, idempotency_key: str | None) -> Item:
    """Insert an upload of `length` bytes with the `Upload-Metadata` header `metadata`, and return it."""
    store, values = context.store, _parse_metadata(metadata)
    if length > (max_bytes := store.settings.max_upload_bytes):
        raise HTTPException(413, f"Upload-Length exceeds the limit of {max_bytes:,} bytes.")
    store.check_free_space()
    state = UploadState(filename=values.get("filename", "")[-_MAX_FILENAME_LENGTH:], metadata=metadata)
    if "link" in values:
        state.local_path, state.offset = _consume_link(store.settings.data_dir / "run", values["link"], length), length
    upload = Item(
        id=generate_id(Collection.UPLOADS),
        owner_id=context.owner_id,
        collection=Collection.UPLOADS,
        status=Status.SUCCEEDED,
        idempotency_key=idempotency_key,
        request_sha256=hashlib.sha256(f"{length} {metadata}".encode()).hexdigest(),
        sha256="",
        details=state.model_dump(mode="json"),
        size_bytes=length,
        due_at=compute_expiry_time(store),
    )
    return store.items.add(upload)


async def append_request_body(context: RequestContext, request: Request, upload: Item, offset: int) -> Item:
    """Append the body of `request` to `upload`, which must have received `offset` bytes. Return the updated item."""
    if offset != upload.details["offset"]:
        detail = f"Upload-Offset is {offset:,}, but the upload has received {upload.details['offset']:,} bytes."
        raise ConflictError("wrong_offset", detail)
    splitter = _PartSplitter(stream_body(request, upload.size_bytes - offset))
    with context.services.upload_limiter.admit(context.owner_id):
        while not splitter.is_exhausted:
            upload = await _append_next_part(context, upload, splitter)
    if splitter.interruption:
        raise splitter.interruption
    return upload


class _PartSplitter:
    """Splits `body` into parts. A disconnect or a timeout ends the last part, and is kept in `interruption`."""

    def __init__(self, body: AsyncIterator[bytes]) -> None:
        self._body = body
        self.is_exhausted = False
        self.interruption: Exception | None = None

    async def iterate_part(self) -> AsyncIterator[bytes]:
        part_bytes = 0
        try:
            async for chunk in self._body:
                yield chunk
                if (part_bytes := part_bytes + len(chunk)) >= _PART_BYTES:
                    return
        except (ClientDisconnect, BodyTimeoutError) as error:
            self.interruption = error
        self.is_exhausted = True


async def _append_next_part(context: RequestContext, upload: Item, splitter: _PartSplitter) -> Item:
    await to_thread.run_sync(context.store.check_free_space)
    blobs = context.store.blobs
    async with contextmanager_in_threadpool(blobs.create_scratch_directory()) as scratch_directory:
        (part_directory := scratch_directory / "part").mkdir()
        with (part_directory / PART_FILENAME).open("w+b") as file:
            async with contextmanager_in_threadpool(blobs.flush_in_background(part_directory, PART_FILENAME)):
                await copy_to_sinks(splitter.iterate_part(), file.write)
            if not file.tell():
                return upload
            file.flush()
            # It remains valid after the file is published, and holds no file descriptor.
            part = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        if len(upload.details["part_blobs"]) == _MAX_PARTS:
            detail = f"An upload takes at most {_MAX_PARTS:,} PATCH requests. Start another, with larger chunks."
            raise TooLargeError("too_many_parts", detail)
        extended_upload = await to_thread.run_sync(append_part, context.store, upload, part_directory)
    await context.services.running_digests.extend(upload, extended_upload, part)
    return extended_upload


def _parse_metadata(header: str) -> dict[str, str]:
    """Parse comma-separated pairs of a key and a base64 value, which may be omitted."""
    pairs = (pair.strip().partition(" ") for pair in header.split(","))
    try:
        return {key: base64.b64decode(value, validate=True).decode(errors="replace") for key, _, value in pairs}
    except ValueError as error:
        raise HTTPException(400, "Each value in Upload-Metadata must be base64, after its key and a space.") from error


def _consume_link(directory: Path, name: str, length: int) -> Path:
    """Remove the symbolic link `name` from `directory`, and return its target, which must be a file of `length` bytes.

    Only the user who runs the service can write to `directory`, so no other caller can make it read a local file.
    """
    if not (re.fullmatch(r"link-[0-9a-f]{32}", name) and (directory / name).is_symlink()):
        raise InvalidInputError(
            "bad_link", "The service's data directory has no link with the name in Upload-Metadata."
        )
    target = (directory / name).readlink()
    (directory / name).unlink()
    if not target.is_file() or target.stat().st_size != length:
        raise InvalidInputError("bad_link", f"The link's target is not a file of {length:,} bytes (Upload-Length).")
    return target
