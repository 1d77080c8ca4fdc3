"""The tus protocol at `/v1/uploads`, and the client's use of it."""

import base64
import hashlib
import socket
import sqlite3
from contextlib import closing

import httpx
import pytest
from tusclient.client import TusClient

from countwise import uploads
from countwise.client import Client, ServiceError
from tests.support.deployment import deploy_embedded
from tests.support.servers import wait_until
from tests.support.tables import make_count_table

TABLE = make_count_table(50)
PATCH_HEADERS = {"Tus-Resumable": "1.0.0", "Content-Type": "application/offset+octet-stream"}


def create_upload(client, length):
    return client.request("POST", "/v1/uploads", headers={"Upload-Length": str(length)}).json()["id"]


def append_bytes(client, upload_id, offset, content, **headers):
    headers = PATCH_HEADERS | {"Upload-Offset": str(offset)} | headers
    return client.http.patch(f"/v1/uploads/{upload_id}", headers=headers, content=content)


def get_offset(client, upload_id):
    return int(client.request("HEAD", f"/v1/uploads/{upload_id}").headers["upload-offset"])


@pytest.fixture(scope="module")
def large_path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("upload") / "counts.tsv").write_bytes(make_count_table(120_000))
    return path


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(uploads, "_CHUNK_BYTES", 4 * 2**20)


