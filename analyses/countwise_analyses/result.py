"""A succeeded job, as its plots, report and exports and any downstream job read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from countwise_analyses.specs import Spec
from countwise_engine.runtime.parallel import map_items
from countwise_formats.stored.matrix import StoredMatrix
from countwise_formats.stored.tables import load_table, save_table


class Summary(BaseModel):
    """The base of a kind's summary and of its parts.

    Summaries are stored as JSON and read by later releases, so a new field needs a default. NaN and infinity are
    stored as null, so a field that can hold them must allow None.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="null")


@dataclass(frozen=True, kw_only=True)
class JobOutline:
    """What a job's database row holds, unparsed: enough to list its plots on every poll."""

    spec: Mapping[str, Any]
    summary: Mapping[str, Any]
    table_names: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class JobResult[SpecT: Spec, SummaryT: Summary]:
    """A succeeded job's full spec, summary and files."""

    id: str
    spec: SpecT
    summary: SummaryT
    table_names: Sequence[str]
    notes: Sequence[str]
    provenance: Mapping[str, Any]  # as the API shows it
    finished_at: datetime
    fetch_file: Callable[[str], Path]  # the local path of one of the job's files, by its name
    open_matrix: Callable[[], StoredMatrix | None]  # the input matrix; None if there was none or it has been deleted
    matrix_filename: str | None = None

    @property
    def outline(self) -> JobOutline:
        """The same job in the form that `Plot.is_available` takes."""
        spec, summary = self.spec.model_dump(by_alias=True), self.summary.model_dump(by_alias=True)
        return JobOutline(spec=spec, summary=summary, table_names=self.table_names)

    def read_table(self, name: str) -> pa.Table:
        """Memory-map the table `name`, which must be in `table_names`."""
        return load_table(self.fetch_file(get_table_filename(name)))


type AnyJobResult = JobResult[Any, Any]


def get_table_filename(name: str) -> str:
    """Return the name of the file that holds a job's table `name`."""
    return f"{name}.arrow"


def save_tables(directory: Path, tables: Mapping[str, pa.Table]) -> None:
    """Write a job's `tables` into `directory`, with NaN and infinity replaced by null."""
    # Only the writing releases the GIL for long enough to gain from threads.
    files = [(directory / get_table_filename(name), _replace_non_finite(table)) for name, table in tables.items()]
    map_items(lambda path_and_table: save_table(*path_and_table), files)


def _replace_non_finite(table: pa.Table) -> pa.Table:
    columns = table.columns
    for index, column in enumerate(columns):
        if pa.types.is_floating(column.type) and not (is_finite := np.isfinite(values := column.to_numpy())).all():
            buffers = [pa.py_buffer(np.packbits(is_finite, bitorder="little")), pa.py_buffer(values)]
            columns[index] = pa.Array.from_buffers(column.type, len(values), buffers)
    return pa.table(columns, names=table.column_names)
