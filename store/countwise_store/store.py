"""The entry point to the database and the blobs."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import delete, event, false, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError

from countwise_store.blobs.factory import open_blob_store
from countwise_store.database.connection import (
    SQLITE_FILENAME,
    checkpoint_sqlite,
    open_database,
    preallocate_sqlite_log,
    wait_for_server,
)
from countwise_store.database.deliveries import DeliveryRepository
from countwise_store.database.heartbeats import HeartbeatRepository
from countwise_store.database.items import Item, ItemRepository
from countwise_store.database.leases import LeaseManager
from countwise_store.database.owners import OwnerRepository
from countwise_store.database.retention_holds import has_retention_hold
from countwise_store.database.schema import Collection, garbage
from countwise_store.database.upgrade import upgrade_database
from countwise_store.disk_reserve import DiskReserve, is_disk_full
from countwise_store.errors import make_storage_full_error
from countwise_store.scratch import create_locked_directory
from countwise_store.settings import Settings

_MANAGED_ENTRY_NAMES = (SQLITE_FILENAME, "blobs", "queue", "run", "scratch", "copies", "reserve")
_MAX_BLOBS_PER_COLLECTION = 100


class Store:
    """One process's connections to the database and the blob store. Don't use an instance across a fork."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.disk_reserve = DiskReserve(settings.make_private_directory() / "reserve")
        self.disk_reserve.release_if_disk_is_full()
        self.database = open_database(settings)
        event.listen(self.database, "handle_error", self._release_reserve_after_write_error)
        self.blobs = open_blob_store(settings)
        self.owners = OwnerRepository(self.database, settings.quota_bytes)
        self.items = ItemRepository(self.database, self.owners, settings.max_queued_jobs)
        self.leases = LeaseManager(self.database, self.owners, settings.lease_seconds)
        self.deliveries = DeliveryRepository(self.database)
        self.heartbeats = HeartbeatRepository(self.database)
        # Notified when an item may have finished, to wake the requests that wait for it.
        self.completion_fifo = settings.make_private_directory("run") / "completion.fifo"

    def prepare(self) -> None:
        """Restrict permissions, migrate and add the bootstrap key. Leave no connection open for a fork to inherit."""
        _restrict_permissions(self.settings.data_dir)
        wait_for_server(self.database)
        upgrade_database(self.database)
        if self.settings.bootstrap_key:
            self.owners.create_key("admin", self.settings.bootstrap_key.get_secret_value())
        self.database.dispose()

    def check_free_space(self) -> None:
        """Raise StorageFullError if the data directory's disk is full. Call this before storing a new item."""
        if not self.disk_reserve.acquire():
            raise make_storage_full_error()
        preallocate_sqlite_log(self.database)

    def check_writable(self) -> None:
        """Raise the error that storing an item would raise because of the disk, the database or the blob store."""
        self.check_free_space()
        with self.database.begin() as connection:
            connection.execute(delete(garbage).where(false()))
        self.blobs.check_available()

    def create_download_directory(self) -> AbstractContextManager[Path]:
        """Create a temporary directory for a generated file, in the system's directory if the blobs' disk is full."""
        if self.disk_reserve.acquire() and not is_disk_full(self.blobs.scratch_root):
            return self.blobs.create_scratch_directory()
        return create_locked_directory(Path(tempfile.gettempdir()))

    def delete_item(self, item: Item) -> None:
        """Delete the row and the blobs of `item`. Raise ConflictError if it is, or is used by, an active job."""
        self._retry_on_full_disk(partial(self.items.delete, item))
        # A client deletes an upload before it submits a job, so the parts are left to the garbage collector.
        if item.collection is not Collection.UPLOADS:
            self._retry_on_full_disk(partial(self._remove_garbage_blob, item.id))

    def remove_unrecorded_blobs(self, item_id: str) -> None:
        """Remove the blobs of `item_id` if it has no row.

        The database is queried because a commit that raised an error may still have succeeded.
        """
        if self.items.find(item_id) is None:
            self.blobs.remove(item_id)

    def collect_garbage(self) -> None:
        """Remove a limited number of the blobs that are listed in the `garbage` table."""
        with self.database.connect() as connection:
            blobs = list(connection.scalars(select(garbage.c.blob).limit(_MAX_BLOBS_PER_COLLECTION)))
        for blob in blobs:
            self._remove_garbage_blob(blob)

    def _remove_garbage_blob(self, blob: str) -> None:
        # A hold that starts after this query doesn't need `blob`, which no row names any longer.
        with self.database.connect() as connection:
            if has_retention_hold(connection):
                return
        self.blobs.remove(blob)
        with self.database.begin() as connection:
            connection.execute(delete(garbage).where(garbage.c.blob == blob))

    def _retry_on_full_disk(self, operation: Callable[[], None]) -> None:
        try:
            operation()
        except OperationalError as error:
            if not _is_sqlite_write_error(error.orig):
                raise
            # The failure has released the reserve. If another program has taken that, the log's own space remains.
            with suppress(OperationalError):
                checkpoint_sqlite(self.database)
            operation()

    def _release_reserve_after_write_error(self, context: ExceptionContext) -> None:
        if _is_sqlite_write_error(context.original_exception):
            self.disk_reserve.release()


def _is_sqlite_write_error(error: BaseException | None) -> bool:
    """Return whether a lack of space may have caused `error`. SQLite reports an exceeded quota as an I/O error."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN"))


def _restrict_permissions(data_directory: Path) -> None:
    """Remove group and other permissions, which a restored backup may have gained.

    If `data_directory` also holds unrelated files, as /tmp does, its own mode is left unchanged.
    """
    entries = list(data_directory.iterdir())
    managed = [path for path in entries if path.name.partition("-")[0].removesuffix(".lock") in _MANAGED_ENTRY_NAMES]
    for path in [*managed, data_directory] if managed == entries else managed:
        with suppress(FileNotFoundError, PermissionError):  # a container's volume may belong to another user
            path.chmod(path.stat().st_mode & 0o700)
