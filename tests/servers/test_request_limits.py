"""Stalled connections and large specs, against an API process that may open 1,024 files."""

import json
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from countwise.embedded import find_free_port
from tests.support.deployment import COUNTWISE_COMMAND, create_empty_deployment, deploy_scaled_out
from tests.support.servers import wait_until
from tests.support.tables import make_count_table

STALLED_UPLOAD = b"POST /v1/matrices HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n%s\r\ngene"


@contextmanager
def deploy_with_descriptor_limit(**settings):
    with create_empty_deployment(settings | {"warm_kinds": []}) as deployment:
        deployment.add_node("serve", "--port", deployment.port, launcher=("prlimit", "--nofile=1024"))
        deployment.wait_until_ready()
        yield deployment


def open_connection(deployment, request):
    connection = socket.create_connection(("127.0.0.1", deployment.port), timeout=60)
    connection.sendall(request)
    return connection


@pytest.fixture(scope="module")
def short_timeout_deployment():
    with deploy_with_descriptor_limit(max_idle_seconds=1) as deployment:
        yield deployment


def test_stalled_connections_leave_service_usable():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with deploy_with_descriptor_limit() as deployment, ExitStack() as connections:
        command = [*COUNTWISE_COMMAND, "keys", "create", "--data-dir", deployment.directory / "node0"]
        first_key, second_key = (subprocess.check_output([*command, name]).strip() for name in ("first", "second"))
        for request in [STALLED_UPLOAD % (b"Authorization: Bearer %s\r\n" % first_key)] * 1100 + [b"GET /"] * 1100:
            connections.enter_context(open_connection(deployment, request))

        first_client, second_client = (deployment.create_client(key.decode()) for key in (first_key, second_key))
        assert first_client.run(kind="fdr", pvalues=[0.5])["status"] == "succeeded"
        assert first_client.http.post("/v1/matrices", content=b"gene").json()["code"] == "too_many_requests"
        assert second_client.upload_matrix(make_count_table(10))["n_genes"] == 10
        assert deployment.find_processes("api")[0].num_fds() < 900


def test_stalled_upload_times_out_and_leaves_no_files(short_timeout_deployment):
    with open_connection(short_timeout_deployment, STALLED_UPLOAD % b"") as connection, connection.makefile() as reader:
        response = reader.read()
    assert response.startswith("HTTP/1.1 408")
    assert "request_timeout" in response
    assert not list((short_timeout_deployment.directory / "node0/blobs/scratch").glob("held-*/upload"))


def test_incomplete_headers_time_out(short_timeout_deployment):
    with open_connection(short_timeout_deployment, b"GET /healthz HT") as connection:
        assert connection.recv(1) == b""


def test_unread_download_times_out(short_timeout_deployment):
    table = make_count_table(200_000)
    matrix = short_timeout_deployment.create_client().upload_matrix(table)
    request = f"GET /v1/matrices/{matrix['id']}/counts HTTP/1.1\r\nHost: localhost\r\n\r\n"
    (api,) = short_timeout_deployment.find_processes("api")
    with open_connection(short_timeout_deployment, request.encode()) as connection:
        received_bytes = len(connection.recv(100))
        wait_until(lambda: connection.getsockname() not in [entry.raddr for entry in api.net_connections()])
        with suppress(ConnectionResetError):
            while chunk := connection.recv(2**20):
                received_bytes += len(chunk)
    assert received_bytes < len(table)


def test_large_spec_is_parsed_outside_api_process(short_timeout_deployment):
    body = json.dumps({"kind": "fdr", "pvalues": [0.123456789012345678] * 2_850_000}).encode()
    assert len(body) > 57 * 2**20
    client, (api,) = short_timeout_deployment.create_client(), short_timeout_deployment.find_processes("api")
    initial_seconds = api.cpu_times().user
    job = client.request("POST", "/v1/jobs", content=body, headers={"Content-Type": "application/json"}).json()
    api_seconds = api.cpu_times().user - initial_seconds
    runner_seconds = sum(runner.cpu_times().user for runner in short_timeout_deployment.find_processes("runner-call"))
    assert job["spec"]["pvalues"] == {"omitted_values": 2_850_000}
    assert api_seconds < runner_seconds / 4
    client.cancel(job)


