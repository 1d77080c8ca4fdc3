"""Training, prediction, clustering and simulation, from submit to result, beside PoiClaClu."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.harness import SHARED_DATA, BenchmarkContext, Measurement, Timing
from benchmarks.peers import POICLACLU_RSCRIPT, run_peer

# Each has its size, samples, genes and classes, and whether PoiClaClu is run: on the last two it would take too long.
_SIMULATED = [
    ("small", 105, 10_000, 7, True),
    ("large", 300, 20_000, 3, True),
    ("large", 100, 500_000, 2, False),
    ("large", 2000, 20_000, 7, False),
]
_OPERATIONS: dict[str, dict[str, dict[str, str]]] = {
    "plda_train": {"plda_train": {}, "plda_train with the Poisson rule": {"likelihood": "poisson"}},
    "cluster": {"cluster": {}},
}


def run_suite(context: BenchmarkContext) -> Iterator[Measurement]:
    data_directory = SHARED_DATA / "bulk/montgomery_pickrell"
    if "small" in context.sizes and data_directory.is_dir():
        counts, sheet = data_directory / "counts.tsv.gz", data_directory / "samples.tsv"
        inputs = {
            "matrix": context.client.upload_matrix(counts)["id"],
            "sheet": context.client.upload_sheet(sheet)["id"],
        }
        name = f"{data_directory.name}, 52,580 x 129"
        yield from _train_and_cluster(context, name, inputs, "population", (counts, sheet), repeats=7)
        yield _predict_one(context, name, inputs, pd.read_csv(counts, sep="\t", usecols=[0, 1]))

    for size, n_samples, n_genes, n_classes, has_peer in _SIMULATED:
        if size in context.sizes:
            yield from _measure_simulated(context, n_samples, n_genes, n_classes, has_peer)


def time_peers(kind: str, counts: Path, sheet: Path, variable: str) -> dict[str, Timing]:
    return {"PoiClaClu": run_peer(POICLACLU_RSCRIPT, "poiclaclu.R", kind, counts, sheet, variable)[0]}


def _measure_simulated(
    context: BenchmarkContext, n_samples: int, n_genes: int, n_classes: int, has_peer: bool
) -> Iterator[Measurement]:
    name, repeats = f"simulated, {n_genes:,} x {n_samples:,}, {n_classes} classes", 5 if has_peer else 1
    shape = {"n_samples": n_samples, "n_genes": n_genes, "n_classes": n_classes}
    simulate = partial(context.client.run, kind="simulate", sigma=0.1, **shape)
    job = simulate()
    yield Measurement(operation="simulate", input=name, timing=context.measure(simulate, repeats=repeats))
    files = _download(context, job) if has_peer else None
    yield from _train_and_cluster(context, name, {"matrix": job["output_matrix"]}, "class", files, repeats)


def _train_and_cluster(
    context: BenchmarkContext,
    name: str,
    inputs: dict[str, str],
    variable: str,
    files: tuple[Path, Path] | None,
    repeats: int,
) -> Iterator[Measurement]:
    for kind, options_by_operation in _OPERATIONS.items():
        peers = time_peers(kind, *files, variable) if files and context.select_peers("PoiClaClu") else {}
        for operation, options in options_by_operation.items():
            run = partial(context.client.run, kind=kind, class_variable=variable, **inputs, **options)
            yield Measurement(
                operation=f"{operation}, submit to result",
                input=name,
                timing=context.measure(run, repeats=repeats),
                peers=peers,
                mean_group=operation,
            )


def _predict_one(context: BenchmarkContext, name: str, inputs: dict[str, str], sample: pd.DataFrame) -> Measurement:
    model = context.client.run(kind="plda_train", class_variable="population", **inputs)["model"]
    body = sample.to_csv(sep="\t", index=False).encode()

    def predict() -> None:
        job = context.client.run(kind="plda_predict", model=model, matrix=context.client.upload_matrix(body)["id"])
        context.client.request("GET", f"/v1/jobs/{job['id']}/tables/predictions")

    return Measurement(
        operation="plda_predict, one sample, upload to table", input=name, timing=context.measure(predict)
    )


def _download(context: BenchmarkContext, simulation: dict[str, Any]) -> tuple[Path, Path]:
    counts, sheet = context.scratch_directory / "counts.tsv", context.scratch_directory / "samples.tsv"
    counts.write_bytes(context.client.request("GET", f"/v1/matrices/{simulation['output_matrix']}/counts").content)
    context.client.table(simulation, "samples").to_csv(sheet, sep="\t")
    return counts, sheet
