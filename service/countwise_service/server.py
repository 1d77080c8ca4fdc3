"""The entry point of the API process."""

import resource
from functools import partial
from typing import Any

import uvicorn

from countwise_service.app import create_app
from countwise_service.completion import CompletionWatcher
from countwise_service.concurrency import AdmissionLimiter, ConnectionLimits
from countwise_service.context import Services
from countwise_service.metrics import Metrics
from countwise_service.protocol import HttpProtocol
from countwise_service.runner_pools import RunnerPools
from countwise_service.running_digests import RunningDigests
from countwise_store.database.async_reader import AsyncReader
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.processes.supervisor import resume_garbage_collection
from countwise_workers.queue.broker import Broker


def run_api(settings: Settings, host: str, port: int, runner_pools: RunnerPools) -> None:
    """Serve the API on `host` and `port` until a signal stops it."""
    _, max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_descriptors, max_descriptors))
    limits = ConnectionLimits.from_descriptor_limit(max_descriptors)
    protocol: Any = partial(
        HttpProtocol, timeout_seconds=settings.max_idle_seconds, max_connections=limits.max_connections
    )
    store = Store(settings)
    reader = AsyncReader(store.database)
    services = Services(
        store=store,
        reader=reader,
        broker=Broker(settings),
        completion_watcher=CompletionWatcher(store, reader),
        metrics=Metrics(store),
        request_limiter=AdmissionLimiter(limits.max_requests, "requests"),
        upload_limiter=AdmissionLimiter(limits.max_uploads, "uploads"),
        running_digests=RunningDigests(store),
        runner_pools=runner_pools,
    )
    config = uvicorn.Config(
        create_app(services),
        host=host,
        port=port,
        log_config=None,
        access_log=False,
        server_header=False,
        http=protocol,
        ws="none",
        timeout_keep_alive=75,  # longer than clients' idle timeouts, so that the client closes the connection
        timeout_graceful_shutdown=round(settings.shutdown_seconds),
    )
    server = uvicorn.Server(config)
    services.completion_watcher.is_shutting_down = lambda: server.should_exit
    resume_garbage_collection()
    server.run()
