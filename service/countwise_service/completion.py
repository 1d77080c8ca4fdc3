"""Long polling: suspend requests until their items finish."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from countwise_service.batch_loader import BatchLoader
from countwise_store.database.async_reader import AsyncReader
from countwise_store.database.items import Item, filter_active_ids, find_items, require_owned_item
from countwise_store.database.schema import ACTIVE_STATUSES, Collection
from countwise_store.notifications import FifoListener
from countwise_store.store import Store


class CompletionWatcher:
    """Wakes the requests whose items have finished, using one query for all of them."""

    def __init__(self, store: Store, reader: AsyncReader) -> None:
        self._store = store
        self._reader = reader
        self._item_loader = BatchLoader(partial(reader.run_query, find_items))
        self._item_ids_by_event: dict[asyncio.Event, str] = {}
        # Workers on other machines can't write to the FIFO, so a scaled-out service polls more often.
        self._poll_interval_seconds = 0.025 if store.settings.broker_url else 0.25
        self.is_shutting_down: Callable[[], bool] = lambda: False

    async def wait_for_item(self, owner_id: int, collection: Collection, item_id: str, timeout: float) -> Item:
        """Return the owner's item once it has finished, `timeout` seconds have passed, or the server shuts down."""
        if not timeout:
            return await self._load_item(owner_id, collection, item_id)
        finished = asyncio.Event()
        self._item_ids_by_event[finished] = item_id  # before the first read, so that no completion is missed
        try:
            item = await self._load_item(owner_id, collection, item_id)
            if item.status not in ACTIVE_STATUSES:
                return item
            with suppress(TimeoutError):
                await asyncio.wait_for(finished.wait(), timeout)
            return await self._load_item(owner_id, collection, item_id)
        finally:
            del self._item_ids_by_event[finished]

    async def run(self) -> None:
        """Check the awaited items after each FIFO notification and each poll interval, until cancelled."""
        notified, listener = asyncio.Event(), FifoListener(self._store.completion_fifo)

        def handle_notification() -> None:
            listener.drain()
            notified.set()

        asyncio.get_running_loop().add_reader(listener.fileno(), handle_notification)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(notified.wait(), self._poll_interval_seconds)
            notified.clear()
            with suppress(SQLAlchemyError):  # the next iteration retries
                await self._wake_waiters()

    async def _load_item(self, owner_id: int, collection: Collection, item_id: str) -> Item:
        return require_owned_item(await self._item_loader.load(item_id), owner_id, collection, item_id)

    async def _wake_waiters(self) -> None:
        if waiters := dict(self._item_ids_by_event):
            active_ids = await self._reader.run_query(filter_active_ids, set(waiters.values()))
            for finished, item_id in waiters.items():
                if item_id not in active_ids or self.is_shutting_down():
                    finished.set()
