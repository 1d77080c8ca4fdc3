"""The SQL tables. A change here needs a migration in `migrations/versions`, and a new `REVISION`."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0002"  # of the last migration


class Collection(StrEnum):
    """The types of item. The values are stored, and appear in URLs."""

    MATRICES = "matrices"
    SHEETS = "sheets"
    ANNOTATIONS = "annotations"
    GENE_SETS = "gene-sets"
    MODELS = "models"
    JOBS = "jobs"
    UPLOADS = "uploads"  # resumable uploads that are not yet part of another item

    @property
    def singular_name(self) -> str:
        """The name of one item, which is also the prefix of its id."""
        return {Collection.MATRICES: "matrix", Collection.GENE_SETS: "gene_sets"}.get(self, self.removesuffix("s"))


class Status(StrEnum):
    """The state of a job or of a queued upload."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)

# All times are Unix timestamps in seconds, which SQLite and PostgreSQL store and compare identically.
metadata = MetaData()

owners = Table(
    "owners",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, unique=True),  # null for the first owner until the first key is created
    Column("webhook_secret", Text, nullable=False),
    Column("quota_bytes", BigInteger),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner_id", ForeignKey("owners.id"), nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

# The items of every `Collection`. A large upload is queued and leased to a worker in the same way as a job.
items = Table(
    "items",
    metadata,
    Column("id", Text, primary_key=True),  # sorts by creation time
    Column("owner_id", ForeignKey("owners.id"), nullable=False),
    Column("collection", Text, nullable=False),
    Column("kind", Text),
    Column("status", Text, nullable=False),
    Column("labels", JSON, nullable=False),
    Column("idempotency_key", Text),
    Column("request_sha256", Text),
    Column("sha256", Text, nullable=False),
    Column("details", JSON, nullable=False),  # the fields of the API response that depend on the collection
    Column("error", JSON(none_as_null=True)),
    Column("blob", Text),  # the name of the blob that holds its files
    Column("size_bytes", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("queue", Text),
    Column("worker", Text),
    Column("attempt", Integer, nullable=False),  # the fencing token against a worker whose lease has expired
    Column("crashes", Integer, nullable=False),
    Column("due_at", Double),  # queued: when its message may be resent; running: when the lease expires
    Column("retry_at", Double),  # queued again after an outage: the earliest time of its next attempt
    Column("stage", Text),
    Column("fraction", Double, nullable=False),
    UniqueConstraint("owner_id", "idempotency_key", name="items_idempotency"),
    Index("items_listed", "owner_id", "collection", "id"),
    Index("items_by_status", "owner_id", "collection", "status", "id"),
    Index("items_by_kind", "owner_id", "collection", "kind", "id"),
    Index("items_due", "status", "queue", "due_at"),
    Index("items_by_end", "finished_at"),
    Index("items_sized", "owner_id", "size_bytes"),
    Index("items_by_start", "owner_id", "queue", "started_at"),
)

# Separate from `items`, because a spec can contain a million p-values.
specs = Table(
    "specs",
    metadata,
    Column("item_id", ForeignKey("items.id", ondelete="CASCADE"), primary_key=True),
    Column("json", Text, nullable=False),
)

labels = Table(
    "labels",
    metadata,
    Column("item_id", ForeignKey("items.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("owner_id", Integer, nullable=False),
    Column("collection", Text, nullable=False),
    Index("labels_searched", "owner_id", "collection", "name", "value", "item_id"),
)

# The inputs of active jobs. The foreign key on `input_id` prevents their deletion.
uses = Table(
    "uses",
    metadata,
    Column("job_id", ForeignKey("items.id", ondelete="CASCADE"), primary_key=True),
    Column("input_id", ForeignKey("items.id"), primary_key=True),
    Index("uses_by_input", "input_id"),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("job_id", ForeignKey("items.id", ondelete="CASCADE"), primary_key=True),
    Column("url", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double),  # null until the job finishes, and again after the last attempt
    Column("delivered_at", Double),
    Column("last_outcome", Text),
    Index("webhooks_due", "due_at"),
)

# Blobs to remove. Storage is never swept for blobs without a row, so a wrong database URL can't destroy data.
garbage = Table("garbage", metadata, Column("blob", Text, primary_key=True))

# Backups in progress. Garbage is not collected while any row is unexpired.
retention_holds = Table(
    "retention_holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# Worker heartbeats.
workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
)
