"""Periodic tasks: recovery from failures, webhook delivery, heartbeats and cleanup.

Any number of processes can run them concurrently.
"""

import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import structlog
from sqlalchemy.exc import OperationalError

from countwise_engine.errors import ConflictError
from countwise_store.database.connection import checkpoint_sqlite
from countwise_store.database.deliveries import Delivery
from countwise_store.database.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from countwise_store.errors import classify_error
from countwise_store.notifications import notify
from countwise_store.scratch import is_abandoned, remove_abandoned_directories
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_store.uploads import remove_expired_uploads
from countwise_workers.queue.broker import Broker, Queue

_POLL_INTERVAL_SECONDS = 0.5
_CLEANUP_INTERVAL_SECONDS = 2
_MAX_CONCURRENT_DELIVERIES = 128
_SECONDS_PER_DAY = 86_400

log = structlog.get_logger()


def run_maintenance(settings: Settings) -> None:
    """Run the periodic tasks forever. Each has its own thread, so a hung broker or bucket blocks no other task."""
    os.nice(10)  # requests take precedence
    tasks = _MaintenanceTasks(settings)
    schedule: list[tuple[Callable[[], None], float]] = [
        (tasks.recover_items, _POLL_INTERVAL_SECONDS),
        (tasks.resend_messages, _POLL_INTERVAL_SECONDS),
        (tasks.deliver_webhooks, _POLL_INTERVAL_SECONDS),
        (tasks.record_heartbeats, HEARTBEAT_INTERVAL_SECONDS),
        (tasks.clean_up_storage, _CLEANUP_INTERVAL_SECONDS),
    ]
    with ThreadPoolExecutor(len(schedule)) as executor:
        for task, interval_seconds in schedule:
            executor.submit(_run_periodically, task, interval_seconds)


def release_dead_workers(store: Store) -> None:
    """Requeue the items of this machine's dead workers immediately, without waiting for their leases to expire."""
    abandoned_directories = list(filter(is_abandoned, store.settings.list_worker_directories()))
    if not abandoned_directories:
        return
    worker_names = [directory.name for directory in abandoned_directories]
    for item in store.leases.list_running_items():
        if item.worker in worker_names:
            store.leases.record_crash(item, "its worker was killed")
            log.warning("worker_died", item_id=item.id)
    store.heartbeats.remove(worker_names)
    for directory in abandoned_directories:
        shutil.rmtree(directory, ignore_errors=True)


class _MaintenanceTasks:
    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._broker = Broker(settings)
        self._delivery_executor = ThreadPoolExecutor(_MAX_CONCURRENT_DELIVERIES)
        self._pending_deliveries: dict[Future[None], Delivery] = {}

    def recover_items(self) -> None:
        """Requeue or fail the running items whose worker is dead or whose lease has expired."""
        release_dead_workers(self._store)
        for item in self._store.leases.list_running_items():
            if item.due_at and item.due_at < time.time():
                self._store.leases.record_crash(item, "its worker's lease expired")
                notify(self._store.completion_fifo)
                log.warning("lease_expired", item_id=item.id)

    def resend_messages(self) -> None:
        """Send a message for each queued item that the broker has none for."""
        for queue in self._store.leases.list_queues_with_overdue_items():
            for item_id in self._store.leases.claim_ids_to_resend(queue, self._broker.count_messages(queue)):
                self._broker.send_message(item_id, queue)

    def deliver_webhooks(self) -> None:
        """Start the due deliveries, up to the concurrency limit."""
        pending = {future: delivery for future, delivery in self._pending_deliveries.items() if not future.done()}
        for delivery in self._store.deliveries.claim_due(_MAX_CONCURRENT_DELIVERIES - len(pending), pending.values()):
            from countwise_workers.jobs.webhooks import deliver_webhook  # it loads httpx

            pending[self._delivery_executor.submit(deliver_webhook, self._store, delivery)] = delivery
        self._pending_deliveries = pending

    def record_heartbeats(self) -> None:
        """Record a heartbeat for each running worker on this machine."""
        for queue in Queue:
            for directory in self._store.settings.list_worker_directories(queue.value):
                if not is_abandoned(directory):
                    self._store.heartbeats.record(directory.name, queue)
        self._store.heartbeats.remove_expired()

    def clean_up_storage(self) -> None:
        """Remove abandoned scratch directories, garbage blobs, stale cached blobs and expired items."""
        store = self._store
        remove_abandoned_directories(store.blobs.scratch_root)  # first, because the other steps fail on a full disk
        store.disk_reserve.acquire()
        with suppress(OperationalError):  # on a full disk, the next steps may free space
            checkpoint_sqlite(store.database)
        store.collect_garbage()
        remove_expired_uploads(store)
        store.blobs.evict_cached_blobs(lambda item_id: store.items.find(item_id) is not None)
        if retention_days := store.settings.retention_days:
            for item in store.items.list_finished_before(time.time() - retention_days * _SECONDS_PER_DAY, limit=200):
                with suppress(ConflictError):
                    store.delete_item(item)
                    log.info("item_expired", item_id=item.id)


def _run_periodically(task: Callable[[], None], interval_seconds: float) -> None:
    while True:
        try:
            task()
        except Exception as error:
            with structlog.contextvars.bound_contextvars(task=task.__name__):
                if classify_error(error) is None:  # it logs the cause of an error that it knows
                    log.exception("periodic_task_failed")
            time.sleep(1)
        time.sleep(interval_seconds)
