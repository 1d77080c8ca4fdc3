"""Owners, their API keys and their storage quotas."""

import base64
import hashlib
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, Engine, bindparam, func, insert, select, update

from countwise_engine.errors import TooLargeError
from countwise_store.database.schema import items, keys, owners
from countwise_store.errors import NotFoundError

# Owns the items that are stored while no key exists, and takes the owner name of the first key.
FIRST_OWNER_ID = 1

_SELECT_VALID_KEYS = select(keys.c.sha256, keys.c.owner_id).where(
    keys.c.sha256.in_(bindparam("digests")), keys.c.revoked_at.is_(None)
)
_SELECT_ANY_KEY = select(keys.c.id).limit(1)
_SELECT_QUOTA = select(owners.c.quota_bytes).where(owners.c.id == bindparam("owner"))
_LOCK_OWNER = update(owners).where(owners.c.id == bindparam("owner")).values(quota_bytes=owners.c.quota_bytes)


@dataclass(frozen=True)
class ApiKey:
    """The metadata of a key, whose secret is not stored. Times are Unix timestamps."""

    id: str
    owner: str
    created_at: float
    revoked_at: float | None


@dataclass(frozen=True, kw_only=True)
class StorageUsage:
    """The total size of an owner's items, and the quota (None if unlimited)."""

    stored_bytes: int
    quota_bytes: int | None


def insert_first_owner(connection: Connection) -> None:
    """Insert the owner of all items that are created before the first key, which then names this owner."""
    connection.execute(insert(owners).values(id=FIRST_OWNER_ID, webhook_secret=_generate_webhook_secret()))


def lock_owner(connection: Connection, owner_id: int) -> None:
    """Lock the owner's row until the transaction ends, which serializes additions to the owner's items."""
    connection.execute(_LOCK_OWNER, {"owner": owner_id})


def has_ever_had_keys(connection: Connection) -> bool:
    """Return whether any key exists, even a revoked one."""
    return connection.scalar(_SELECT_ANY_KEY) is not None


def find_owner_ids(connection: Connection, api_keys: Collection[str]) -> dict[str, int]:
    """Map each valid key in `api_keys` to its owner's id. Unknown and revoked keys are omitted."""
    keys_by_digest = {_hash_key(key): key for key in api_keys}
    rows = connection.execute(_SELECT_VALID_KEYS, {"digests": list(keys_by_digest)})
    return {keys_by_digest[row.sha256]: row.owner_id for row in rows}


def check_quota(remaining_bytes: int | None, required_bytes: int) -> None:
    """Raise TooLargeError if `required_bytes` exceeds `remaining_bytes`, which is None without a quota."""
    if remaining_bytes is not None and required_bytes > remaining_bytes:
        raise TooLargeError(
            "quota_exceeded",
            f"Storing this requires {required_bytes:,} bytes, but only {max(remaining_bytes, 0):,} bytes of your "
            "storage quota remain. Delete some items.",
        )


class OwnerRepository:
    """Queries on the `owners` and `keys` tables. `default_quota_bytes` applies to owners without their own quota."""

    def __init__(self, database: Engine, default_quota_bytes: int | None) -> None:
        self._database = database
        self._default_quota_bytes = default_quota_bytes

    def create_key(self, owner_name: str, key: str | None = None) -> str:
        """Register `key`, or a random one, for `owner_name`, creating the owner if necessary. Return the key.

        A key that is already registered is left unchanged, even if it is revoked.
        """
        key = key or f"cw_{secrets.token_urlsafe(32)}"
        digest = _hash_key(key)
        with self._database.begin() as connection:
            lock_owner(connection, FIRST_OWNER_ID)
            if connection.scalar(select(keys.c.id).where(keys.c.sha256 == digest)):
                return key
            connection.execute(update(owners).where(owners.c.name.is_(None)).values(name=owner_name))
            owner_id = connection.scalar(select(owners.c.id).where(owners.c.name == owner_name))
            if owner_id is None:
                owner_id = connection.execute(select(func.max(owners.c.id))).scalar_one() + 1
                owner_row = {"id": owner_id, "name": owner_name, "webhook_secret": _generate_webhook_secret()}
                connection.execute(insert(owners), owner_row)
            key_row = {"id": digest[:12], "owner_id": owner_id, "sha256": digest, "created_at": time.time()}
            connection.execute(insert(keys), key_row)
        return key

    def list_keys(self) -> list[ApiKey]:
        """List all keys, including revoked ones, oldest first."""
        query = select(keys.c.id, owners.c.name, keys.c.created_at, keys.c.revoked_at).join(owners)
        with self._database.connect() as connection:
            return [ApiKey(*row) for row in connection.execute(query.order_by(keys.c.created_at))]

    def revoke_key(self, key_id: str) -> None:
        """Revoke the key `key_id`; repeating this has no effect. Raise NotFoundError for an unknown id."""
        revoked_at = func.coalesce(keys.c.revoked_at, time.time())
        with self._database.begin() as connection:
            if not connection.execute(update(keys).where(keys.c.id == key_id).values(revoked_at=revoked_at)).rowcount:
                # The value is not quoted, because it may be a secret key that was passed by mistake.
                raise NotFoundError("not_found", "No key has this id. `countwise keys list` prints the ids.")

    def get_webhook_secret(self, owner_id: int) -> str:
        """Return the secret that signs the owner's webhook requests."""
        with self._database.connect() as connection:
            return connection.execute(select(owners.c.webhook_secret).where(owners.c.id == owner_id)).scalar_one()

    def rotate_webhook_secret(self, owner_id: int) -> str:
        """Replace the owner's webhook secret, and return the new one."""
        secret = _generate_webhook_secret()
        with self._database.begin() as connection:
            connection.execute(update(owners).where(owners.c.id == owner_id).values(webhook_secret=secret))
        return secret

    def set_quota(self, owner_name: str, quota_bytes: int | None) -> None:
        """Set the quota of `owner_name`; None restores the default. Raise NotFoundError for an unknown name."""
        statement = update(owners).where(owners.c.name == owner_name).values(quota_bytes=quota_bytes)
        with self._database.begin() as connection:
            if not connection.execute(statement).rowcount:
                detail = f"No owner is named {owner_name!r}. `countwise keys list` prints the names."
                raise NotFoundError("not_found", detail)

    def get_usage(self, owner_id: int) -> StorageUsage:
        """Return the owner's stored bytes and quota."""
        with self._database.connect() as connection:
            stored_bytes = _sum_item_sizes(connection, owner_id)
            return StorageUsage(stored_bytes=stored_bytes, quota_bytes=self._get_quota(connection, owner_id))

    def get_remaining_quota(self, connection: Connection, owner_id: int) -> int | None:
        """Return how many more bytes the owner may store, as seen by `connection`, or None without a quota."""
        quota_bytes = self._get_quota(connection, owner_id)
        return None if quota_bytes is None else quota_bytes - _sum_item_sizes(connection, owner_id)

    def _get_quota(self, connection: Connection, owner_id: int) -> int | None:
        quota_bytes = connection.scalar(_SELECT_QUOTA, {"owner": owner_id})
        return self._default_quota_bytes if quota_bytes is None else quota_bytes


def _sum_item_sizes(connection: Connection, owner_id: int) -> int:
    return int(connection.scalar(select(func.sum(items.c.size_bytes)).where(items.c.owner_id == owner_id)) or 0)


def _hash_key(key: str) -> str:
    # Keys are long and random, so a slow password hash would add no security.
    return hashlib.sha256(key.encode()).hexdigest()


def _generate_webhook_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
