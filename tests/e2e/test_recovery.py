"""Recovery from failures. Suspending a runner keeps its job in `running` for as long as a test needs."""

import gzip
import os
import shutil
import signal

import pytest

from countwise.client import ServiceError
from tests.support.deployment import deploy_embedded
from tests.support.servers import is_alive, wait_until

FDR_SPEC = {"kind": "fdr", "pvalues": [0.001, 0.5]}


@pytest.fixture(scope="module")
def deployment():
    with deploy_embedded(warm_kinds=[], max_queued_jobs=3, shutdown_seconds=0.2, lease_seconds=3600) as deployment:
        yield deployment


@pytest.fixture
def client(deployment):
    deployment.wait_until_ready()
    return deployment.create_client()


def suspend_runner(deployment):
    deployment.create_client().run(**FDR_SPEC)  # ensures that the runner for the next job exists
    (runner,) = deployment.find_processes("runner-short")
    runner.suspend()
    return runner


def start_suspended_job(deployment, client, spec=FDR_SPEC):
    runner = suspend_runner(deployment)
    job = client.submit(**spec)
    wait_until(lambda: client.job(job["id"])["status"] == "running")
    return runner, job


def count_attempts(client, job):
    """Wait until `job` succeeds, and return how many attempts it took."""
    return client.wait(job)["provenance"]["attempts"]


def test_cancel_stops_running_and_queued_jobs_and_releases_inputs(deployment, client, make_de_spec):
    spec = make_de_spec(client)
    runner, running_job = start_suspended_job(deployment, client, spec)
    queued_job = client.submit(**spec)
    for path in (f"/v1/matrices/{spec['matrix']}", f"/v1/jobs/{running_job['id']}"):
        assert client.http.delete(path).json()["code"] == "in_use"

    assert [client.cancel(job)["status"] for job in (queued_job, running_job)] == ["cancelled"] * 2
    wait_until(lambda: not runner.is_running())
    client.delete(spec["matrix"])
    finished_job = client.run(**FDR_SPEC)
    assert client.cancel(finished_job) == finished_job
    assert client.job(queued_job["id"])["started_at"] is None


def test_full_queue_returns_retry_after(deployment, client):
    runner, _ = start_suspended_job(deployment, client)
    queued_jobs = [client.submit(**FDR_SPEC) for _ in range(3)]
    response = client.http.post("/v1/jobs", json=FDR_SPEC)
    assert (response.status_code, response.headers["retry-after"]) == (429, "5")
    runner.resume()
    assert [count_attempts(client, job) for job in queued_jobs] == [1, 1, 1]


def test_long_job_does_not_block_short_job(deployment, client):
    long_job = client.submit(kind="simulate", n_samples=4000, n_genes=60_000)
    wait_until(lambda: client.job(long_job["id"])["status"] == "running")
    deployment.find_processes("runner-long")[0].suspend()
    client.run(**FDR_SPEC)
    assert client.job(long_job["id"])["status"] == "running"
    assert client.cancel(long_job)["status"] == "cancelled"


def test_job_with_too_low_estimate_moves_to_long_queue(deployment, client):
    _, slow_job = start_suspended_job(deployment, client)
    assert count_attempts(client, client.submit(**FDR_SPEC)) == 1
    assert count_attempts(client, slow_job) == 2
    outcomes = [event.get("outcome") for event in deployment.read_log_events() if event.get("job_id") == slow_job["id"]]
    assert "moved_to_long_queue" in outcomes


@pytest.mark.parametrize("process_type", ["runner", "worker"])
def test_job_is_retried_after_process_is_killed(deployment, client, process_type):
    runner, job = start_suspended_job(deployment, client)
    if process_type == "worker":
        deployment.find_processes("worker-short")[0].kill()
    runner.kill()
    assert count_attempts(client, job) == 2


