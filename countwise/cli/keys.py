"""The subcommands of `countwise keys`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from countwise.cli.operator import load_settings, open_existing_store
from countwise.cli.options import DataDirOption

if TYPE_CHECKING:
    from countwise_store.database.owners import OwnerRepository
    from countwise_store.settings import Settings

app = typer.Typer(no_args_is_help=True, help="Manage API keys and their owners' quotas.")

OwnerArgument = Annotated[str, typer.Argument(help="The owner: a lab, a person or a LIMS.")]


@app.command("create")
def create_key(name: OwnerArgument, data_dir: DataDirOption = None) -> None:
    """Print a new key. It can't be shown again. Once a key has been created, every request needs one."""
    if not name.strip() or not name.isprintable():
        raise typer.BadParameter("The owner's name must be non-empty and printable.")
    with load_settings(data_dir=data_dir) as settings:
        from countwise_store.store import Store

        _check_data_directory_is_served(settings)
        store = Store(settings)
        store.prepare()
        typer.echo(store.owners.create_key(name.strip()))


@app.command("list")
def list_keys(data_dir: DataDirOption = None) -> None:
    """Print each key's id, owner, creation time and state."""
    with _open_owner_repository(data_dir) as owners:
        for key in owners.list_keys():
            created_at = datetime.fromtimestamp(key.created_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            typer.echo(f"{key.id}\t{key.owner}\t{created_at}\t{'revoked' if key.revoked_at else 'active'}")


@app.command("revoke")
def revoke_key(
    key_id: Annotated[str, typer.Argument(help="An id from `keys list`.")], data_dir: DataDirOption = None
) -> None:
    """Revoke a key immediately. Its owner's data is retained."""
    with _open_owner_repository(data_dir) as owners:
        owners.revoke_key(key_id)


@app.command("quota")
def set_quota(
    name: OwnerArgument,
    size: Annotated[str, typer.Argument(help="A size such as 50GB, or `default`.")],
    data_dir: DataDirOption = None,
) -> None:
    """Set an owner's storage quota."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        quota_bytes = None if size == "default" else int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise typer.BadParameter(f"SIZE must be a size such as 50GB, or `default`, not {size!r}.") from None
    with _open_owner_repository(data_dir) as owners:
        owners.set_quota(name, quota_bytes)


@contextmanager
def _open_owner_repository(data_dir: Path | None) -> Iterator[OwnerRepository]:
    with load_settings(data_dir=data_dir) as settings:
        yield open_existing_store(settings).owners


def _check_data_directory_is_served(settings: Settings) -> None:
    """Warn if no service uses the data directory. Exit if it is only the default, and a service runs on another."""
    import psutil

    from countwise_store.scratch import is_abandoned, list_locked_directories

    if settings.database_url or not all(map(is_abandoned, list_locked_directories(settings.services_directory))):
        return
    is_default = "data_dir" not in settings.model_fields_set
    if is_default and any(process.info["name"] == "cw-api" for process in psutil.process_iter(["name"])):
        raise SystemExit(
            f"No key was created: a service is running on this machine, but not on the default data directory "
            f"{settings.data_dir}. Pass that service's --data-dir, or set its COUNTWISE_DATABASE_URL."
        )
    warning = (
        f"Warning: no running service uses {settings.data_dir}. This key works only in a service that is started with "
        "that --data-dir, and protects no other."
    )
    typer.secho(warning, err=True, fg="red", bold=True)
