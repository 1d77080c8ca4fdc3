import asyncio
import errno
import os
import signal
import socket
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from countwise_engine.errors import CountwiseError, InvalidInputError
from countwise_formats.limits import GIB, MIB
from countwise_store.settings import Settings
from countwise_workers.processes.pool import RunnerPool
from countwise_workers.processes.runner import ResourceLimitError, ResourceLimits, Runner, RunnerDiedError
from tests.support.servers import is_alive, wait_until
from tests.workers import programs

LIMITS = ResourceLimits(scope="job", timeout_seconds=60, max_memory_bytes=2 * GIB)


@pytest.fixture(scope="module")
def request_socket():
    # Not under `tmp_path`, which can exceed the length limit of a socket's path.
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{directory}/socket")
        listener.listen()
        listener.settimeout(120)
        with programs.start_program(programs.serve_runners, Path(directory)), listener.accept()[0] as connection:
            _, (descriptor,), *_ = socket.recv_fds(connection, 1, 1)
            with socket.socket(fileno=descriptor) as request_socket:
                yield request_socket


@pytest.fixture
def runner(request_socket):
    runner = Runner(request_socket, "test")
    yield runner
    runner.kill()


@pytest.fixture
def process(runner):
    return psutil.Process(runner.call(programs.get_pid, LIMITS))


def test_calls_reuse_one_named_process(runner, process):
    assert runner.call(programs.get_pid, LIMITS) == process.pid != os.getpid()
    assert process.name() == "cw-runner-test"
    assert runner.is_reusable()


def test_countwise_error_keeps_its_class_and_fields(runner):
    error = InvalidInputError("bad_design", "`design` is empty.", fields=["design"])
    with pytest.raises(InvalidInputError) as raised:
        runner.call(partial(programs.raise_error, error), LIMITS)
    assert (raised.value.code, raised.value.detail, raised.value.fields) == (error.code, error.detail, ("design",))


@pytest.mark.parametrize(
    ("error", "expected_code"),
    [(KeyError("a"), "internal_error"), (MemoryError(), "memory_limit"), (OSError(errno.ENOSPC, ""), "storage_full")],
)
def test_other_exceptions_are_converted_and_runner_survives(runner, error, expected_code):
    with pytest.raises(CountwiseError) as raised:
        runner.call(partial(programs.raise_error, error), LIMITS)
    assert raised.value.code == expected_code
    assert runner.is_reusable()


@pytest.mark.parametrize(
    ("function", "expected_exit_code", "expected_message"),
    [
        (partial(programs.exit_with_code, 9), 9, "exited with code 9"),
        (partial(programs.raise_signal, signal.SIGKILL), -9, "was killed by SIGKILL"),
        (partial(programs.raise_signal, signal.SIGVTALRM), -signal.SIGVTALRM, "was killed by SIGVTALRM"),
    ],
)
def test_exit_during_call_reports_exit_code(runner, function, expected_exit_code, expected_message):
    with pytest.raises(RunnerDiedError, match=expected_message) as raised:
        runner.call(function, LIMITS)
    assert raised.value.exit_code == expected_exit_code
    assert raised.value.is_external_kill == (expected_exit_code == -9)
    assert not runner.is_reusable()


def test_timeout_kills_runner(runner, process):
    with pytest.raises(ResourceLimitError, match=r"after 0.2 s \(COUNTWISE_MAX_JOB_SECONDS\)"):
        runner.call(programs.report_progress_and_sleep, replace(LIMITS, timeout_seconds=0.2))
    wait_until(lambda: not is_alive(process))


def test_memory_limit_kills_runner(runner, process):
    limits = replace(LIMITS, max_memory_bytes=process.memory_info().rss + 20 * MIB)
    runner.call(partial(programs.retain_memory, MIB, 0.2), limits)
    with pytest.raises(ResourceLimitError, match="COUNTWISE_MAX_JOB_MEMORY"):
        runner.call(partial(programs.retain_memory, 200 * MIB, 600), limits)
    wait_until(lambda: not is_alive(process))


def test_runner_that_retains_memory_is_not_reusable(runner):
    runner.call(partial(programs.retain_memory, 450 * MIB, 0), LIMITS)
    assert not runner.is_reusable()


def test_poll_callback_sees_progress_and_can_abort_call(runner, process):
    class AbortError(Exception):
        pass

    def abort_on_progress():
        if runner.progress == ("fitting", 0.25):
            raise AbortError

    with pytest.raises(AbortError):
        runner.call(programs.report_progress_and_sleep, LIMITS, on_poll=abort_on_progress)
    assert type(runner.progress[0]) is str
    wait_until(lambda: not is_alive(process))


def test_runner_ignores_sigterm(runner, process):
    process.terminate()
    assert runner.call(programs.get_pid, LIMITS) == process.pid


@pytest.mark.parametrize(
    ("signal_number", "expected_code"), [(signal.SIGKILL, "runner_killed"), (signal.SIGVTALRM, "unreadable")]
)
def test_pool_reports_and_replaces_dead_runner(request_socket, tmp_path, signal_number, expected_code):
    async def run_calls():
        pool = RunnerPool(Settings(data_dir=tmp_path), partial(Runner, request_socket, "pool"), size=1)
        first_pid = await pool.call(programs.get_pid)
        assert await pool.call(programs.get_pid) == first_pid
        with pytest.raises(CountwiseError) as raised:
            await pool.call(partial(programs.raise_signal, signal_number))
        assert raised.value.code == expected_code
        assert await pool.call(programs.get_pid) != first_pid

    asyncio.run(run_calls())
