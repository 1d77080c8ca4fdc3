"""Runners: processes that execute functions for a caller, which can then monitor, limit and kill them."""

import errno
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Literal

import psutil
import structlog

from countwise_engine.errors import CountwiseError, InvalidInputError
from countwise_engine.runtime.parallel import set_thread_count
from countwise_formats.limits import GIB, MIB
from countwise_store.blobs.base import BlobStore
from countwise_store.blobs.factory import open_blob_store
from countwise_store.errors import classify_error
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.queue.broker import Broker

_POLL_INTERVAL_SECONDS = 0.05
_MAX_RETAINED_BYTES = 400 * MIB  # a runner that has grown by this much is replaced

log = structlog.get_logger()


class ResourceLimitError(CountwiseError):
    """A call exceeded its time or memory limit."""


class RunnerDiedError(Exception):
    """The runner exited during a call. A negative `exit_code` is the number of the signal that killed it."""

    def __init__(self, exit_code: int) -> None:
        super().__init__(exit_code)
        self.exit_code = exit_code

    def __str__(self) -> str:
        if self.exit_code < 0:
            return f"was killed by {signal.Signals(-self.exit_code).name}"
        return f"exited with code {self.exit_code}"

    @property
    def is_external_kill(self) -> bool:
        """Whether it got SIGKILL, from an operator or the OOM killer. Any other exit is caused by the call itself."""
        return self.exit_code == -signal.SIGKILL

    def to_corrupt_input_error(self) -> InvalidInputError:
        """Return the error to report when the runner crashed while reading the user's data."""
        return InvalidInputError("unreadable", f"The data is probably corrupt: the process reading it {self}.")


@dataclass(frozen=True, kw_only=True)
class ResourceLimits:
    """The limits on one call. `scope` names the settings that they come from, for error messages."""

    scope: Literal["job", "request"]
    timeout_seconds: float
    max_memory_bytes: int

    def check(self, elapsed_seconds: float, memory_bytes: int) -> None:
        """Raise ResourceLimitError if `elapsed_seconds` or `memory_bytes` exceeds its limit."""
        setting_prefix = f"COUNTWISE_MAX_{self.scope.upper()}"
        if elapsed_seconds > self.timeout_seconds:
            detail = f"The {self.scope} timed out after {self.timeout_seconds:,g} s ({setting_prefix}_SECONDS)."
            raise ResourceLimitError("time_limit", detail)
        if memory_bytes > self.max_memory_bytes:
            raise ResourceLimitError(
                "memory_limit",
                f"The {self.scope} exceeded its limit of {self.max_memory_bytes / GIB:.2f} GiB of memory "
                f"({setting_prefix}_MEMORY).",
            )


@dataclass(frozen=True, kw_only=True)
class RunnerContext:
    """The argument of a function that runs in a runner."""

    settings: Settings
    blobs: BlobStore
    report_progress: Callable[[str, float], None]  # takes the stage and the completed fraction

    @cached_property
    def store(self) -> Store:
        """The database, connected on first use. A job must not write to it, because only its worker holds the lease."""
        return Store(self.settings)

    @cached_property
    def broker(self) -> Broker:
        """The queue, connected on first use."""
        return Broker(self.settings)


