"""The process behind `embedded_service`: `python -m countwise.cli.private_service PORT [KIND]`.

It equals `countwise serve` on the loopback interface. Given a job kind, it loads only that one, and so starts sooner.
"""

import sys

from countwise.cli.operator import load_settings


def serve_privately(port: str, only_kind: str | None = None) -> None:
    """Run the API on `port`, and workers for all queues, until shutdown."""
    with load_settings() as settings:
        from countwise.cli.launch import launch_processes
        from countwise_workers.queue.broker import Queue

        launch_processes(settings, address=("127.0.0.1", int(port)), queues=list(Queue), only_kind=only_kind)


if __name__ == "__main__":
    serve_privately(*sys.argv[1:])
