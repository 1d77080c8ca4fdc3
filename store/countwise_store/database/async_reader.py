"""Read the database from an event loop without a thread: handing the GIL to one costs more than a short query."""

from collections.abc import Callable

from sqlalchemy import Connection, Engine


class AsyncReader:
    """Runs short, read-only queries on `database`, or for PostgreSQL on asyncio connections to the same server."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self._async_database = None
        if database.dialect.name == "postgresql":
            from countwise_store.database.postgres import create_async_postgres_engine  # loads psycopg

            self._async_database = create_async_postgres_engine(database.url)

    async def run_query[Argument, Result](
        self, query: Callable[[Connection, Argument], Result], argument: Argument
    ) -> Result:
        """Return `query(connection, argument)`. SQLite is read synchronously, as its readers don't wait for writers."""
        if self._async_database is None:
            with self._database.connect() as connection:
                return query(connection, argument)
        async with self._async_database.connect() as async_connection:
            return await async_connection.run_sync(query, argument)

    async def close(self) -> None:
        """Close the asyncio connections."""
        if self._async_database is not None:
            await self._async_database.dispose()
