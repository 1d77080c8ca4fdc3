"""Misconfigured, frozen, pooled and old servers."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import psutil
import pytest
from sqlalchemy.exc import DBAPIError
from structlog.testing import capture_logs

from countwise.client import ServiceError
from countwise_store.database.async_reader import AsyncReader
from countwise_store.database.items import filter_active_ids
from countwise_store.database.postgres import TimeoutConnection
from countwise_store.errors import ConfigurationError, UnavailableError, classify_error
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.queue.broker import Broker
from tests.support.deployment import create_empty_deployment
from tests.support.servers import create_certificate, run_pgbouncer, run_postgres, run_redis, run_s3
from tests.support.store import add_queued_item, open_store, publish_text

OLD_SQLITE_LIBRARY = Path(__file__).parents[2] / ".tools/sqlite-3.34/lib/libsqlite3.so.0"


@pytest.fixture(scope="module")
def postgres():
    with run_postgres() as server_and_url:
        yield server_and_url


@pytest.fixture(scope="module")
def s3():
    with run_s3() as server:
        yield server


def set_environment(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


def count_messages(broker_url):
    with (broker := Broker(Settings(broker_url=broker_url))).app:
        broker.send_message("job", "short")
        return broker.count_messages("short")


@pytest.mark.parametrize(
    ("address", "is_trusted", "is_accepted"),
    [("127.0.0.1", True, True), ("127.0.0.1", False, False), ("127.0.0.2", True, False)],
)
def test_redis_certificate_and_host_name_are_verified(tmp_path, address, is_trusted, is_accepted):
    certificate_path = create_certificate(tmp_path / "certificate.pem", address)
    with run_redis(certificate_path) as (_, url), capture_logs() as events:
        url += f"?ssl_ca_certs={certificate_path}" if is_trusted else ""
        if is_accepted:
            assert count_messages(url) == 1
        else:
            with pytest.raises(ConfigurationError):
                count_messages(url)
            assert "certificate verify failed" in events[-1]["cause"]


def test_wrong_redis_password_is_permanent():
    with run_redis() as (_, url), pytest.raises(ConfigurationError):
        count_messages(url.replace("@", "x@"))


def test_celery_environment_variable_is_ignored(monkeypatch):
    with run_redis() as (_, url):
        monkeypatch.setenv("CELERY_BROKER_URL", url.removesuffix("/0") + "/1")
        assert count_messages(url) == 1
        monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
        assert count_messages(url) == 2


def test_pgbouncer_in_transaction_mode(postgres, tmp_path):
    with (
        run_pgbouncer(postgres[1]) as url,
        open_store(tmp_path / "a", database_url=url) as api_store,
        open_store(tmp_path / "b", database_url=url) as worker_store,
    ):
        for _ in range(10):  # by default, psycopg prepares a statement after five executions
            job_id = add_queued_item(api_store, webhook_url="http://127.0.0.1/")
            item = worker_store.leases.claim_next("short", "worker").item
            worker_store.leases.record_success(item, publish_text(worker_store, f"{job_id}/1", "result"))
            assert [delivery.job_id for delivery in worker_store.deliveries.claim_due(10, [])] == [job_id]
            assert api_store.items.find(job_id).status == "succeeded"


def test_concurrent_heartbeats_of_one_worker_do_not_conflict(postgres, tmp_path):
    with open_store(tmp_path, database_url=postgres[1]) as store, ThreadPoolExecutor(4) as executor:
        list(executor.map(store.heartbeats.record, sorted("abcdefgh" * 4), repeat("short")))
        assert store.heartbeats.count_by_queue() == {"short": 8}


def test_frozen_postgres_is_an_outage(postgres, tmp_path, monkeypatch):
    server, url = postgres
    with open_store(tmp_path, database_url=url) as store:
        monkeypatch.setattr(TimeoutConnection, "response_timeout", 0.5)
        with store.database.connect() as open_connection:
            store.check_writable()  # leaves an idle connection in the pool
            with server.suspend():
                for operation in (lambda: open_connection.exec_driver_sql("SELECT 1"), store.check_writable):
                    with pytest.raises(DBAPIError) as raised:
                        operation()
                    assert classify_error(raised.value).code == "database_unavailable"
        monkeypatch.undo()
        store.check_writable()


def test_async_reader_reports_frozen_postgres_and_recovers(postgres, tmp_path, monkeypatch):
    server, url = postgres
    with open_store(tmp_path, database_url=url) as store, asyncio.Runner() as loop:
        reader, job_id = AsyncReader(store.database), add_queued_item(store)
        monkeypatch.setattr(TimeoutConnection, "response_timeout", 0.5)
        assert loop.run(reader.run_query(filter_active_ids, [job_id])) == {job_id}
        with server.suspend(), pytest.raises(DBAPIError) as raised:
            loop.run(reader.run_query(filter_active_ids, [job_id]))
        assert classify_error(raised.value).code == "database_unavailable"
        monkeypatch.undo()
        assert loop.run(reader.run_query(filter_active_ids, [job_id])) == {job_id}
        loop.run(reader.close())


def test_connections_that_were_lost_while_idle_are_replaced(postgres, tmp_path):
    server, url = postgres
    with open_store(tmp_path, database_url=url) as store, asyncio.Runner() as loop:
        reader, job_id = AsyncReader(store.database), add_queued_item(store)
        loop.run(reader.run_query(filter_active_ids, [job_id]))
        for backend in server.list_process_tree():
            if "idle" in " ".join(backend.cmdline()):
                backend.terminate()
                backend.wait()
        time.sleep(0.6)
        assert store.items.find(job_id).status == "queued"
        assert loop.run(reader.run_query(filter_active_ids, [job_id])) == {job_id}
        loop.run(reader.close())


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_cause"),
    [
        ("@", "x@", "password authentication failed"),
        ("/postgres", "/missing", "does not exist"),
        ("/postgres", "/postgres?options=-cdefault_transaction_read_only%3Don", "read-only transaction"),
    ],
)
def test_postgres_rejection_is_permanent_and_logged(postgres, tmp_path, old_text, new_text, expected_cause):
    with open_store(tmp_path, database_url=postgres[1]):
        store = Store(Settings(data_dir=tmp_path, database_url=postgres[1].replace(old_text, new_text)))
    with pytest.raises(DBAPIError) as raised:
        store.check_writable()
    store.database.dispose()
    with capture_logs() as events:
        assert classify_error(raised.value).code == "database_error"
    assert expected_cause in events[0]["cause"]


def test_frozen_s3_is_an_outage(s3, tmp_path, monkeypatch):
    set_environment(monkeypatch, s3.environment)
    with open_store(tmp_path, storage_url="s3://countwise/blobs") as store:
        store.check_writable()
        with s3.server.suspend(), pytest.raises(UnavailableError):
            publish_text(store, "job/1", "result")
        store.check_writable()


@pytest.mark.parametrize(
    ("credentials", "bucket", "expected_cause"),
    [
        ("wrong", "countwise", "SignatureDoesNotMatch"),
        ("read-only", "countwise", "AccessDenied"),
        ("read-only", "missing", "NoSuchBucket"),
    ],
)
def test_s3_rejection_is_permanent_and_logged(s3, tmp_path, monkeypatch, credentials, bucket, expected_cause):
    overrides = s3.read_only_credentials if credentials == "read-only" else {"AWS_SECRET_ACCESS_KEY": "wrong"}
    set_environment(monkeypatch, s3.environment | overrides)
    with open_store(tmp_path, storage_url=f"s3://{bucket}/blobs") as store, capture_logs() as events:
        with pytest.raises(ConfigurationError):
            publish_text(store, "job/1", "result")
        assert expected_cause in events[0]["cause"]


def test_readyz_fails_with_read_only_s3_credentials(s3):
    with create_empty_deployment({"warm_kinds": [], "storage_url": "s3://countwise/blobs"}) as deployment:
        deployment.environment |= s3.environment | s3.read_only_credentials
        deployment.add_node("serve", "--port", deployment.port)
        client = deployment.create_client()
        with pytest.raises(ServiceError) as raised:
            client.run(kind="fdr", pvalues=[0.5])
        response = client.http.get("/readyz")
        assert (raised.value.code, response.status_code, response.json()["code"]) == (
            "storage_error",
            503,
            "storage_error",
        )


@pytest.mark.skipif(not OLD_SQLITE_LIBRARY.exists(), reason="`.ci/run` installs SQLite 3.34")
def test_store_and_workers_pass_their_tests_with_sqlite_3_34():
    # Python's own SQLite is preloaded second. It supplies only the functions that Python was built to link against
    # and that 3.34 lacks, such as `sqlite3_deserialize`.
    current_library = next(mapping.path for mapping in psutil.Process().memory_maps() if "libsqlite3" in mapping.path)
    options = {"env": os.environ | {"LD_PRELOAD": f"{OLD_SQLITE_LIBRARY} {current_library}"}, "text": True}
    version = subprocess.check_output(
        [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"], **options
    )
    assert version.strip() == "3.34.0"
    test_paths = ["tests/store", "tests/workers/test_attempts.py"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *test_paths], cwd=Path(__file__).parents[2], check=True, **options
    )