def test_job_fails_with_cause_after_three_crashes(deployment, client, make_de_spec):
    spec = make_de_spec(client)
    # Opening a FIFO without a writer blocks forever, so every attempt is still running when it is killed.
    counts_path = next((deployment.directory / "node0/blobs" / spec["matrix"]).glob("*/counts.npy"))
    counts_path.unlink()
    os.mkfifo(counts_path)
    job = client.submit(**spec)
    for attempt in (1, 2, 3):
        wait_until(lambda attempt=attempt: client.job(job["id"])["provenance"]["attempts"] == attempt)
        deployment.find_processes("runner-short")[0].kill()
    with pytest.raises(ServiceError, match=r"3 times.*SIGKILL"):
        client.wait(job)
    assert count_attempts(client, client.submit(**FDR_SPEC)) == 1


def test_job_whose_files_are_deleted_while_it_is_read_is_not_found(deployment, client):
    job = client.run(**FDR_SPEC)
    shutil.rmtree(deployment.directory / "node0/blobs" / job["id"])  # the state that a request sees after a deletion
    for path in ("report", f"plots/{job['plots'][0]}.png", f"tables/{job['tables'][0]}"):
        response = client.http.get(f"/v1/jobs/{job['id']}/{path}")
        assert response.status_code == 404
        assert str(deployment.directory) not in response.text


def test_lost_and_empty_messages_are_resent(deployment, client):
    runner, _ = start_suspended_job(deployment, client)
    jobs = [client.submit(**FDR_SPEC) for _ in range(2)]
    deleted_message, truncated_message = (deployment.directory / "node0/queue").glob("*.msg")
    deleted_message.unlink()
    truncated_message.write_bytes(b"")
    runner.resume()
    assert [count_attempts(client, job) for job in jobs] == [1, 1]


def test_restart_after_sigkill_keeps_results_and_resumes_jobs(deployment, client, make_de_spec):
    finished_job = client.run(**make_de_spec(client))
    table = client.table(finished_job, "contrast-main")
    _, interrupted_job = start_suspended_job(deployment, client)
    deployment.nodes[0].restart()
    assert count_attempts(client, interrupted_job) == 2  # long before its lease would expire
    assert client.table(finished_job, "contrast-main").equals(table)


def test_sigint_stops_all_processes_and_requeues_running_job(deployment, client):
    _, job = start_suspended_job(deployment, client)
    node = deployment.nodes[0]
    processes, event_count = node.list_process_tree(), len(deployment.read_log_events())
    for process in processes:
        process.send_signal(signal.SIGINT)
    assert node.process.wait(30) == 0
    wait_until(lambda: not any(map(is_alive, processes)))
    new_events = deployment.read_log_events()[event_count:]
    assert [event.get("outcome") for event in new_events if "job_id" in event] == ["requeued"]
    assert "Traceback" not in node.log_path.read_text()
    node.start()
    assert count_attempts(client, job) == 2


def test_request_memory_limit_is_enforced():
    with deploy_embedded(warm_kinds=[], max_request_memory="10MB") as deployment:
        client = deployment.create_client()
        table = b"gene\ta\tb\n" + b"".join(b"g%d\t1\t2\n" % row for row in range(10**6))
        with pytest.raises(ServiceError, match="COUNTWISE_MAX_REQUEST_MEMORY") as raised:
            client.upload_matrix(gzip.compress(table, 1))
        assert (raised.value.status, raised.value.code) == (413, "memory_limit")


def test_job_limits_and_retention_are_enforced():
    limits = {"max_job_seconds": 1, "max_job_memory": "600MB"}
    with deploy_embedded(warm_kinds=[], retention_days=2 / 86_400, **limits) as deployment:
        client = deployment.create_client()
        with pytest.raises(ServiceError, match="COUNTWISE_MAX_JOB_MEMORY") as raised:
            client.submit(kind="simulate", n_samples=4000, n_genes=60_000)
        assert raised.value.status == 422

        suspend_runner(deployment)
        job = client.submit(**FDR_SPEC)
        with pytest.raises(ServiceError, match="timed out after 1 s"):
            client.wait(job)
        wait_until(lambda: client.http.get(f"/v1/jobs/{job['id']}").status_code == 404)