def test_public_client_resumes_upload(client, service, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (path := tmp_path / "counts.tsv").write_bytes(TABLE)
    tus_client = TusClient(f"{service.url}/v1/uploads")
    with path.open("rb") as file:
        first = tus_client.uploader(file_stream=file, chunk_size=1000, metadata={"filename": "größe.tsv"})
        first.upload(stop_at=2000)
        second = tus_client.uploader(file_stream=file, chunk_size=1000, url=first.url)
        assert second.offset == 2000
        second.upload()
    matrix = client.request("POST", "/v1/matrices", params={"upload": first.url.rpartition("/")[2]}).json()
    assert (matrix["filename"], matrix["sha256"]) == ("größe.tsv", hashlib.sha256(TABLE).hexdigest())
    assert client.request("GET", f"/v1/matrices/{matrix['id']}/counts").content == TABLE


def test_bytes_before_disconnect_are_kept(client, service):
    upload_id = create_upload(client, len(TABLE))
    headers = PATCH_HEADERS | {"Host": "localhost", "Upload-Offset": 0, "Content-Length": len(TABLE)}
    lines = [f"PATCH /v1/uploads/{upload_id} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with socket.create_connection(("127.0.0.1", client.http.base_url.port)) as connection:
        connection.sendall("\r\n".join([*lines, "Expect: 100-continue", "", ""]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(TABLE[:1234])
        client.request("GET", "/healthz")
    wait_until(lambda: get_offset(client, upload_id) == 1234)
    assert client.http.post("/v1/matrices", params={"upload": upload_id}).json()["code"] == "not_ready"
    assert append_bytes(client, upload_id, 1234, TABLE[1234:]).headers["upload-offset"] == str(len(TABLE))
    matrix = client.request("POST", "/v1/matrices", params={"upload": upload_id}).json()
    assert matrix["sha256"] == hashlib.sha256(TABLE).hexdigest()
    with closing(sqlite3.connect(service.data_dir / "records.sqlite")) as database:
        assert database.execute("SELECT sha256 FROM items WHERE id = ?", [upload_id]).fetchone() == (matrix["sha256"],)


@pytest.mark.parametrize(
    ("offset", "content", "headers", "status"),
    [
        (1, b"ab", {}, 409),
        (0, b"abcde", {}, 413),
        (0, b"ab", {"Content-Type": "text/plain"}, 415),
        (0, b"ab", {"Tus-Resumable": "0.2.2"}, 412),
    ],
)
def test_invalid_patch_leaves_upload_unchanged(client, offset, content, headers, status):
    upload_id = create_upload(client, 4)
    response = append_bytes(client, upload_id, offset, content, **headers)
    assert (response.status_code, response.headers["tus-resumable"]) == (status, "1.0.0")
    assert get_offset(client, upload_id) == 0


def test_only_one_of_two_concurrent_patches_is_appended(client, service):
    upload_id = create_upload(client, 4)

    def iterate_slow_body():
        yield b"a"
        wait_until(lambda: list((service.data_dir / "blobs/scratch").glob("*/part/part")))
        assert append_bytes(client, upload_id, 0, b"xyz").status_code == 204
        yield b"b"

    assert append_bytes(client, upload_id, 0, iterate_slow_body()).json()["code"] == "wrong_offset"
    assert get_offset(client, upload_id) == 3
    wait_until(lambda: len(list((service.data_dir / "blobs" / upload_id).iterdir())) == 1)


def test_options_method_override_and_termination(client):
    assert client.http.options("/v1/uploads").headers["tus-extension"] == "creation,expiration,termination"
    route = f"/v1/uploads/{create_upload(client, 4)}"
    assert client.http.post(route, headers={"X-HTTP-Method-Override": "DELETE"}).status_code == 204
    assert client.http.head(route).status_code == 404


def test_upload_reserves_quota_survives_restart_and_expires():
    with deploy_embedded(warm_kinds=[], quota_bytes=10_000) as deployment:
        client, (node,) = deployment.create_client(), deployment.nodes
        upload_id = create_upload(client, 6000)
        with pytest.raises(ServiceError, match="only 4,000 bytes"):
            create_upload(client, 6000)
        append_bytes(client, upload_id, 0, b"abc")
        sheet_text = b"sample,group\na,x\nb,y\n"
        sheet_upload_id = create_upload(client, len(sheet_text))
        append_bytes(client, sheet_upload_id, 0, sheet_text[:5])
        append_bytes(client, sheet_upload_id, 5, sheet_text[5:])

        node.kill()
        deployment.environment["COUNTWISE_UPLOAD_EXPIRY_SECONDS"] = "0.1"
        deployment.nodes.clear()  # the next node gets the same data directory
        deployment.add_node("serve", "--port", deployment.port)
        deployment.wait_until_ready()
        assert append_bytes(client, upload_id, 3, b"def").headers["upload-offset"] == "6"
        wait_until(lambda: not (deployment.directory / "node0/blobs" / upload_id).exists())
        assert client.request("GET", "/v1/usage").json()["stored_bytes"] == len(sheet_text)
        # The restart has discarded the running digest.
        sheet = client.request("POST", "/v1/sheets", params={"upload": sheet_upload_id}).json()
        assert sheet["sha256"] == hashlib.sha256(sheet_text).hexdigest()


@pytest.mark.usefixtures("small_chunks")
def test_client_resumes_after_connection_error_and_in_later_call(client, large_path):
    sent_sizes = []

    def interrupt_twice(sent_bytes, _total_bytes):
        sent_sizes.append(sent_bytes)
        if len(sent_sizes) == 3:
            raise httpx.WriteError("The connection was reset.")
        if sent_bytes > 9 * 2**20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.upload_matrix(large_path, on_bytes=interrupt_twice)
    resumed_sizes = []
    matrix = client.upload_matrix(large_path, on_bytes=lambda sent_bytes, _total: resumed_sizes.append(sent_bytes))
    assert resumed_sizes[0] >= 5 * 2**20
    assert (matrix["n_genes"], matrix["sha256"]) == (120_000, hashlib.sha256(large_path.read_bytes()).hexdigest())
    sizes = [upload["size_bytes"] for upload in client.request("GET", "/v1/uploads").json()["items"]]
    assert large_path.stat().st_size not in sizes


@pytest.mark.usefixtures("small_chunks")
def test_client_with_data_dir_sends_no_bytes_and_honors_idempotency_key(service, large_path):
    with Client(service.url, data_dir=service.data_dir) as client:
        methods = []
        client.http.event_hooks["request"].append(lambda request: methods.append(request.method))
        first, second = (client.upload_matrix(large_path, idempotency_key="linked") for _ in range(2))
    assert (first["id"], first["sha256"]) == (second["id"], hashlib.sha256(large_path.read_bytes()).hexdigest())
    assert "PATCH" not in methods
    assert large_path.exists()


@pytest.mark.parametrize("name", [f"link-{'0' * 32}", "../records.sqlite", "completion.fifo"])
def test_link_must_have_been_created_in_data_directory(client, name):
    headers = {"Upload-Length": "0", "Upload-Metadata": f"link {base64.b64encode(name.encode()).decode()}"}
    assert client.http.post("/v1/uploads", headers=headers).json()["code"] == "bad_link"
