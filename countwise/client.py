"""An HTTP client for a countwise service that accepts and returns files, data frames and AnnData objects."""

import io
import math
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from countwise.api_document import Collection, find_input_collection, get_item_route
from countwise.connection import Connection, ServiceError
from countwise.resources import Annotation, GeneSets, Item, Job, Matrix, Model, PlotImage, Sheet
from countwise.serialization import UploadSource, open_upload
from countwise.uploads import LONG_POLL_SECONDS, FileUpload, UploadCallback

if TYPE_CHECKING:
    from anndata import AnnData
    from pandas import DataFrame

__all__ = ["Client", "ServiceError"]

_PROGRESS_POLL_SECONDS = 0.5
_INDEX_HEADERS = {"sheets": "sample", "gene-sets": "set"}  # of a data frame, by collection; "gene" for the others


class Client(Connection):
    """A connection to the service at `url`, authenticated with the API `key`.

    Every method takes an item or its id, and a `Path` or a string. `submit`, `wait` and the upload of a file over
    64 MiB retry after connection errors and HTTP 408, 429, 502, 503 and 504, for up to `patience` seconds after the
    first failure. Given the `data_dir` of this user's own service, such a file is read at its path, without a copy.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        patience: float = 60,
        data_dir: str | Path | None = None,
    ) -> None:
        super().__init__(url, key, retry_timeout=patience)
        self._data_directory = Path(data_dir) if data_dir else None

    def upload(
        self,
        collection: str,
        source: UploadSource,
        *,
        on_bytes: UploadCallback | None = None,
        idempotency_key: str | None = None,
        **params: Any,
    ) -> Any:
        """Upload `source` to `collection`, such as "matrices", and return the item once the service has read it.

        `params` are the query parameters of `POST /v1/<collection>`. `on_bytes(sent_bytes, total_bytes)` is called
        during the upload.
        """
        with open_upload(source, _INDEX_HEADERS.get(collection, "gene")) as (file, filename):
            upload = FileUpload(
                connection=self,
                file=file,
                size_bytes=file.seek(0, io.SEEK_END),
                on_bytes=on_bytes,
                data_directory=self._data_directory,
            )
            return upload.create_item(collection, {"filename": filename} | params, idempotency_key)

    def upload_matrix(self, source: UploadSource, **options: Any) -> Matrix:
        """Upload counts, with the `options` of `upload`. A data frame has one row per gene."""
        return self.upload("matrices", source, **options)

    def upload_sheet(self, source: UploadSource, **options: Any) -> Sheet:
        """Upload a sample sheet with one row per sample, with the `options` of `upload`."""
        return self.upload("sheets", source, **options)

    def upload_annotation(self, source: UploadSource, **options: Any) -> Annotation:
        """Upload a GTF or GFF3 file, or a table with one row per gene, with the `options` of `upload`."""
        return self.upload("annotations", source, **options)

    def upload_gene_sets(self, source: UploadSource, **options: Any) -> GeneSets:
        """Upload a GMT file, or a table with one row per set and gene, with the `options` of `upload`."""
        return self.upload("gene-sets", source, **options)

    def upload_model(self, source: UploadSource, **options: Any) -> Model:
        """Upload an exported model file, with the `options` of `upload`."""
        return self.upload("models", source, **options)

    def submit(self, *, idempotency_key: str | None = None, **spec: Any) -> Job:
        """Queue the job that `spec` describes, and return it without waiting.

        A field that takes an id also accepts the item itself. If such items can be uploaded, it also accepts a path or
        data. Those are uploaded first, concurrently. `idempotency_key` applies to them as well as to the job.
        """
        resolve_field = partial(self._resolve_field, idempotency_key=idempotency_key)
        with ThreadPoolExecutor() as executor:
            # Matrices, which can take minutes, stay on this thread, where Ctrl-C interrupts them.
            futures = {
                field: executor.submit(resolve_field, field, value)
                for field, value in spec.items()
                if (collection := find_input_collection(field)) and collection.name != "matrices"
            }
            spec = {field: value if field in futures else resolve_field(field, value) for field, value in spec.items()}
        spec |= {field: future.result() for field, future in futures.items()}
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self.request_json_with_retry("POST", "/v1/jobs", json=spec, headers=headers)

    def wait(self, job: Job | str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Wait until `job` has succeeded and return it. Raise `ServiceError` if it fails or is cancelled.

        `on_progress` is called with the current job about twice a second.
        """
        route = _get_job_route(job)
        params = {"wait": _PROGRESS_POLL_SECONDS if on_progress else LONG_POLL_SECONDS}
        while isinstance(job, str) or job["status"] in ("queued", "running"):
            job = current_job = self.request_json_with_retry("GET", route, params=params)
            if on_progress:
                on_progress(current_job)
        if job["status"] != "succeeded":
            raise ServiceError.from_problem(job["error"] or {"code": "cancelled", "detail": "The job was cancelled."})
        return job

    def run(self, **spec: Any) -> Job:
        """Call `submit(**spec)`, then `wait`."""
        return self.wait(self.submit(**spec))

    def job(self, job_id: Job | str) -> Job:
        """Return the current state of the job `job_id`."""
        return self.request("GET", _get_job_route(job_id)).json()

    def jobs(self, *, labels: Mapping[str, str] | None = None, **filters: Any) -> Iterator[Job]:
        """Yield your jobs that have all of `labels`, newest first. `filters` may include `status` and `kind`."""
        params = filters | {"label": [f"{name}:{value}" for name, value in (labels or {}).items()]}
        while True:
            page = self.request("GET", "/v1/jobs", params=params).json()
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def cancel(self, job: Job | str) -> Job:
        """Cancel a queued or running `job`, and return its new state."""
        return self.request("POST", f"{_get_job_route(job)}/cancel", timeout=30).json()

    def delete(self, item: Item | str) -> None:
        """Delete an `item` of any collection."""
        self.request("DELETE", get_item_route(_get_id(item)))

    def table(self, job: Job | str, name: str, **query: Any) -> DataFrame:
        """Return the result table `name` of `job`, indexed by its first column.

        `query` may include `filter`, `sort`, `column` and `limit`.
        """
        return self._fetch_data_frame(f"{_get_job_route(job)}/tables/{name}", query)

    def counts(self, matrix: Matrix | str) -> DataFrame:
        """Return the counts of `matrix` as the service parsed them, with shape (genes, samples)."""
        return self._fetch_data_frame(f"/v1/matrices/{_get_id(matrix)}/counts", {})

    def anndata(self, job: Job | str) -> AnnData:
        """Return the results and the counts of a single-cell `job`."""
        from anndata import read_h5ad

        with tempfile.TemporaryDirectory() as scratch_directory:
            return read_h5ad(self.download(f"{_get_job_route(job)}/anndata", Path(scratch_directory, "cells.h5ad")))

    def plot(self, job: Job | str, name: str, *, format: Literal["png", "svg"] = "png", **options: Any) -> PlotImage:
        """Return the plot `name` of `job`, which a notebook displays. `options` are its query parameters."""
        response = self.request("GET", f"{_get_job_route(job)}/plots/{name}.{format}", params=options)
        return PlotImage(format=format, content=response.content)

    def save_report(self, job: Job | str, target: str | Path, **options: Any) -> Path:
        """Save the HTML report of `job`, with the query parameters `options`, to the file `target`. Return its path."""
        return self.download(f"{_get_job_route(job)}/report", target, **options)

    def save_workbook(self, job: Job | str, target: str | Path) -> Path:
        """Save the results of `job` as one xlsx file `target`, and return its path."""
        return self.download(f"{_get_job_route(job)}/workbook", target)

    def _fetch_data_frame(self, path: str, query: dict[str, Any]) -> DataFrame:
        from pandas import read_parquet

        table = read_parquet(io.BytesIO(self.request("GET", path, params=query | {"format": "parquet"}).content))
        return table.set_index(table.columns[0])

    def _resolve_field(self, field: str, value: Any, idempotency_key: str | None) -> Any:
        """Return the JSON value of the spec's `field`, after uploading any data or paths in `value`."""
        if not (collection := find_input_collection(field)):
            return _convert_to_json(value)
        # Without a key, a repeated call would upload again, and the new id would change the spec.
        key = idempotency_key and f"{idempotency_key}:{field}"
        if field == collection.name and isinstance(value, list | tuple):
            return [
                self._resolve_input(collection, element, key and f"{key}:{index}")
                for index, element in enumerate(value)
            ]
        return self._resolve_input(collection, value, key)

    def _resolve_input(self, collection: Collection, value: Any, idempotency_key: str | None) -> Any:
        """Return the id of `value` in `collection`, after uploading it if it is data or paths."""
        if _needs_upload(collection, value):
            value = self.upload(collection.name, value, idempotency_key=idempotency_key)
        return _convert_to_json(value)


def _get_id(item: Item | str) -> str:
    return item if isinstance(item, str) else item["id"]


def _get_job_route(job: Job | str) -> str:
    return f"/v1/jobs/{_get_id(job)}"


def _needs_upload(collection: Collection, value: object) -> bool:
    """Return whether a spec's `value` is data or paths, rather than an id, an item or the rows of a sheet."""
    if isinstance(value, str):
        return not collection.is_item_id(value)
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], str | Path)
    return not isinstance(value, dict | None)


def _convert_to_json(value: Any) -> Any:
    """Convert NumPy and pandas values to Python ones, NaN in a list to None, and an item to its id."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list):
        return [None if isinstance(element, float) and math.isnan(element) else element for element in value]
    return value["id"] if isinstance(value, dict) and {"id", "created_at", "size_bytes"} <= value.keys() else value
