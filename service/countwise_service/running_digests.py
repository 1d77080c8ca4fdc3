"""The SHA-256 states of resumable uploads, so that a large file is hashed while it arrives."""

import asyncio
import hashlib
from collections.abc import Buffer
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy.exc import SQLAlchemyError

from countwise_store.database.items import Item
from countwise_store.store import Store
from countwise_store.uploads import record_digest

if TYPE_CHECKING:
    from _hashlib import HASH

type _DigestTasks = tuple[asyncio.Task[HASH], ...]  # the digests up to each of an upload's latest parts

_MAX_DIGESTS = 1024
_MAX_PENDING_PARTS = 16


class RunningDigests:
    """Holds the digests of the most recently extended uploads, each under the name of its last part.

    The digest of a complete upload is saved in its row. A hash's state can't be serialized, so an upload that several
    API processes have extended has no digest, and is hashed when it is read.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tasks_by_part: dict[str, _DigestTasks] = {}

    def __contains__(self, upload: Item) -> bool:
        return bool(self._get_tasks(upload))

    async def find(self, upload: Item) -> str | None:
        """Wait for the hexadecimal digest of all bytes that `upload` has received. Return None if it is unknown."""
        tasks = self._get_tasks(upload)
        return (await asyncio.shield(tasks[-1])).hexdigest() if tasks else None

    async def extend(self, upload: Item, extended_upload: Item, part: Buffer) -> None:
        """Start to hash `part`, which turned `upload` into `extended_upload`, after the parts before it.

        Further parts are received meanwhile. Wait only if too many of them are not hashed yet.
        """
        tasks = self._get_tasks(upload)
        if upload.details["offset"] and not tasks:
            return
        task = asyncio.create_task(self._hash_part(extended_upload, tasks, part))
        tasks = (*tasks[-_MAX_PENDING_PARTS:], task)
        self._tasks_by_part[extended_upload.details["part_blobs"][-1]] = tasks
        if len(self._tasks_by_part) > _MAX_DIGESTS:
            del self._tasks_by_part[next(iter(self._tasks_by_part))]
        if len(tasks) > _MAX_PENDING_PARTS:
            await asyncio.shield(tasks[0])

    def _get_tasks(self, upload: Item) -> _DigestTasks:
        part_blobs = upload.details["part_blobs"]
        return self._tasks_by_part.get(part_blobs[-1], ()) if part_blobs else ()

    async def _hash_part(self, upload: Item, previous_tasks: _DigestTasks, part: Buffer) -> HASH:
        digest = (await previous_tasks[-1]).copy() if previous_tasks else hashlib.sha256()
        await asyncio.to_thread(digest.update, part)
        if upload.details["offset"] == upload.size_bytes:
            with suppress(SQLAlchemyError):  # a worker that waits for the digest computes it after a timeout
                await asyncio.to_thread(record_digest, self._store, upload.id, digest.hexdigest())
        return digest
