"""The service under load, on loopback: many clients, many stored jobs, and a second worker.

python -m benchmarks.load clients|listing|workers [embedded|scaled] [--api-nodes 1]
"""

import argparse
import gc
import json
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPConnection
from typing import Any

import numpy as np

from countwise.client import Client
from countwise.embedded import find_free_port
from countwise.example import Example, generate_example
from countwise_store.database.items import generate_id, insert_item
from countwise_store.database.schema import Collection
from countwise_store.settings import Settings
from countwise_store.store import Store
from tests.support.deployment import Deployment, deploy_embedded, deploy_scaled_out
from tests.support.servers import wait_until

_CLIENTS, _SECONDS, _POLL_SECONDS = 50, 30, 0.2


def _make_de_spec(client: Client, example: Example) -> dict[str, Any]:
    contrast = {"name": "main", "factor": "condition", "numerator": "treated", "denominator": "control"}
    data = {"matrix": client.upload_matrix(example.counts)["id"], "sheet": client.upload_sheet(example.samples)["id"]}
    return {"kind": "de", "design": "~ batch + condition", "contrasts": [contrast], **data}


def measure_status_latency(deployment: Deployment, api_node_count: int) -> None:
    """Each client uploads, submits, polls five times a second and downloads, over and over, through one API node."""
    ports = [deployment.port, *(find_free_port() for _ in range(api_node_count - 1))]
    for port in ports[1:]:
        deployment.add_node("api", "--port", port)
    endpoints = [replace(deployment, port=port) for port in ports]
    for endpoint in endpoints:
        endpoint.wait_until_ready()
    example = generate_example(n_genes=15_000, n_samples=12)
    spec, counts = _make_de_spec(deployment.create_client(), example), example.counts.to_csv().encode()
    statuses, polls = Counter[int](), []

    def run_client(client: Client) -> int:
        time.sleep(random.random())
        client.http.event_hooks["response"].append(lambda response: statuses.update([response.status_code]))
        # httpx takes as much CPU per poll as the service, and the clients share its cores and one GIL.
        connection = HTTPConnection(client.http.base_url.netloc.decode())
        headers, jobs = {"Authorization": client.http.headers.get("authorization", "")}, 0
        while time.monotonic() < deadline:
            job = client.submit(**spec | {"matrix": client.upload_matrix(counts)})
            while job["status"] in ("queued", "running"):
                time.sleep(_POLL_SECONDS)
                start_time = time.perf_counter()
                connection.request("GET", f"/v1/jobs/{job['id']}", headers=headers)
                response = connection.getresponse()
                job = json.load(response)
                statuses.update([response.status])
                polls.append(time.perf_counter() - start_time)
            client.request("GET", f"/v1/jobs/{job['id']}/tables/contrast-main", params={"format": "tsv"})
            jobs += 1
        connection.close()
        return jobs

    clients = [endpoints[index % api_node_count].create_client() for index in range(_CLIENTS)]
    gc.freeze()  # a full collection would stall all clients for over 100 ms
    deadline = time.monotonic() + _SECONDS
    with ThreadPoolExecutor(_CLIENTS) as threads:
        jobs = sum(threads.map(run_client, clients))
    median, percentile_99 = np.percentile(polls, [50, 99]) * 1000
    print(f"{_CLIENTS} clients, {jobs} jobs, responses {dict(statuses)}")
    print(f"job status, {len(polls):,} polls: median {median:.1f} ms, 99th percentile {percentile_99:.1f} ms")


def measure_listing(deployment: Deployment) -> None:
    """Copies of one finished job's record stand in for the stored jobs."""
    client = deployment.create_client()
    first = client.run(**_make_de_spec(client, generate_example(n_genes=500)))
    database_url = deployment.environment.get("COUNTWISE_DATABASE_URL")
    store = Store(Settings(data_dir=deployment.directory / "node0", database_url=database_url))
    record, stored = store.items.get(1, Collection.JOBS, first["id"]), 0
    searches = (
        "",
        "status=succeeded",
        "status=failed",
        "kind=cluster",
        "label=lab:a",
        "label=order:7",
        f"cursor={first['id']}",
    )
    for total in (1000, 100_000):
        with store.database.begin() as connection:
            for number in range(stored, total):
                labels = {"lab": "a", "order": str(number)}
                insert_item(
                    connection, replace(record, id=generate_id(Collection.JOBS), labels=labels, idempotency_key=None)
                )
            if database_url:
                connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by then
        stored = total
        times = {search: [client.request("GET", f"/v1/jobs?{search}").elapsed for _ in range(9)] for search in searches}
        formatted = (
            f"{search[:17] or 'all'} {statistics.median(durations).total_seconds() * 1000:.1f}"
            for search, durations in times.items()
        )
        print(f"{total:,} jobs, ms per page: {', '.join(formatted)}")


def measure_worker_scaling() -> None:
    with deploy_scaled_out(worker_count=1, threads=1, warm_kinds=["de"]) as deployment:
        client, rates = deployment.create_client(), []
        spec = _make_de_spec(client, generate_example(n_genes=20_000, n_samples=100)) | {"method": "deseq2"}
        for workers in (1, 2):
            wait_until(lambda workers=workers: len(deployment.find_processes("runner-short")) == workers)
            time.sleep(1)
            start_time = time.perf_counter()
            for job in [client.submit(**spec) for _ in range(60)]:
                client.wait(job)
            rates.append(60 / (time.perf_counter() - start_time))
            if workers == 1:
                deployment.add_node("worker")
    print(f"jobs per second: one single-thread worker {rates[0]:.2f}, two {rates[1]:.2f}: {rates[1] / rates[0]:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=("clients", "listing", "workers"))
    parser.add_argument("setup", choices=("embedded", "scaled"), nargs="?", default="embedded")
    parser.add_argument("--api-nodes", type=int, default=1, help="for `clients scaled`, which are divided among them")
    options = parser.parse_args()
    if options.test == "workers":
        measure_worker_scaling()
        return
    with (deploy_embedded if options.setup == "embedded" else deploy_scaled_out)(warm_kinds=["de"]) as deployment:
        if options.test == "clients":
            measure_status_latency(deployment, options.api_nodes)
        else:
            measure_listing(deployment)


if __name__ == "__main__":
    main()
