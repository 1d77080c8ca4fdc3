"""Run a private service on the loopback interface for the duration of a `with` block.

This module imports little at load time, so that a command can start the service before it imports the client.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# A subprocess doesn't inherit these, so that it can't accidentally use the store of another deployment.
_DEPLOYMENT_VARIABLES = {f"COUNTWISE_{name}" for name in ("DATABASE_URL", "BROKER_URL", "STORAGE_URL", "BOOTSTRAP_KEY")}
_READINESS_POLL_SECONDS = 0.02


@dataclass(frozen=True, kw_only=True)
class EmbeddedService:
    """A service in a subprocess."""

    url: str
    data_dir: Path
    log_path: Path
    process: subprocess.Popen[bytes]

    def kill(self) -> None:
        """Kill all processes of the service, which is faster than stopping it. Running jobs count as crashed."""
        import psutil

        if self.process.poll() is None:  # otherwise its pid may have been reused
            supervisor = psutil.Process(self.process.pid)
            for process in [supervisor, *supervisor.children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def wait_until_ready(self) -> None:
        """Wait until a worker is ready. If the process exits first, raise ChildProcessError with the end of its log.

        Any other failure that `/readyz` reports, such as a full disk, is left for the requests to report.
        """
        from http.client import HTTPConnection

        from countwise_service.peer import find_socket_owner

        while self.process.poll() is None:
            with suppress(OSError), closing(HTTPConnection(self.url.removeprefix("http://"), timeout=30)) as connection:
                connection.request("GET", "/readyz")
                addresses = connection.sock.getpeername(), connection.sock.getsockname()
                with connection.getresponse() as response:
                    # Another user may have bound the port before the service could, and must not receive any data.
                    server = find_socket_owner(*addresses)
                    if server and server.uid == os.geteuid() and json.load(response).get("code") != "no_worker":
                        return
            time.sleep(_READINESS_POLL_SECONDS)
        raise ChildProcessError(f"The service did not start:\n{self.log_path.read_text()[-2000:]}")


def find_free_port() -> int:
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def embedded_service(data_dir: str | Path | None = None, **settings: object) -> Iterator[EmbeddedService]:
    """Start a service, yield it once it is ready, and stop it when the block exits or this process is killed.

    Its data is then deleted, unless `data_dir` is provided. `settings` are fields of `Settings`.
    """
    with start_embedded_service(data_dir, settings) as service:
        service.wait_until_ready()
        yield service


@contextmanager
def start_embedded_service(
    data_dir: str | Path | None, settings: Mapping[str, object], *, only_kind: str | None = None
) -> Iterator[EmbeddedService]:
    """Like `embedded_service`, but yield the service as soon as its process exists.

    It starts sooner if it has to run jobs of `only_kind` only.
    """
    with _create_scratch_directory() as (scratch_directory, directory_descriptor):
        port, log_path = find_free_port(), scratch_directory / "log"
        data_dir = Path(data_dir or scratch_directory / "data")
        environment = {name: value for name, value in os.environ.items() if name not in _DEPLOYMENT_VARIABLES}
        for name, value in {"data_dir": data_dir, **settings}.items():
            environment[f"COUNTWISE_{name.upper()}"] = json.dumps(value) if isinstance(value, list) else str(value)
        command = [sys.executable, "-P", "-m", "countwise.cli.private_service", str(port), *filter(None, [only_kind])]
        with (
            log_path.open("ab") as log_file,
            _run_child(command, environment, log_file.fileno(), directory_descriptor) as process,
        ):
            yield EmbeddedService(url=f"http://127.0.0.1:{port}", data_dir=data_dir, log_path=log_path, process=process)


@contextmanager
def _create_scratch_directory() -> Iterator[tuple[Path, int]]:
    """Yield a temporary directory and a file descriptor. It is removed once every process has closed that descriptor.

    A separate process removes it, so that no data remains if this one is killed.
    """
    directory = tempfile.mkdtemp(prefix="countwise-")
    command = ["/bin/sh", "-c", 'read -r line; rm -rf -- "$0"', directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as remover:
        assert remover.stdin
        yield Path(directory), remover.stdin.fileno()


@contextmanager
def _run_child(
    command: list[str], environment: dict[str, str], output_descriptor: int, inherited_descriptor: int
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command`, which receives SIGTERM when the block exits or this process dies."""
    # The kernel signals the owner of a pipe's read end when the write end closes. Unlike PR_SET_PDEATHSIG, this doesn't
    # stop the child when only the thread that started it exits.
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as read_end, os.fdopen(write_descriptor, "wb"):
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=read_end,
            stdout=output_descriptor,
            stderr=output_descriptor,
            pass_fds=[inherited_descriptor],
        )
        try:
            fcntl.fcntl(read_end, fcntl.F_SETOWN, process.pid)
            fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
            yield process
        finally:
            process.terminate()
            process.wait()
