"""`countwise run`: start a private service if necessary, and execute the request on it."""

import os
import secrets
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from countwise.cli.output_directory import validate_output_directory
from countwise.cli.run_arguments import parse_run_arguments
from countwise.embedded import start_embedded_service


def run_command(arguments: Sequence[str]) -> None:
    """Run the job that `arguments` describe, and print the findings. On an error, exit with a message and status 1."""
    request = parse_run_arguments(arguments)
    _install_exit_handlers()
    with ExitStack() as stack:
        service, key = None, os.environ.get("COUNTWISE_KEY")
        try:
            validate_output_directory(request)
            if not request.url:
                key = secrets.token_urlsafe(32)
                # Without warm-up, the job compiles or loads only the kernels that it calls.
                settings = {"bootstrap_key": key, "warm_kinds": []}
                service = stack.enter_context(start_embedded_service(None, settings, only_kind=request.spec["kind"]))
                stack.callback(service.kill)  # its data is temporary
        except OSError as error:
            raise SystemExit(f"Error: {error}") from None
        from countwise.cli.execution import execute_request  # the client loads while the service starts

        execute_request(request, service, key)


def _install_exit_handlers() -> None:
    """Raise SystemExit on a stop signal, so that the job is cancelled and a private service is removed."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(signal_number, lambda received_signal, _frame: sys.exit(128 + received_signal))
