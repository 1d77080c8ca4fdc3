"""Connect to PostgreSQL, directly or through PgBouncer, with a timeout on every response."""

import math
import time
from typing import Any, override

import psycopg
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import InvalidatePoolError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry

_DRIVER_NAME = "postgresql+psycopg"
_CONNECT_TIMEOUT_SECONDS = 5
_RESPONSE_TIMEOUT_SECONDS = 8
_MAX_IDLE_SECONDS_WITHOUT_PING = 0.5
_ENGINE_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "pool_use_lifo": True,
    "pool_timeout": _CONNECT_TIMEOUT_SECONDS,
    # No prepared statements: PgBouncer may run each transaction on a different server connection.
    "connect_args": {"connect_timeout": _CONNECT_TIMEOUT_SECONDS, "prepare_threshold": None},
}


class TimeoutConnection(psycopg.Connection[Any]):
    """Fails if the server doesn't respond within `response_timeout` seconds.

    A frozen server neither enforces `statement_timeout` nor fails TCP keepalives, so the client must time out.
    """

    response_timeout: float | None = _RESPONSE_TIMEOUT_SECONDS

    @override
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Drive one exchange with the server. If that is interrupted by the timeout, close the connection."""
        try:
            return super().wait(gen, interval, timeout or self.response_timeout)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self.close()
            raise


class _AsyncTimeoutConnection(psycopg.AsyncConnection[Any]):
    """The asyncio counterpart of `TimeoutConnection`."""

    @override
    async def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return await super().wait(gen, interval, timeout or TimeoutConnection.response_timeout)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                await self.close()
            raise


def create_postgres_engine(url: URL) -> Engine:
    """Create the engine for `url`, whichever driver it names."""
    database = create_engine(url.set(drivername=_DRIVER_NAME), **_ENGINE_OPTIONS)

    @event.listens_for(database, "do_connect")
    def connect(_dialect: object, _record: object, arguments: Any, keywords: Any) -> TimeoutConnection:
        return TimeoutConnection.connect(*arguments, **keywords)

    _ping_idle_connections(database)
    return database


def create_async_postgres_engine(url: URL) -> AsyncEngine:
    """Create an asyncio engine for `url`. It autocommits, which saves two round trips per query."""
    database = create_async_engine(url.set(drivername=_DRIVER_NAME), isolation_level="AUTOCOMMIT", **_ENGINE_OPTIONS)

    @event.listens_for(database.sync_engine, "do_connect")
    def select_connection_class(_dialect: object, _record: object, _arguments: Any, keywords: Any) -> None:
        keywords["async_creator_fn"] = _AsyncTimeoutConnection.connect

    _ping_idle_connections(database.sync_engine)
    return database


def _ping_idle_connections(database: Engine) -> None:
    """Replace connections that were lost while idle. `pool_pre_ping` would add a round trip to busy ones too."""

    @event.listens_for(database, "checkin")
    def record_checkin_time(_connection: object, entry: ConnectionPoolEntry) -> None:
        entry.info["checkin_time"] = time.monotonic()

    @event.listens_for(database, "checkout")
    def ping_if_idle(connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
        if time.monotonic() - entry.info.get("checkin_time", math.inf) > _MAX_IDLE_SECONDS_WITHOUT_PING:
            try:
                database.dialect.do_ping(connection)
            except psycopg.OperationalError as error:
                raise InvalidatePoolError from error
