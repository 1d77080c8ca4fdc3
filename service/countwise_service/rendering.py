"""Functions for the render pool. This module doesn't import FastAPI, which runners haven't loaded."""

from pathlib import Path

from countwise_analyses.rendering import warm_up_rendering
from countwise_formats.stored.tables import load_table
from countwise_formats.writers.xlsx import write_xlsx
from countwise_workers.jobs.rendering import StoredJob, write_export
from countwise_workers.processes.runner import RunnerContext


def load_matplotlib(_context: RunnerContext) -> None:
    """Call `warm_up_rendering`, so that the runner's first plot doesn't wait for the imports."""
    warm_up_rendering()


def convert_table_to_xlsx(arrow_path: Path, xlsx_path: Path, _context: RunnerContext) -> None:
    """Write the Arrow file `arrow_path` as the only worksheet of `xlsx_path`."""
    write_xlsx(load_table(arrow_path), xlsx_path)


def write_xlsx_export(job: StoredJob, name: str, xlsx_path: Path, context: RunnerContext) -> None:
    """Write the export `name` of `job` to `xlsx_path`."""
    write_export(job, name, context.blobs, xlsx_path)
