"""The commands `backup`, `restore` and `retain-files`. Their docstrings are their help texts."""

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from countwise.cli.operator import load_settings, open_existing_store
from countwise.cli.options import DataDirOption

if TYPE_CHECKING:
    from countwise_store.settings import Settings


def back_up_data(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")], data_dir: DataDirOption = None
) -> None:
    """Copy a consistent snapshot of the data directory. The service can keep running."""
    with load_settings(data_dir=data_dir) as settings:
        from countwise_store.backup import create_backup

        _require_embedded_setup(settings)
        item_count = create_backup(open_existing_store(settings), directory)
        typer.echo(f"Copied {item_count:,} items from {settings.data_dir} to {directory}.")


def restore_data(
    directory: Annotated[Path, typer.Argument(help="A directory that `countwise backup` wrote.")],
    data_dir: DataDirOption = None,
) -> None:
    """Copy a backup into a new or empty data directory."""
    with load_settings(data_dir=data_dir) as settings:
        from countwise_store.backup import restore_backup

        _require_embedded_setup(settings)
        item_count = restore_backup(directory, settings.data_dir)
        typer.echo(f"Copied {item_count:,} items from {directory} to {settings.data_dir}.")


def retain_files(
    command: Annotated[list[str], typer.Argument(help="The backup command and its arguments, after `--`.")],
    data_dir: DataDirOption = None,
) -> None:
    """Run your own backup command, and remove no stored file until it exits."""
    with load_settings(data_dir=data_dir) as settings:
        from countwise_store.database.retention_holds import retain_blobs

        with retain_blobs(open_existing_store(settings).database):
            exit_code = subprocess.run(command, check=False).returncode
    raise typer.Exit(exit_code)


def _require_embedded_setup(settings: Settings) -> None:
    if settings.database_url or settings.storage_url:
        raise SystemExit(
            "This command copies only the data directory, but COUNTWISE_DATABASE_URL or COUNTWISE_STORAGE_URL is set. "
            "Back up with `countwise retain-files` and the database's and the storage's own tools."
        )
