"""Every feature through each interface, on an input and on ten times its size.

A row's time is that of the client, from the files to the downloaded tables. Its remark has the job alone over HTTP, and
the command line with a running service, which also draws the report.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.commands import time_command
from benchmarks.de import StudyShape, generate_study
from benchmarks.fdr import generate_pvalues
from benchmarks.generated_cells import GeneratedCells
from benchmarks.harness import BenchmarkContext, Measurement
from countwise.client import Client

Spec = dict[str, Any]  # with paths in place of the ids of its inputs

# Genes, samples and cells: the base size, and ten times it.
_SIZES = {
    "small": ((20_000, 24, 2000), (20_000, 240, 20_000)),
    "large": ((20_000, 100, 10_000), (200_000, 100, 100_000)),
}
_DONOR_COUNT = 8


def run_suite(context: BenchmarkContext) -> Iterator[Measurement]:
    for size in (size for size in _SIZES if size in context.sizes):
        base_seconds: dict[str, float] = {}
        for dimensions in _SIZES[size]:
            for name, shape, spec in _generate_specs(context.client, *dimensions, context.scratch_directory):
                repeats = 1 if name in base_seconds else 3
                timing = context.measure(partial(_run_from_files, context.client, spec), repeats=repeats)
                stored_spec = _replace_paths(spec, next(context.client.jobs(limit=1))["spec"])
                job_seconds = context.measure(partial(context.client.run, **stored_spec), repeats=repeats).seconds
                remark = f"job alone {job_seconds:.2g} s; command line {_time_command_line(context, spec):.2g} s"
                if name in base_seconds:
                    remark += f"; the job takes {job_seconds / base_seconds[name]:.1f}x the time of the base size"
                base_seconds.setdefault(name, job_seconds)
                yield Measurement(operation=name, input=shape, timing=timing, remark=remark)


def _run_from_files(client: Client, spec: Spec) -> None:
    job = client.run(**spec)
    for name in job["tables"]:
        client.request("GET", f"/v1/jobs/{job['id']}/tables/{name}", params={"format": "parquet"})


def _list_paths(value: object) -> list[Path]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Path)]


def _replace_paths(spec: Spec, recorded_spec: Spec) -> Spec:
    return {name: recorded_spec[name] if _list_paths(value) else value for name, value in spec.items()}


def _time_command_line(context: BenchmarkContext, spec: Spec) -> float:
    spec_path = context.scratch_directory / "spec.json"
    spec_path.write_text(json.dumps({name: value for name, value in spec.items() if not _list_paths(value)}))
    arguments: list[object] = ["run", spec["kind"], *spec.get("matrices", ())]
    for name, value in spec.items():
        arguments += [f"--{name.replace('_', '-')}", value] if isinstance(value, Path) else []
    arguments += ["--spec", spec_path, "--out", context.scratch_directory / "results", "--overwrite"]
    return time_command([*arguments, "--url", context.service.url], repeats=1).seconds


def _generate_specs(
    client: Client, n_genes: int, n_samples: int, n_cells: int, directory: Path
) -> Iterator[tuple[str, str, Spec]]:
    """Yield each feature's name, the shape of its input, and its spec."""
    for name, spec in _generate_bulk_specs(client, n_genes, n_samples, directory).items():
        yield name, f"{n_genes:,} x {n_samples:,}", spec
    np.savetxt(pvalues := directory / "pvalues.txt", generate_pvalues(n_tests := n_genes * n_samples // 10))
    yield "fdr", f"{n_tests:,} p-values", {"kind": "fdr", "sheet": pvalues}
    for name, spec in _generate_cell_specs(client, n_cells, directory).items():
        yield name, f"{n_cells:,} cells", spec


def _generate_bulk_specs(client: Client, n_genes: int, n_samples: int, directory: Path) -> dict[str, Spec]:
    (repeated_directory := directory / "repeated").mkdir(exist_ok=True)
    study = generate_study(StudyShape(n_genes=n_genes, n_samples=n_samples), directory)
    repeated = generate_study(StudyShape(n_genes=n_genes, n_samples=n_samples, n_repeats=3), repeated_directory)
    rng, gene_sets, annotation = np.random.default_rng(0), directory / "sets.gmt", directory / "genes.tsv"
    members = ("\tgene".join(map(str, rng.choice(n_genes, rng.integers(15, 200), replace=False))) for _ in range(2000))
    gene_sets.write_text("".join(f"set{index}\t\tgene{genes}\n" for index, genes in enumerate(members)))
    annotation.write_text("gene_id\tgene_name\n" + "".join(f"gene{index}\tG{index}\n" for index in range(n_genes)))

    files, repeated_files = ({"matrix": item.counts, "sheet": item.sheet} for item in (study, repeated))
    de = {"kind": "de", "design": "~ group", "contrasts": [{"factor": "group", "all_pairs": True}]}
    training = {"kind": "plda_train", "class_variable": "group", **files}
    return {
        "de": de | files,
        "de, deseq2": de | files | {"method": "deseq2"},
        "de, random intercept": de | repeated_files | {"design": repeated.design},
        "de, undeclared replicates": de | repeated_files,
        "de, collapse_by": de | repeated_files | {"collapse_by": "subject"},
        "de, spline": de | files | {"design": "~ group + ns(time, 3)", "contrasts": [{"reduced": "~ group"}]},
        "de, split_by": de | files | {"split_by": "time"},
        "de, annotation and 2,000 gene sets": de | files | {"annotation": annotation, "gene_sets": gene_sets},
        "normalize, vst and gene set scores": {
            "kind": "normalize",
            "transform": "vst",
            "gene_sets": gene_sets,
            **files,
        },
        "plda_train": training,
        "plda_predict": {"kind": "plda_predict", "model": client.run(**training)["model"], "matrix": study.counts},
        "cluster": {"kind": "cluster", **files},
        "simulate": {"kind": "simulate", "n_genes": n_genes, "n_samples": n_samples},
    }


def _generate_cell_specs(client: Client, n_cells: int, directory: Path) -> dict[str, Spec]:
    GeneratedCells(n_cells).write(cells := directory / "cells.h5ad")
    donors = np.arange(n_cells) % _DONOR_COUNT
    columns = {"cell": [f"cell{index}" for index in range(n_cells)], "donor": donors, "condition": donors % 2}
    pd.DataFrame(columns).to_csv(sheet := directory / "cells.tsv", sep="\t", index=False)
    libraries = [directory / f"library{seed}.h5ad" for seed in range(2)]
    for seed, path in enumerate(libraries):
        GeneratedCells(n_cells // 2, seed).write(path)

    files = {"matrix": cells, "sheet": sheet}
    training = {"kind": "plda_train", "class_variable": "label", "matrix": cells}
    contrasts = [{"factor": "condition", "all_pairs": True}]
    test = {"cell_type": "label", "replicate": "donor", "design": "~ condition", "contrasts": contrasts}
    return {
        "merge": {"kind": "merge", "matrices": libraries},
        "plda_train on cells": training,
        "single_cell, batch and model": {"kind": "single_cell", "batch": "donor", **files}
        | {"model": client.run(**training)["model"]},
        "pseudobulk": {"kind": "pseudobulk", "by": ["donor", "label"], **files},
        "proportions": {"kind": "proportions", **test, **files},
    }
