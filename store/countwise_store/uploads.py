"""Resumable uploads. Each is an item whose bytes are a sequence of blobs, so any API node can continue it."""

import secrets
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import select, update

from countwise_engine.errors import ConflictError
from countwise_store.blobs.base import BlobStore
from countwise_store.database.items import Item, mark_as_garbage
from countwise_store.database.schema import Collection, Status, items, uses
from countwise_store.errors import NotFoundError
from countwise_store.store import Store

PART_FILENAME = "part"
_MAX_REMOVALS_PER_CALL = 100
_DIGEST_POLL_SECONDS = 0.05


class UploadState(BaseModel):
    """The `details` of an upload. The item's `size_bytes` is its full length, which is reserved against the quota."""

    filename: str
    metadata: str  # the `Upload-Metadata` header, which the tus protocol returns verbatim
    offset: int = 0  # the number of bytes received
    part_blobs: list[str] = []
    local_path: Path | None = None  # a file on the service's machine, which is read instead of any parts

    def fetch_paths(self, blobs: BlobStore) -> list[Path]:
        """Return the local files whose concatenation is the upload's content."""
        return [self.local_path] if self.local_path else [blobs.fetch(blob) / PART_FILENAME for blob in self.part_blobs]


def compute_expiry_time(store: Store) -> float:
    """Return the Unix time at which an upload that is modified now expires. It is stored as the item's `due_at`."""
    return time.time() + store.settings.upload_expiry_seconds


def append_part(store: Store, upload: Item, part_directory: Path) -> Item:
    """Durably append the file `PART_FILENAME` in the scratch `part_directory` to `upload`, and return the new item.

    Raise ConflictError if another request has appended since `upload` was read, or NotFoundError if it was deleted.
    """
    state, blob = UploadState(**upload.details), f"{upload.id}/{secrets.randbits(48)}"
    state.offset += (part_directory / PART_FILENAME).stat().st_size
    state.part_blobs.append(blob)
    store.blobs.publish(part_directory, blob)
    # `attempt` is the row's version.
    updated = replace(
        upload, details=state.model_dump(mode="json"), attempt=upload.attempt + 1, due_at=compute_expiry_time(store)
    )
    values = {"details": updated.details, "attempt": updated.attempt, "due_at": updated.due_at}
    statement = update(items).where(items.c.id == upload.id, items.c.attempt == upload.attempt)
    with store.database.begin() as connection:
        if connection.execute(statement, values).rowcount:
            return updated
        mark_as_garbage(connection, blob)
    if store.items.find(upload.id) is None:
        raise NotFoundError("not_found", f"The upload {upload.id} was deleted, or expired, during this request.")
    raise ConflictError("wrong_offset", "Another request has appended to this upload. Get its offset with HEAD.")


def record_digest(store: Store, upload_id: str, sha256: str) -> None:
    """Save the hexadecimal `sha256` of the complete upload `upload_id`, unless it has been deleted."""
    with store.database.begin() as connection:
        connection.execute(update(items).where(items.c.id == upload_id).values(sha256=sha256))


def wait_for_digest(store: Store, upload_id: str, timeout_seconds: float) -> str:
    """Return the digest that `record_digest` saves for `upload_id` within `timeout_seconds`, or else ""."""
    deadline = time.monotonic() + timeout_seconds
    while (upload := store.items.find(upload_id)) and not upload.sha256 and time.monotonic() < deadline:
        time.sleep(_DIGEST_POLL_SECONDS)
    return upload.sha256 if upload else ""


def remove_expired_uploads(store: Store) -> None:
    """Delete a limited number of the expired uploads that no queued matrix is read from."""
    # The first two conditions select the index `items_due`.
    query = select(items).where(
        items.c.status == Status.SUCCEEDED,
        items.c.queue.is_(None),
        items.c.due_at < time.time(),
        items.c.collection == Collection.UPLOADS,
        ~select(uses.c.job_id).where(uses.c.input_id == items.c.id).exists(),
    )
    with store.database.connect() as connection:
        uploads = [Item.from_row(row) for row in connection.execute(query.limit(_MAX_REMOVALS_PER_CALL))]
    for upload in uploads:
        with suppress(ConflictError):
            store.delete_item(upload)
