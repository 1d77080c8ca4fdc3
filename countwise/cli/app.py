"""The `countwise` command. Subcommand names are public, so they are set explicitly rather than from function names."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from countwise import __version__
from countwise.cli import backup, keys, servers
from countwise.cli.run import run_command

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("serve")(servers.start_service)
app.command("api")(servers.start_api)
app.command("worker")(servers.start_workers)
app.command("compile")(servers.compile_kernels)
app.command("worker-health")(servers.check_worker_health)
app.command("backup")(backup.back_up_data)
app.command("restore")(backup.restore_data)
app.command("retain-files")(backup.retain_files)
app.add_typer(keys.app, name="keys")


@app.command("run", context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def run_job(context: typer.Context) -> None:
    """Analyse files, and save the tables and a report."""
    run_command(context.args)


@app.command("demo")
def run_demo() -> None:
    """Generate an experiment in ./countwise-demo, and analyse it."""
    from countwise.example import generate_example

    demo_directory = Path("countwise-demo")
    counts_path, samples_path = generate_example().save(demo_directory)
    arguments = [
        *("de", str(counts_path), str(samples_path)),
        *("--design", "~ batch + condition"),
        *("--contrast", "condition", "treated", "control"),
        *("--out", str(demo_directory / "results"), "--overwrite"),
    ]
    typer.echo(f"countwise run {shlex.join(arguments)}")
    run_command(arguments)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"countwise {__version__}")
        raise typer.Exit


@app.callback()
def main(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Analyse RNA-seq counts, as a service or in one command."""
