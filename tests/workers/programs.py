"""Code that the tests run in other processes.

A supervisor installs signal handlers and forks, so it can't run inside pytest. `start_program` runs one of the
supervisor programs below in a subprocess; the runner functions are here so that this subprocess can unpickle them.
"""

import os
import signal
import socket
import sys
import time
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path

from countwise_store.settings import Settings
from countwise_workers.processes.runner import serve_calls
from countwise_workers.processes.supervisor import Supervisor, Task
from tests.support.servers import Server, kill_on_exit


class Stage(StrEnum):
    FITTING = "fitting"


@contextmanager
def start_program(program, directory, launcher=()):
    """Yield a `Server` that runs `program(directory)`."""
    code = f"import pathlib, {__name__} as programs; programs.{program.__name__}(pathlib.Path({str(directory)!r}))"
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with kill_on_exit(Server([*launcher, sys.executable, "-c", code], directory / "log", environment)) as server:
        yield server


def append_event(directory, event):
    with (directory / "events").open("a") as file:
        file.write(f"{event}\n")


def read_events(directory):
    path = directory / "events"
    return path.read_text().splitlines() if path.exists() else []


# Supervisor programs


def serve_runners(directory):
    """Send the runner request socket to the test's socket in `directory`, and serve its requests."""
    supervisor = Supervisor(stop_timeout=0)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(directory / "socket"))
        socket.send_fds(connection, [b"."], [supervisor.runner_request_socket.fileno()])
    supervisor.serve(partial(serve_calls, Settings(data_dir=directory / "data")))


def supervise_failing_child(directory):
    def fail():
        append_event(directory, time.monotonic())
        raise RuntimeError

    supervisor = Supervisor(stop_timeout=0)
    supervisor.keep_alive("failing", fail)
    supervisor.serve(print)


def supervise_sleeping_children(directory):
    """Supervise one child that exits slowly on SIGTERM, and one that ignores it."""

    def exit_slowly(*_arguments):
        time.sleep(0.2)
        append_event(directory, "exited")
        sys.exit()

    def sleep_with_handler(handler):
        signal.signal(signal.SIGTERM, handler)
        append_event(directory, "started")
        time.sleep(600)

    supervisor = Supervisor(stop_timeout=2)
    supervisor.keep_alive("graceful", partial(sleep_with_handler, exit_slowly))
    supervisor.keep_alive("unresponsive", partial(sleep_with_handler, signal.SIG_IGN))
    supervisor.serve(print)


def run_five_tasks(directory):
    """Run tasks of which all but one fail."""

    def run_task(exit_code):
        append_event(directory, +1)
        time.sleep(0.3)
        append_event(directory, -1)
        sys.exit(exit_code)

    on_success = partial(append_event, directory, 0)
    supervisor = Supervisor(stop_timeout=0)
    supervisor.start_tasks(
        [Task(main=partial(run_task, code), on_success=on_success) for code in range(5)], max_concurrency=2
    )
    supervisor.wait_for_tasks()


# Runner functions


def get_pid(_context):
    return os.getpid()


def raise_error(error, _context):
    raise error


def exit_with_code(exit_code, _context):
    os._exit(exit_code)


def raise_signal(signal_number, _context):
    signal.raise_signal(signal_number)


def report_progress_and_sleep(context):
    context.report_progress(Stage.FITTING, 0.25)
    time.sleep(600)


_retained_buffers = []


def retain_memory(size_bytes, sleep_seconds, _context):
    _retained_buffers.append(b"x" * size_bytes)
    time.sleep(sleep_seconds)
