"""Start the API, workers or both under one supervisor."""

import ctypes
import gc
import socket
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address
from typing import NoReturn

import structlog

from countwise_engine.runtime.parallel import set_thread_count
from countwise_formats.limits import MIB
from countwise_store.database.owners import has_ever_had_keys
from countwise_store.errors import ConfigurationError
from countwise_store.machine import get_cpu_limit
from countwise_store.scratch import create_locked_directory, remove_abandoned_directories
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.jobs.maintenance import release_dead_workers, run_maintenance
from countwise_workers.logs import configure_logging
from countwise_workers.processes.memory_budget import create_memory_reservations
from countwise_workers.processes.runner import serve_calls
from countwise_workers.processes.supervisor import Supervisor, resume_garbage_collection
from countwise_workers.queue.broker import Queue
from countwise_workers.worker import run_worker

_COMPILER_NICENESS = 19  # a lower priority than that of runners, so that compiling doesn't slow down jobs
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of mallopt(3)

log = structlog.get_logger()


def launch_processes(
    settings: Settings, *, address: tuple[str, int] | None, queues: Sequence[str], only_kind: str | None = None
) -> NoReturn:
    """Supervise workers for `queues` and, unless `address` is None, an API on that (host, port), until shutdown.

    If `only_kind` is provided, the other job kinds are not available.
    """
    configure_logging(settings.log_level)
    set_thread_count(get_cpu_limit())
    _raise_malloc_thresholds()
    store = Store(settings)
    store.prepare()
    release_dead_workers(store)
    if address:
        with store.database.connect() as connection:
            _check_address(*address, has_keys=has_ever_had_keys(connection))
    store.database.dispose()  # Forked processes must not inherit open connections.

    supervisor = Supervisor(stop_timeout=settings.shutdown_seconds + 3)
    settings.services_directory.mkdir(exist_ok=True)
    remove_abandoned_directories(settings.services_directory)
    try:
        with create_locked_directory(settings.services_directory):
            _supervise_processes(supervisor, settings, address, queues, only_kind)
    finally:
        supervisor.kill_all()  # After an error, the interpreter would otherwise block on joining them at exit.


def _raise_malloc_thresholds() -> None:
    """Make this process and its children reuse freed arrays, whose pages would otherwise be faulted in again.

    The values are the largest that glibc's dynamic adjustment reaches.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 * MIB)


def _supervise_processes(
    supervisor: Supervisor,
    settings: Settings,
    address: tuple[str, int] | None,
    queues: Sequence[str],
    only_kind: str | None,
) -> NoReturn:
    # Each process is forked as soon as this one has loaded the modules that it inherits: the API after the job kinds,
    # whose specs it validates, and the runners after the kernels.
    request_socket = supervisor.runner_request_socket
    supervisor.keep_alive("chores", partial(run_maintenance, settings))
    worker_queues = list(map(Queue, queues)) * settings.concurrency
    reservations = create_memory_reservations(settings.max_total_memory, len(worker_queues))
    for queue, reservation in zip(worker_queues, reservations, strict=True):
        supervisor.keep_alive(f"worker-{queue}", partial(run_worker, settings, queue, request_socket, reservation))
    url = address and f"http://{address[0]}:{address[1]}"
    log.info("starting", url=url, data_dir=str(settings.data_dir))

    from countwise_workers.processes.warmup import load_libraries, warm_up_kernels

    load_libraries(only_kind)
    if address:
        supervisor.keep_alive("api", partial(_run_api, settings, *address, request_socket))
    warm_up_kernels(settings.warm_kinds if queues else [], supervisor, compiler_niceness=_COMPILER_NICENESS)
    resume_garbage_collection()
    log.info("started", docs=url and f"{url}/docs")
    supervisor.serve(partial(serve_calls, settings))


def _run_api(settings: Settings, host: str, port: int, runner_request_socket: socket.socket) -> None:
    gc.disable()  # `run_api` enables it again after the API's modules are imported.
    from countwise_service.runner_pools import start_runner_pools

    runner_pools = start_runner_pools(settings, runner_request_socket)  # they warm up during the next import
    from countwise_service.server import run_api

    run_api(settings, host, port, runner_pools)


def _check_address(host: str, port: int, *, has_keys: bool) -> None:
    """Raise ConfigurationError if the address can't be bound, or if it isn't loopback and no API key exists."""
    try:
        address_infos = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        if not has_keys and not all(ip_address(address[0]).is_loopback for *_, address in address_infos):
            raise ConfigurationError(
                "keys_needed",
                f"Without keys, anyone who can reach {host!r} could read the data. "
                "Run `countwise keys create NAME` with this service's --data-dir.",
            )
        family, *_, address = min(address_infos)
        socket.create_server(address, family=family).close()
    except OSError as error:
        detail = f"Can't listen on {host}:{port}; choose another --host or --port. {error.strerror}"
        raise ConfigurationError("bad_address", detail) from error
