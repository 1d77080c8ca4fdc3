"""The commands `serve`, `api`, `worker`, `compile` and `worker-health`. Their docstrings are their help texts."""

from typing import Annotated

import typer

from countwise.cli.operator import load_settings
from countwise.cli.options import DataDirOption

HostOption = Annotated[str, typer.Option(help="An address other than loopback requires that an API key exists.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535)]
ThreadsOption = Annotated[int | None, typer.Option(min=1, help="Threads per job. Default: one per core.")]
ConcurrencyOption = Annotated[int | None, typer.Option(min=1, help="Concurrent jobs per queue. Default: 1.")]
QueueOption = Annotated[list[str] | None, typer.Option(help="short, long or uploads. May be repeated. Default: all.")]

_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 8000


def start_service(
    host: HostOption = _DEFAULT_HOST,
    port: PortOption = _DEFAULT_PORT,
    data_dir: DataDirOption = None,
    threads: ThreadsOption = None,
    concurrency: ConcurrencyOption = None,
) -> None:
    """Run the API and the workers. No external services are required."""
    _start_processes((host, port), None, data_dir=data_dir, threads=threads, concurrency=concurrency)


def start_api(
    host: HostOption = _DEFAULT_HOST, port: PortOption = _DEFAULT_PORT, data_dir: DataDirOption = None
) -> None:
    """Run only the API, for scaling out."""
    _start_processes((host, port), [], data_dir=data_dir)


def start_workers(
    queue: QueueOption = None,
    data_dir: DataDirOption = None,
    threads: ThreadsOption = None,
    concurrency: ConcurrencyOption = None,
) -> None:
    """Run only the workers, for scaling out."""
    _start_processes(None, queue, data_dir=data_dir, threads=threads, concurrency=concurrency)


def compile_kernels() -> None:
    """Compile the kernels now, rather than at the first start."""
    with load_settings() as settings:
        from countwise_engine.runtime.parallel import set_thread_count
        from countwise_store.machine import get_cpu_limit
        from countwise_workers.processes.supervisor import Supervisor
        from countwise_workers.processes.warmup import warm_up_kernels

        set_thread_count(get_cpu_limit())
        supervisor = Supervisor(stop_timeout=0)
        warm_up_kernels(settings.warm_kinds, supervisor, compiler_niceness=0)
        supervisor.wait_for_tasks()


def check_worker_health(data_dir: DataDirOption = None) -> None:
    """Exit with 0 if a worker on this host is running and warmed up."""
    with load_settings(data_dir=data_dir) as settings:
        from countwise_store.scratch import is_abandoned

        if all(map(is_abandoned, settings.list_worker_directories())):
            raise SystemExit("No worker is running on this host.")


def _start_processes(address: tuple[str, int] | None, queues: list[str] | None, **overrides: object) -> None:
    """Start an API on `address`, if there is one, and workers for `queues`, where None means all queues."""
    with load_settings(**overrides) as settings:
        from countwise.cli.launch import launch_processes
        from countwise_workers.queue.broker import Queue

        if not set(queues or ()) <= set(Queue):
            raise typer.BadParameter(f"--queue must be one of {', '.join(Queue)}.")
        launch_processes(settings, address=address, queues=list(Queue) if queues is None else queues)
