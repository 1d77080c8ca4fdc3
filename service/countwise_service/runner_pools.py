"""The API's runners. This module doesn't import FastAPI, so that they can warm up while that is being loaded."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from countwise_engine.runtime.parallel import get_thread_count
from countwise_service.concurrency import create_owner_semaphores
from countwise_service.rendering import load_matplotlib
from countwise_service.submission import warm_up_submission
from countwise_store.settings import Settings
from countwise_workers.processes.pool import RunnerPool
from countwise_workers.processes.runner import Runner, RunnerContext


class FairRunnerPool:
    """Runs a limited number of calls of each owner at a time, and has one more runner, for another owner.

    The first runner is requested on `request_socket` at once, and executes `warm_up`.
    """

    def __init__(
        self, settings: Settings, request_socket: socket.socket, name: str, warm_up: Callable[[RunnerContext], None]
    ) -> None:
        calls_per_owner = min(max(get_thread_count(), 2), 8)
        self._pool = RunnerPool(settings, partial(Runner, request_socket, name), size=calls_per_owner + 1)
        self._semaphores = create_owner_semaphores(calls_per_owner)
        self._warm_up = self._pool.start_call(warm_up)

    async def call[Result](self, owner_id: int, function: Callable[[RunnerContext], Result]) -> Result:
        """Run the picklable `function` in a runner, after the earlier calls of `owner_id`."""
        # A second runner would repeat the warm-up's work. After a failed warm-up, the pool starts another anyway.
        if not self._warm_up.done():
            await asyncio.wait([asyncio.wrap_future(self._warm_up)])
        async with self._semaphores[owner_id]:
            return await self._pool.call(function)


@dataclass(frozen=True, kw_only=True)
class RunnerPools:
    """Separate pools, so that a slow report delays no upload, and a slow upload no submission."""

    short_call: FairRunnerPool  # checks and records specs, and formats blocks of table rows
    upload: FairRunnerPool  # parses small uploads
    render: FairRunnerPool  # writes plots, reports and workbooks


def start_runner_pools(settings: Settings, request_socket: socket.socket) -> RunnerPools:
    """Create the pools, whose runners are requested from the supervisor on `request_socket`."""
    return RunnerPools(
        short_call=FairRunnerPool(settings, request_socket, "call", warm_up_submission),
        upload=FairRunnerPool(settings, request_socket, "read", _do_nothing),
        render=FairRunnerPool(settings, request_socket, "write", load_matplotlib),
    )


def _do_nothing(_context: RunnerContext) -> None:
    """The supervisor has already warmed up the readers."""