def test_large_table_is_formatted_outside_api_process(short_timeout_deployment):
    client, (api,) = short_timeout_deployment.create_client(), short_timeout_deployment.find_processes("api")
    pvalues = [1 / rank for rank in range(1, 300_001)]
    route = f"/v1/jobs/{client.run(kind='fdr', pvalues=pvalues)['id']}/tables/tests"
    processes = [api, *short_timeout_deployment.find_processes("runner-call")]
    initial_seconds = [process.cpu_times().user for process in processes]
    header, *lines = client.request("GET", route, params={"format": "tsv"}).text.splitlines()
    page = client.request("GET", route, params={"limit": 100_000}).json()
    api_seconds, *runner_seconds = (
        process.cpu_times().user - seconds for process, seconds in zip(processes, initial_seconds, strict=True)
    )
    column_index = header.split("\t").index("pvalue")
    assert [float(line.split("\t")[column_index]) for line in lines] == pvalues
    assert [row["pvalue"] for row in page["rows"]] == pvalues[: page["next_offset"]]
    assert api_seconds < sum(runner_seconds) / 2


def test_other_owner_is_served_while_all_runners_of_one_owner_are_blocked():
    with deploy_with_descriptor_limit() as deployment, ThreadPoolExecutor(20) as executor:
        command = [*COUNTWISE_COMMAND, "keys", "create", "--data-dir", deployment.directory / "node0"]
        first_client, second_client = (
            deployment.create_client(subprocess.check_output([*command, name], text=True)) for name in ("a", "b")
        )
        first_job, second_job = (client.run(kind="fdr", pvalues=[0.5]) for client in (first_client, second_client))
        plot_name = first_job["plots"][0]
        (warm_up_runner,) = deployment.find_processes("runner-write")
        warm_up_runner.kill()  # it may still be busy, and only the first owner's runners are to be suspended
        wait_until(lambda: not warm_up_runner.is_running())
        list(executor.map(lambda _: first_client.plot(first_job, plot_name), range(20)))
        runners = deployment.find_processes("runner-write")
        for runner in runners:
            runner.suspend()
        try:
            blocked_plots = [executor.submit(first_client.plot, first_job, plot_name) for _ in range(20)]
            wait_until(lambda: len(deployment.find_processes("api")[0].net_connections()) > 20)
            second_client.run(kind="fdr", pvalues=[0.5])  # lets the first owner's requests reach the runners
            assert second_client.plot(second_job, plot_name).content.startswith(b"\x89PNG")
            assert not any(future.done() for future in blocked_plots)
        finally:
            for runner in runners:
                runner.resume()


def test_resumable_upload_alternates_between_api_nodes():
    table = make_count_table(120_000)
    with deploy_scaled_out(worker_count=1, use_s3=True, warm_kinds=[]) as deployment:
        first_client = deployment.create_client()
        deployment.port = find_free_port()
        deployment.add_node("api", "--port", deployment.port)
        deployment.wait_until_ready()
        clients = [first_client, deployment.create_client()]
        upload_id = first_client.request("POST", "/v1/uploads", headers={"Upload-Length": str(len(table))}).json()["id"]
        for index, offset in enumerate(range(0, len(table), 4_000_000)):
            headers = {"Upload-Offset": str(offset), "Content-Type": "application/offset+octet-stream"}
            chunk = table[offset : offset + 4_000_000]
            clients[index % 2].request("PATCH", f"/v1/uploads/{upload_id}", headers=headers, content=chunk)
        route = clients[1].request("POST", "/v1/matrices", params={"upload": upload_id}).headers["location"]
        assert first_client.request("GET", route, params={"wait": 100}).json()["status"] == "ready"
        assert first_client.request("GET", f"{route}/counts").content == table
