"""Add, find and delete the items of every collection."""

import re
import secrets
import time
from collections import abc
from dataclasses import dataclass, field
from typing import Any, TypedDict

from sqlalchemy import Connection, Engine, Row, bindparam, delete, func, insert, select
from sqlalchemy.exc import IntegrityError

from countwise_engine.errors import ConflictError, InvalidInputError
from countwise_store.database import schema
from countwise_store.database.owners import OwnerRepository, check_quota, lock_owner
from countwise_store.database.schema import ACTIVE_STATUSES, Collection, Status, garbage, items, specs, uses, webhooks
from countwise_store.errors import NotFoundError, QueueFullError

ID_PATTERN = r"^[a-z_]+_[0-9a-f]{28}$"
_is_valid_id = re.compile(ID_PATTERN).fullmatch

_SELECT_BY_IDS = select(items).where(items.c.id.in_(bindparam("ids")))
_SELECT_STATUSES_BY_IDS = _SELECT_BY_IDS.with_only_columns(items.c.id, items.c.status)
_SELECT_BY_IDEMPOTENCY_KEY = select(items).where(
    items.c.owner_id == bindparam("owner"), items.c.idempotency_key == bindparam("key")
)
_COUNT_QUEUED_JOBS = select(func.count()).where(
    items.c.owner_id == bindparam("owner"), items.c.collection == Collection.JOBS, items.c.status == Status.QUEUED
)


class StoredError(TypedDict):
    """The JSON in the `error` column: the attributes of the CountwiseError that failed the item."""

    code: str
    detail: str
    fields: list[str]


@dataclass(frozen=True, kw_only=True)
class Item:
    """An upload, a job or a job's output. `schema.items` describes the columns; times are Unix timestamps."""

    id: str
    owner_id: int
    collection: Collection
    status: Status
    sha256: str
    details: dict[str, Any]
    kind: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    idempotency_key: str | None = None
    request_sha256: str | None = None
    error: StoredError | None = None
    blob: str | None = None
    size_bytes: int = 0
    created_at: float = field(default_factory=time.time)
    started_at: float | None = None
    finished_at: float | None = None
    queue: str | None = None
    worker: str | None = None
    attempt: int = 0
    crash_count: int = 0
    due_at: float | None = None
    retry_at: float | None = None
    progress_stage: str | None = None
    progress_fraction: float = 0

    @classmethod
    def from_row(cls, row: Row[Any]) -> Item:
        """Convert a row of the `items` table."""
        columns = row._asdict()  # public despite the underscore, and much faster than attribute access
        values = {name: columns[column] for name, column in _COLUMN_NAMES.items()}
        values.update(collection=Collection(values["collection"]), status=Status(values["status"]))
        if values["error"]:
            values["error"].setdefault("fields", [])  # earlier releases didn't store it
        return cls(**values)

    def to_row(self) -> dict[str, Any]:
        """Return the values for the `items` table, by column name."""
        return {column: getattr(self, name) for name, column in _COLUMN_NAMES.items()}

    def require_blob(self) -> str:
        """Return the name of the item's blob. Raise ConflictError unless its status is `succeeded`."""
        if self.status is not Status.SUCCEEDED or self.blob is None:
            if self.status in ACTIVE_STATUSES:
                state = "is not finished yet. Wait for it"
            else:
                state = f"has the status '{self.status}', so it has no content"
            raise ConflictError("not_ready", f"The {self.collection.singular_name} {self.id} {state}.")
        return self.blob


# The column of each field of `Item`. Fields can be renamed freely; renaming a column needs a migration.
_COLUMN_NAMES = {
    "id": "id",
    "owner_id": "owner_id",
    "collection": "collection",
    "status": "status",
    "sha256": "sha256",
    "details": "details",
    "kind": "kind",
    "labels": "labels",
    "idempotency_key": "idempotency_key",
    "request_sha256": "request_sha256",
    "error": "error",
    "blob": "blob",
    "size_bytes": "size_bytes",
    "created_at": "created_at",
    "started_at": "started_at",
    "finished_at": "finished_at",
    "queue": "queue",
    "worker": "worker",
    "attempt": "attempt",
    "crash_count": "crashes",
    "due_at": "due_at",
    "retry_at": "retry_at",
    "progress_stage": "stage",
    "progress_fraction": "fraction",
}


@dataclass(frozen=True, kw_only=True)
class WorkRequest:
    """What is stored with a queued item, for the worker that claims it."""

    spec_json: str
    input_ids: abc.Collection[str] = ()  # these items can't be deleted until the queued item finishes
    webhook_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class ItemQuery:
    """The filters and the page of a search. Empty filters match every item."""

    statuses: abc.Collection[Status]
    kind: str | None
    labels: abc.Mapping[str, str]
    before_id: str | None  # the pagination cursor: only older items match
    limit: int


