"""The main function of a worker process."""

import socket
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import OperationalError

from countwise_store.scratch import create_locked_directory
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.jobs.attempts import AttemptExecutor
from countwise_workers.processes.memory_budget import MemoryReservation
from countwise_workers.processes.runner import Runner
from countwise_workers.queue.broker import Broker, Queue
from countwise_workers.queue.consumer import consume_queue, warm_up_consumer


def run_worker(
    settings: Settings, queue: Queue, runner_request_socket: socket.socket, memory_reservation: MemoryReservation
) -> None:
    """Process the items of `queue` one at a time until SIGTERM, in runners requested on `runner_request_socket`."""
    memory_reservation.release()  # that of a killed predecessor
    store, broker = Store(settings), Broker(settings, consumed_queue=queue)
    start_runner = partial(Runner, runner_request_socket, queue)
    warm_up_consumer(broker)
    start_runner().kill()  # blocks until the supervisor has loaded the kernels
    # The directory's lock tells this machine's maintenance process that the worker is alive.
    with create_locked_directory(settings.make_private_directory("run", "workers", queue)) as worker_directory:
        worker_name = worker_directory.name
        executor = AttemptExecutor(store, worker_name, queue, start_runner, memory_reservation)
        record_heartbeat = partial(store.heartbeats.record, worker_name, queue)
        try:
            consume_queue(broker, queue, executor, worker_name=worker_name, on_ready=record_heartbeat)
        finally:
            with suppress(OperationalError):
                store.heartbeats.remove([worker_name])
