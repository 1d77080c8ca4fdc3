"""A Celery worker that consumes one queue, one message at a time."""

import signal
from collections.abc import Callable
from importlib import import_module
from typing import Protocol

from celery.exceptions import WorkerShutdown
from celery.worker import state

from countwise_workers.queue.broker import TASK_NAME, Broker, Queue


class ItemProcessor(Protocol):
    """Handles the messages that a consumer receives."""

    @property
    def is_busy(self) -> bool:
        """Whether `process_message` is running."""

    @property
    def is_stopping(self) -> bool:
        """Whether `request_stop` has been called."""

    def process_message(self, item_id: str) -> None:
        """Process the message that was sent for the item `item_id`, and return when done."""

    def request_stop(self) -> None:
        """Make a running `process_message` return soon. Called from a signal handler."""


def warm_up_consumer(broker: Broker) -> None:
    """Import the parts of Celery that `consume_queue` would otherwise load as it starts."""
    broker.warm_up()
    for name in ("app.control", "concurrency.solo", "worker.components", "worker.consumer", "worker.strategy"):
        import_module(f"celery.{name}")


def consume_queue(
    broker: Broker, queue: Queue, processor: ItemProcessor, *, worker_name: str, on_ready: Callable[[], None]
) -> None:
    """Pass each message of `queue` to `processor` until SIGTERM. Call `on_ready` once connected to the broker."""

    def handle_sigterm(*_arguments: object) -> None:
        processor.request_stop()
        state.should_stop = 0  # the exit code; Celery checks it between messages
        if not processor.is_busy:
            raise WorkerShutdown(0)

    def handle_message(item_id: str) -> None:
        if not processor.is_stopping:
            processor.process_message(item_id)

    broker.app.task(name=TASK_NAME, lazy=False, shared=False)(handle_message)
    controller = broker.app.WorkController(
        pool_cls="solo",
        concurrency=1,
        queues=[queue],
        hostname=worker_name,
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        ready_callback=lambda _consumer: on_ready(),
    )
    signal.signal(signal.SIGTERM, handle_sigterm)
    controller.start()
