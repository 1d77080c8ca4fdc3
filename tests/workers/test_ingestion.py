"""The digest of a resumable upload that is still being hashed when a worker reads it."""

import hashlib

import pytest

from countwise_formats.readers.options import ReadOptions
from countwise_store.database.schema import Collection, Status
from countwise_store.uploads import UploadState, record_digest
from countwise_workers.jobs import ingestion
from countwise_workers.processes.runner import RunnerContext
from tests.support.store import add_queued_item, open_store
from tests.support.tables import make_count_table

TABLE = make_count_table(50)


@pytest.mark.parametrize(("recorded_digest", "timeout_seconds"), [("recorded", 60), (None, 0.1)])
def test_digest_is_awaited_and_computed_after_timeout(tmp_path, monkeypatch, recorded_digest, timeout_seconds):
    monkeypatch.setattr(ingestion, "_DIGEST_TIMEOUT_SECONDS", timeout_seconds)
    (path := tmp_path / "counts.tsv").write_bytes(TABLE)
    details = UploadState(filename="", metadata="", local_path=path).model_dump(mode="json")
    spec = ingestion.QueuedUpload(names=[path.name], options=ReadOptions(), is_being_hashed=True)
    with open_store(tmp_path / "data") as store, store.blobs.create_scratch_directory() as scratch_directory:
        upload_id = add_queued_item(store, Collection.UPLOADS, status=Status.SUCCEEDED, queue=None, details=details)
        add_queued_item(store, Collection.MATRICES, spec_json=spec.model_dump_json(), input_ids=[upload_id])
        claim = store.leases.claim_next("short", "worker")
        if recorded_digest:
            record_digest(store, upload_id, recorded_digest)
        context = RunnerContext(settings=store.settings, blobs=store.blobs, report_progress=print)
        completion = ingestion.ingest_queued_matrix(claim, scratch_directory, context)
        context.store.database.dispose()
    assert completion.sha256 == (recorded_digest or hashlib.sha256(TABLE).hexdigest())
