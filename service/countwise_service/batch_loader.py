"""Load database rows by key from the event loop, with one query for all concurrent requests."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping

_BATCH_DELAY_SECONDS = 0.005  # under load, back-to-back queries would take most of the CPU time that requests need


class BatchLoader[RowT]:
    """Batches concurrent `load` calls into one call of `query_rows`, which maps keys to the rows that exist."""

    def __init__(self, query_rows: Callable[[Collection[str]], Awaitable[Mapping[str, RowT]]]) -> None:
        self._query_rows = query_rows
        self._query_lock = asyncio.Lock()
        self._pending_keys: set[str] = set()
        self._next_query: asyncio.Task[Mapping[str, RowT]] | None = None

    async def load(self, key: str) -> RowT | None:
        """Return the row for `key`, or None. The query starts after this call, so the result is never stale."""
        self._pending_keys.add(key)
        self._next_query = self._next_query or asyncio.create_task(self._run_query())
        return (await asyncio.shield(self._next_query)).get(key)

    async def _run_query(self) -> Mapping[str, RowT]:
        is_contended = self._query_lock.locked()
        async with self._query_lock:
            if is_contended:
                await asyncio.sleep(_BATCH_DELAY_SECONDS)
            keys, self._pending_keys, self._next_query = self._pending_keys, set(), None
            return await self._query_rows(keys)
