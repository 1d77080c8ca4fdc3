"""Connect to SQLite or PostgreSQL."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, create_engine, event, make_url
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_fixed

from countwise_formats.limits import MIB
from countwise_store.errors import ConfigurationError, UnavailableError, classify_error
from countwise_store.machine import is_on_network_file_system
from countwise_store.settings import Settings

SQLITE_FILENAME = "records.sqlite"

_MIN_SQLITE_VERSION = (3, 25)  # for window functions
_SQLITE_LOG_BYTES = 8 * MIB  # twice the size at which SQLite checkpoints its write-ahead log
_MIGRATION_LOCK_KEY = 0x636F756E74  # "count" in ASCII; any key that no other application uses


def open_database(settings: Settings) -> Engine:
    """Create the engine for `settings.database_url`, or by default for an SQLite file in `settings.data_dir`."""
    default_url = f"sqlite:///{settings.make_private_directory() / SQLITE_FILENAME}"
    url = make_url(settings.database_url.get_secret_value() if settings.database_url else default_url)
    if url.get_backend_name() != "sqlite":
        from countwise_store.database.postgres import create_postgres_engine  # only PostgreSQL needs to load psycopg

        return create_postgres_engine(url)
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        detail = f"This Python has SQLite {sqlite3.sqlite_version}; countwise needs 3.25 or later."
        raise ConfigurationError("old_sqlite", detail)
    # IMMEDIATE takes the write lock at BEGIN, so concurrent writers wait instead of failing to upgrade a read lock.
    connect_args = {"timeout": 30, "isolation_level": "IMMEDIATE"}
    # Query parameters contain sample names; `hide_parameters` keeps them out of error messages and logs.
    database = create_engine(url, hide_parameters=True, pool_size=16, max_overflow=-1, connect_args=connect_args)
    event.listen(database, "connect", _configure_sqlite)
    return database


def checkpoint_sqlite(database: Engine) -> None:
    """Move SQLite's write-ahead log into the database file, so that later writes reuse the log's disk space."""
    if database.dialect.name == "sqlite":
        with database.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")


def preallocate_sqlite_log(database: Engine) -> None:
    """Extend SQLite's write-ahead log, if there is one, so that rows can be deleted after the disk has filled.

    Unlike free space, the log's blocks can't be taken by another program. SQLite ignores the trailing zeros.
    """
    log_path = Path(f"{database.url.database}-wal")
    if database.dialect.name == "sqlite" and log_path.exists() and log_path.stat().st_size < _SQLITE_LOG_BYTES:
        with database.connect() as connection:
            # The write lock is needed on file systems where the C library emulates fallocate by writing zeros.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            with log_path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, _SQLITE_LOG_BYTES)


def is_transient_error(error: BaseException) -> bool:
    """Return whether the database operation that raised `error` may succeed when retried, and log the cause."""
    return isinstance(classify_error(error), UnavailableError)


@retry(retry=retry_if_exception(is_transient_error), stop=stop_after_attempt(30), wait=wait_fixed(0.5), reraise=True)
def wait_for_server(database: Engine) -> None:
    """Retry until PostgreSQL accepts a connection: after a reboot, it may start a few seconds after this process."""
    if database.dialect.name == "postgresql":
        database.connect().close()


@contextmanager
def lock_database(database: Engine) -> Iterator[Connection]:
    """Yield a connection in a transaction, under a lock that serializes concurrently starting processes."""
    with database.connect() as connection:
        if database.dialect.name == "sqlite":
            _set_sqlite_modes(connection, Path(str(database.url.database)))
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # A migration can be slow. The caller disposes of this connection.
            connection.connection.driver_connection.response_timeout = None  # type: ignore[union-attr]
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_KEY})")
        yield connection
        connection.commit()


def _set_sqlite_modes(connection: Connection, database_path: Path) -> None:
    # A write-ahead log needs shared memory, so two machines would corrupt it. A rollback journal needs only file locks.
    journal_mode = "DELETE" if is_on_network_file_system(database_path) else "WAL"
    # Unlike a transaction, a change of journal mode doesn't wait for other connections, so it needs a lock.
    with Path(f"{database_path}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not connection.exec_driver_sql("PRAGMA auto_vacuum").scalar():  # setting it writes, even on a full disk
            connection.exec_driver_sql("PRAGMA auto_vacuum=FULL")
        connection.exec_driver_sql(f"PRAGMA journal_mode={journal_mode}")


def _configure_sqlite(connection: sqlite3.Connection, _connection_record: object) -> None:
    connection.executescript(
        f"PRAGMA foreign_keys=ON; PRAGMA synchronous=FULL; PRAGMA journal_size_limit={_SQLITE_LOG_BYTES}"
    )
