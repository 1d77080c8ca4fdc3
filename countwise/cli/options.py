"""Options that several commands have."""

from pathlib import Path
from typing import Annotated

import typer

DataDirOption = Annotated[
    Path | None,
    typer.Option(help="The directory for all stored data. Default: COUNTWISE_DATA_DIR, or your user data directory."),
]