def generate_id(collection: Collection) -> str:
    """Return a new id for an item of `collection`. Ids sort by creation time."""
    return f"{collection.singular_name}_{time.time_ns() // 1000:014x}{secrets.token_hex(7)}"


def insert_item(connection: Connection, item: Item) -> None:
    """Insert the rows of `item` and of its labels in the transaction of `connection`, without checking any limit."""
    connection.execute(insert(items), item.to_row())
    if item.labels:
        common_values = {"item_id": item.id, "owner_id": item.owner_id, "collection": item.collection}
        rows = [common_values | {"name": name, "value": value} for name, value in item.labels.items()]
        connection.execute(insert(schema.labels), rows)


def mark_as_garbage(connection: Connection, blob: str) -> None:
    """Schedule `blob` (a blob name, or an item id for all of its blobs) for removal by the garbage collector."""
    if connection.scalar(select(garbage.c.blob).where(garbage.c.blob == blob)) is None:
        connection.execute(insert(garbage).values(blob=blob))


def find_items(connection: Connection, item_ids: abc.Collection[str]) -> dict[str, Item]:
    """Return the existing items among `item_ids` by id, regardless of their owner."""
    rows = connection.execute(_SELECT_BY_IDS, {"ids": list(filter(_is_valid_id, item_ids))})
    return {row.id: Item.from_row(row) for row in rows}


def filter_active_ids(connection: Connection, item_ids: abc.Collection[str]) -> set[str]:
    """Return the ids among `item_ids` whose items are queued or running."""
    rows = connection.execute(_SELECT_STATUSES_BY_IDS, {"ids": list(filter(_is_valid_id, item_ids))})
    return {row.id for row in rows if row.status in ACTIVE_STATUSES}


def require_owned_item(item: Item | None, owner_id: int, collection: Collection, item_id: str) -> Item:
    """Return `item`, the result of looking up `item_id`, if it belongs to `owner_id` and to `collection`.

    Otherwise raise NotFoundError, so that another owner's item is indistinguishable from a nonexistent one.
    """
    if item is None or (item.owner_id, item.collection) != (owner_id, collection):
        raise NotFoundError("not_found", f"You have no {collection.singular_name} with the id {item_id[:80]!r}.")
    return item


