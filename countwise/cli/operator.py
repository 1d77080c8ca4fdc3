"""Process setup that the server and key management commands have in common."""

import gc
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from countwise_store.settings import Settings
    from countwise_store.store import Store


@contextmanager
def load_settings(**overrides: object) -> Iterator[Settings]:
    """Configure this process, and yield the settings from the environment with the `overrides` that aren't None.

    A configuration error, here or inside the block, exits with a message instead of a traceback.
    """
    # Jobs manage their own threads, so BLAS threads would oversubscribe the cores.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    os.umask(0o077)
    gc.disable()  # Garbage collection would take a quarter of the startup time. Each process enables it once loaded.
    import structlog
    from pydantic import ValidationError
    from sqlalchemy.exc import ArgumentError, DBAPIError

    from countwise_engine.errors import CountwiseError
    from countwise_store.settings import Settings

    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.stderr))  # standard output is for results
    overrides = {name: value for name, value in overrides.items() if value is not None}
    try:
        yield Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        causes = (details for details in error.errors() if details["type"] != "default_factory_not_called")
        messages = (f"COUNTWISE_{str(details['loc'][0]).upper()}: {details['msg']}" for details in causes)
        raise SystemExit("\n".join(messages)) from None
    except DBAPIError as error:
        raise SystemExit(f"The database can't be opened: {error.orig}") from None
    except (CountwiseError, ArgumentError, OSError, sqlite3.Error) as error:
        raise SystemExit(str(error)) from None


def open_existing_store(settings: Settings) -> Store:
    """Open and migrate the store. Exit instead of creating an SQLite database, because the directory must be wrong."""
    from countwise_store.database.connection import SQLITE_FILENAME
    from countwise_store.store import Store

    if not settings.database_url and not (settings.data_dir / SQLITE_FILENAME).exists():
        raise SystemExit(f"{settings.data_dir} has no countwise database. Pass the service's --data-dir.")
    store = Store(settings)
    store.prepare()
    return store
