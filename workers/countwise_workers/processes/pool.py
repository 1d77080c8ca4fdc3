"""A pool of runners for work that a request waits for."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from anyio import CapacityLimiter, to_thread

from countwise_store.errors import UnavailableError
from countwise_store.settings import Settings
from countwise_workers.processes.runner import ResourceLimits, Runner, RunnerContext, RunnerDiedError


class RunnerPool:
    """Runs up to `size` calls at a time outside the API process, where they can't hold its GIL or crash it."""

    def __init__(self, settings: Settings, start_runner: Callable[[], Runner], *, size: int) -> None:
        self._limits = ResourceLimits(
            scope="request", timeout_seconds=settings.max_request_seconds, max_memory_bytes=settings.max_request_memory
        )
        self._start_runner = start_runner
        self._limiter = CapacityLimiter(size)
        self._idle_runners: list[Runner] = []

    async def call[Result](self, function: Callable[[RunnerContext], Result]) -> Result:
        """Run `function` in a runner. It and its result must be picklable: use a partial of a module-level function."""
        return await to_thread.run_sync(self._call_blocking, function, limiter=self._limiter)

    def start_call[Result](self, function: Callable[[RunnerContext], Result]) -> Future[Result]:
        """Like `call`, but return at once, without needing an event loop. The call doesn't count towards `size`."""
        executor = ThreadPoolExecutor(1)
        future = executor.submit(self._call_blocking, function)
        executor.shutdown(wait=False)
        return future

    def _call_blocking[Result](self, function: Callable[[RunnerContext], Result]) -> Result:
        runner = self._acquire_runner()
        try:
            return runner.call(function, self._limits)
        except RunnerDiedError as error:
            if error.is_external_kill:
                detail = "The process that handled this request was killed. Retry the request."
                raise UnavailableError("runner_killed", detail) from error
            raise error.to_corrupt_input_error() from error
        finally:
            if runner.is_reusable():
                self._idle_runners.append(runner)
            else:
                runner.kill()

    def _acquire_runner(self) -> Runner:
        with suppress(IndexError):  # `pop` is atomic, whereas a check for emptiness would race with other threads
            while True:
                if (runner := self._idle_runners.pop()).is_reusable():
                    return runner
        return self._start_runner()