class ItemRepository:
    """Queries on the `items` table. State transitions of queued items are in `LeaseManager`."""

    def __init__(self, database: Engine, owners: OwnerRepository, max_queued_jobs: int) -> None:
        self._database = database
        self._owners = owners
        self._max_queued_jobs = max_queued_jobs

    def add(self, item: Item, work_request: WorkRequest | None = None) -> Item:
        """Insert and return `item`, or return the existing item with the same idempotency key.

        A queued item needs a `work_request`. Raise TooLargeError or QueueFullError if the owner is over a limit.
        """
        with self._database.begin() as connection:
            lock_owner(connection, item.owner_id)
            if existing := _find_by_idempotency_key(
                connection, item.owner_id, item.idempotency_key, item.request_sha256
            ):
                return existing
            check_quota(self._owners.get_remaining_quota(connection, item.owner_id), item.size_bytes)
            if item.collection is Collection.JOBS:
                self._check_queued_job_count(connection, item.owner_id)
            insert_item(connection, item)
            if work_request:
                _insert_work_request(connection, item.id, work_request)
        return item

    def find_by_idempotency_key(self, owner_id: int, idempotency_key: str | None, request_sha256: str) -> Item | None:
        """Return the item that a previous request with `idempotency_key` created, if any.

        Raise InvalidInputError if that request's hash differs from `request_sha256`.
        """
        with self._database.connect() as connection:
            return _find_by_idempotency_key(connection, owner_id, idempotency_key, request_sha256)

    def get_request_quota(self, owner_id: int, idempotency_key: str | None) -> int | None:
        """Return how many bytes a request may upload.

        None means no limit: the owner has no quota, or the request repeats a previous one and so stores nothing.
        """
        parameters = {"owner": owner_id, "key": idempotency_key}
        with self._database.connect() as connection:
            if idempotency_key and connection.execute(_SELECT_BY_IDEMPOTENCY_KEY, parameters).first():
                return None
            return self._owners.get_remaining_quota(connection, owner_id)

    def find(self, item_id: str) -> Item | None:
        """Return the item `item_id` regardless of its owner, or None."""
        with self._database.connect() as connection:
            return find_items(connection, [item_id]).get(item_id)

    def get(self, owner_id: int, collection: Collection, item_id: str) -> Item:
        """Return the item `item_id`. Raise NotFoundError unless it belongs to `owner_id` and to `collection`."""
        return require_owned_item(self.find(item_id), owner_id, collection, item_id)

    def get_spec_json(self, item_id: str) -> str:
        """Return the full spec of `item_id` as JSON, or "null" if it has none."""
        with self._database.connect() as connection:
            return connection.scalar(select(specs.c.json).where(specs.c.item_id == item_id)) or "null"

    def search(self, owner_id: int, collection: Collection, query: ItemQuery) -> list[Item]:
        """Return the owner's items in `collection` that match `query`, newest first.

        The statement scans one index backwards, so its cost does not depend on the number of stored items.
        """
        statement, scanned_table, id_column = select(items), items, items.c.id
        for name, value in query.labels.items():
            label = schema.labels.alias()
            statement = statement.join(label, label.c.item_id == items.c.id)
            statement = statement.where(label.c.name == name, label.c.value == value)
            if scanned_table is items:
                scanned_table, id_column = label, label.c.item_id  # type: ignore[assignment]
        statement = statement.where(scanned_table.c.owner_id == owner_id, scanned_table.c.collection == collection)
        if query.statuses:
            statement = statement.where(items.c.status.in_(query.statuses))
        if query.kind:
            statement = statement.where(items.c.kind == query.kind)
        if query.before_id:
            statement = statement.where(id_column < query.before_id)
        with self._database.connect() as connection:
            rows = connection.execute(statement.order_by(id_column.desc()).limit(query.limit))
            return [Item.from_row(row) for row in rows]

    def list_finished_before(self, timestamp: float, limit: int) -> list[Item]:
        """Return up to `limit` items that finished before the Unix `timestamp` and that no active job uses."""
        is_unused = ~select(uses.c.job_id).where(uses.c.input_id == items.c.id).exists()
        with self._database.connect() as connection:
            rows = connection.execute(select(items).where(items.c.finished_at < timestamp, is_unused).limit(limit))
            return [Item.from_row(row) for row in rows]

    def delete(self, item: Item) -> None:
        """Delete the row of `item` and mark its blobs as garbage.

        Raise ConflictError if it is an active job or the input of one.
        """
        if item.collection is Collection.JOBS and item.status in ACTIVE_STATUSES:
            raise ConflictError("in_use", f"The job is {item.status}. Cancel it first, or wait for it to finish.")
        try:
            with self._database.begin() as connection:
                if connection.execute(delete(items).where(items.c.id == item.id)).rowcount:
                    mark_as_garbage(connection, item.id)
        except IntegrityError as error:
            raise ConflictError(
                "in_use",
                f"This {item.collection.singular_name} is an input of a queued or running job. "
                "Cancel that job, or wait for it to finish.",
            ) from error

    def _check_queued_job_count(self, connection: Connection, owner_id: int) -> None:
        queued_count = connection.execute(_COUNT_QUEUED_JOBS, {"owner": owner_id}).scalar_one()
        if queued_count >= self._max_queued_jobs:
            raise QueueFullError(
                "queue_full",
                f"You have {queued_count:,} queued jobs; the maximum is {self._max_queued_jobs:,} "
                "(COUNTWISE_MAX_QUEUED_JOBS). Retry later.",
            )


def _find_by_idempotency_key(
    connection: Connection, owner_id: int, idempotency_key: str | None, request_sha256: str | None
) -> Item | None:
    if idempotency_key is None:
        return None
    row = connection.execute(_SELECT_BY_IDEMPOTENCY_KEY, {"owner": owner_id, "key": idempotency_key}).first()
    if row is None:
        return None
    if row.request_sha256 != request_sha256:
        detail = "This Idempotency-Key was used for a different request. Use a new key for each new request."
        raise InvalidInputError("idempotency_key_reused", detail)
    return Item.from_row(row)


def _insert_work_request(connection: Connection, item_id: str, request: WorkRequest) -> None:
    connection.execute(insert(specs), {"item_id": item_id, "json": request.spec_json})
    if request.webhook_url:
        connection.execute(insert(webhooks), {"job_id": item_id, "url": request.webhook_url, "attempts": 0})
    if request.input_ids:
        rows = [{"job_id": item_id, "input_id": input_id} for input_id in request.input_ids]
        try:
            connection.execute(insert(uses), rows)
        except IntegrityError as error:
            raise NotFoundError("not_found", "An input of this job was deleted during its submission.") from error
