"""Convert uploaded files to a stored item, in a runner: one of the API's for a small upload, else a worker's."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from countwise_analyses.contract import OutputArtifact
from countwise_formats.limits import Limits
from countwise_formats.readers.matrix import read_matrix, read_matrix_parts
from countwise_formats.readers.options import ReadOptions, Upload
from countwise_formats.readers.parts import compute_parts_digest
from countwise_formats.readers.sheets.sheet import read_sheet
from countwise_formats.stored.sparse import LARGE_FILE_PATTERN
from countwise_store.blobs.base import compute_directory_size
from countwise_store.database.leases import Claim, Completion, get_attempt_blob
from countwise_store.uploads import UploadState, wait_for_digest
from countwise_workers.processes.runner import RunnerContext

# Takes the files, the limits and a scratch directory. It is pickled for the runner, so it must be a module-level
# function or a partial of one.
type UploadReader = Callable[[Sequence[Upload], Limits, Path], OutputArtifact]

_DIGEST_TIMEOUT_SECONDS = 30  # after this, the API process that was hashing an upload is presumed dead


class QueuedUpload(BaseModel):
    """The stored spec of a large upload. In the upload's blob, each file is named by its index in `names`."""

    names: list[str]
    options: ReadOptions
    is_being_hashed: bool = False  # whether an API process will save the digest of the resumable upload


def read_matrix_upload(
    options: ReadOptions, files: Sequence[Upload], limits: Limits, scratch_directory: Path
) -> OutputArtifact:
    """Read `files` as a count matrix. With `options` bound, this is an `UploadReader`."""
    return read_matrix(files, options, limits, scratch_directory)


def read_sheet_upload(files: Sequence[Upload], limits: Limits, scratch_directory: Path) -> OutputArtifact:
    """Read the single file in `files` as a sample sheet. This is an `UploadReader`."""
    return read_sheet(files[0], limits, scratch_directory)


def ingest_upload(
    reader: UploadReader, files: Sequence[Upload], blob: str, scratch_directory: Path, context: RunnerContext
) -> Completion:
    """Read `files` with `reader`, and publish the result under the name `blob`."""
    return _read_and_publish(partial(reader, files), blob, scratch_directory, context)


def ingest_queued_matrix(claim: Claim, scratch_directory: Path, context: RunnerContext) -> Completion:
    """Read the large upload of `claim`, and publish the matrix as the attempt's blob.

    The upload is the item's own blob, or else the resumable upload that is its only input.
    """
    spec, blobs, blob = QueuedUpload.model_validate_json(claim.spec_json), context.blobs, get_attempt_blob(claim.item)
    if claim.item.blob:
        upload_directory = blobs.fetch(claim.item.blob)
        files = [Upload(name, upload_directory / str(index)) for index, name in enumerate(spec.names)]
        return ingest_upload(partial(read_matrix_upload, spec.options), files, blob, scratch_directory, context)
    (upload,) = claim.inputs.values()
    part_paths = UploadState(**upload.details).fetch_paths(blobs)

    def obtain_digest() -> str:
        sha256 = claim.item.sha256 or upload.sha256
        if not sha256 and spec.is_being_hashed:
            sha256 = wait_for_digest(context.store, upload.id, _DIGEST_TIMEOUT_SECONDS)
        return sha256 or compute_parts_digest(part_paths)

    with ThreadPoolExecutor(1) as executor, blobs.flush_in_background(scratch_directory, f"*/*/{LARGE_FILE_PATTERN}"):
        digest = executor.submit(obtain_digest)
        read_parts = partial(read_matrix_parts, spec.names[0], part_paths, spec.options)
        completion = _read_and_publish(read_parts, blob, scratch_directory, context)
        return replace(completion, sha256=digest.result())


def _read_and_publish(
    read: Callable[[Limits, Path], OutputArtifact], blob: str, scratch_directory: Path, context: RunnerContext
) -> Completion:
    (item_directory := scratch_directory / "item").mkdir()
    (reader_directory := scratch_directory / "reader").mkdir()
    details = read(context.settings, reader_directory).save(item_directory).model_dump(mode="json")
    size_bytes = compute_directory_size(item_directory)
    context.blobs.publish(item_directory, blob)
    return Completion(details=details, blob=blob, size_bytes=size_bytes)