class Runner:
    """The caller's handle on a runner process."""

    def __init__(self, request_socket: socket.socket, name: str) -> None:
        """Request a process called `runner-<name>` from the supervisor. Block until it has loaded the kernels."""
        (self._call_pipe, remote_call_pipe), (self._exit_code_pipe, remote_exit_code_pipe) = Pipe(), Pipe()
        with remote_call_pipe, remote_exit_code_pipe:
            descriptors = [remote_call_pipe.fileno(), remote_exit_code_pipe.fileno()]
            socket.send_fds(request_socket, [name.encode()], descriptors)
        self._process: psutil.Process | None = None
        with suppress(EOFError, psutil.NoSuchProcess):  # killed during startup; the first call will report it
            self._process = psutil.Process(self._call_pipe.recv())
        self._initial_memory_bytes = self._measure_memory()
        self.progress: tuple[str | None, float] = (None, 0)  # the current call's stage and completed fraction

    def is_reusable(self) -> bool:
        """Return False if the process is dead, or retains so much memory that it should be replaced."""
        # An idle runner sends nothing, so a readable pipe means EOF.
        is_alive = not self._call_pipe.closed and not self._call_pipe.poll()
        return is_alive and self.measure_memory_growth() < _MAX_RETAINED_BYTES

    def measure_memory_growth(self) -> int:
        """Return the bytes that the process has allocated in addition to those that it shares with the supervisor."""
        return self._measure_memory() - self._initial_memory_bytes

    def kill(self) -> None:
        """Kill the process, if it is still running."""
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
        self._call_pipe.close()

    def call[Result](
        self,
        function: Callable[[RunnerContext], Result],
        limits: ResourceLimits,
        on_poll: Callable[[], None] = lambda: None,
    ) -> Result:
        """Run `function` in the runner and return its result, or raise its CountwiseError. Both must be picklable.

        `on_poll` is called about every 50 ms. If it raises, or the call exceeds `limits`, the runner is killed.
        Raise RunnerDiedError if the runner exits.
        """
        self.progress = (None, 0)
        start_time = time.monotonic()
        try:
            self._call_pipe.send((function, structlog.contextvars.get_contextvars()))
            while (message := self._poll_result_message()) is None:
                limits.check(time.monotonic() - start_time, self._measure_memory())
                on_poll()
        except EOFError, OSError:
            self._call_pipe.close()
            raise RunnerDiedError(self._exit_code_pipe.recv()) from None
        except BaseException:
            self.kill()
            raise
        _, result = message
        if isinstance(result, CountwiseError):
            raise result
        return result

    def _poll_result_message(self) -> tuple[str, Any] | None:
        if not self._call_pipe.poll(_POLL_INTERVAL_SECONDS):
            return None
        message_type, payload = self._call_pipe.recv()
        if message_type == "progress":
            self.progress = payload
            return None
        return message_type, payload

    def _measure_memory(self) -> int:
        """Return the bytes of anonymous memory. Pages of mapped files don't count, because they can be evicted."""
        if self._process:
            with suppress(psutil.NoSuchProcess):
                usage = self._process.memory_info()
                return usage.rss - getattr(usage, "shared", 0)
        return 0


def serve_calls(settings: Settings, pipe: Connection) -> None:
    """Execute the functions that arrive on `pipe` until the caller closes it: the main function of a runner."""
    # The caller decides when a call stops, and must stay responsive while the call uses every core.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(15)
    threading.Thread(target=_exit_on_disconnect, args=(pipe,), daemon=True).start()
    if settings.threads:
        set_thread_count(settings.threads)
    send_lock = threading.Lock()

    def report_progress(stage: str, fraction: float) -> None:
        with send_lock:
            # Built-in types only: unpickling a kind's enum would import that kind into the worker.
            pipe.send(("progress", (str(stage), float(fraction))))

    context = RunnerContext(settings=settings, blobs=open_blob_store(settings), report_progress=report_progress)
    with suppress(EOFError, ConnectionError):
        pipe.send(os.getpid())
        while True:
            function, log_context = pipe.recv()
            with structlog.contextvars.bound_contextvars(**log_context):
                pipe.send(("result", _call_and_capture_error(function, context)))


def _exit_on_disconnect(pipe: Connection) -> None:
    poller = select.poll()
    poller.register(pipe, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _call_and_capture_error(function: Callable[[RunnerContext], Any], context: RunnerContext) -> Any:
    """Return the result of `function`, or its exception converted to a CountwiseError."""
    try:
        return function(context)
    except CountwiseError as error:
        return error
    except MemoryError:
        return ResourceLimitError("memory_limit", "A memory allocation failed: the machine has too little memory.")
    except Exception as error:
        if classified_error := classify_error(error, context.blobs.scratch_root):
            return classified_error
        log.exception("runner_call_failed")
        # The message of an OSError names a path on the server.
        message = os.strerror(error.errno or errno.EIO) if isinstance(error, OSError) else str(error)[:500]
        detail = f"An unexpected {type(error).__name__} was raised: {message}. Please report it."
        return CountwiseError("internal_error", detail)
