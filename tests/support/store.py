"""A store on SQLite, for tests that need no server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from countwise_store.database.items import Item, WorkRequest, generate_id
from countwise_store.database.leases import Completion
from countwise_store.database.owners import FIRST_OWNER_ID, find_owner_ids
from countwise_store.database.schema import Collection, Status
from countwise_store.settings import Settings
from countwise_store.store import Store


@contextmanager
def open_store(data_directory: Path, **settings: object) -> Iterator[Store]:
    """Yield a migrated store in `data_directory`."""
    store = Store(Settings(data_dir=data_directory, **settings))
    store.prepare()
    try:
        yield store
    finally:
        store.database.dispose()
        store.disk_reserve.release()  # pytest keeps its temporary directories


def add_owner(store: Store, name: str) -> int:
    """Create a key for the owner `name`, and return the owner's id."""
    key = store.owners.create_key(name)
    with store.database.connect() as connection:
        return find_owner_ids(connection, [key])[key]


def add_queued_item(
    store: Store,
    collection: Collection = Collection.JOBS,
    *,
    spec_json: str = "{}",
    input_ids: Sequence[str] = (),
    webhook_url: str | None = None,
    **fields: object,
) -> str:
    """Add an overdue item to the short queue without sending a message, and return its id. `fields` are `Item`'s."""
    item = Item(
        id=generate_id(collection),
        owner_id=FIRST_OWNER_ID,
        collection=collection,
        status=Status.QUEUED,
        sha256="",
        details={},
        queue="short",
        due_at=0,
    )
    work_request = WorkRequest(spec_json=spec_json, input_ids=input_ids, webhook_url=webhook_url)
    return store.items.add(replace(item, **fields), work_request).id


def publish_text(store: Store, blob: str, text: str) -> Completion:
    """Publish `blob` with one file, `table`, that contains `text`."""
    with store.blobs.create_scratch_directory() as scratch_directory:
        (scratch_directory / "job").mkdir()
        (scratch_directory / "job/table").write_text(text)
        store.blobs.publish(scratch_directory / "job", blob)
    return Completion(details={}, blob=blob, size_bytes=len(text))
