"""Differential expression from upload to downloaded CSV tables, beside limma-voom, DESeq2 and PyDESeq2."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import SHARED_DATA, BenchmarkContext, Measurement, Timing
from benchmarks.peers import PEERS_PYTHON, RSCRIPT, run_peer
from countwise.client import Client
from countwise.resources import Job
from countwise_engine.runtime.parallel import get_thread_count

METHODS = ("calibrated", "deseq2")
VOOM = "limma-voom"
PEERS = {VOOM: (RSCRIPT, "voom.R"), "DESeq2": (RSCRIPT, "deseq2.R"), "PyDESeq2": (PEERS_PYTHON, "run_pydeseq2.py")}


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    counts: Path
    sheet: Path
    design: str
    contrasts: list[tuple[str, str, str]]  # factor, numerator, denominator
    is_real: bool


@dataclass(frozen=True, kw_only=True)
class StudyShape:
    name: str = "two groups"
    n_genes: int
    n_samples: int
    n_groups: int = 2
    is_paired: bool = False
    n_repeats: int = 1  # samples per subject, all in one group
    peers: tuple[str, ...] = tuple(PEERS)


SHAPES = {
    "small": (
        StudyShape(name="3 against 3", n_genes=20_000, n_samples=6, peers=(VOOM,)),
        StudyShape(name="20 contrasts", n_genes=20_000, n_samples=63, n_groups=21, peers=(VOOM,)),
        StudyShape(name="8 subjects, 3 samples each", n_genes=3000, n_samples=24, n_repeats=3, peers=(VOOM,)),
    ),
    "large": (
        # With a coefficient for each subject, DESeq2 takes seconds per gene.
        StudyShape(name="200 paired subjects", n_genes=20_000, n_samples=400, is_paired=True, peers=(VOOM,)),
        StudyShape(name="many features", n_genes=500_000, n_samples=12, peers=(VOOM, "DESeq2")),
        StudyShape(n_genes=20_000, n_samples=2_000),
        StudyShape(n_genes=60_000, n_samples=1_000),
    ),
}


def run_suite(context: BenchmarkContext) -> Iterator[Measurement]:
    for study in load_real_studies() if "small" in context.sizes else ():
        yield from compare_with_peers(context, study, tuple(PEERS), repeats=7)
    for size, shapes in SHAPES.items():
        for shape in shapes if size in context.sizes else ():
            study = generate_study(shape, context.scratch_directory)
            yield from compare_with_peers(context, study, shape.peers, repeats=3)


def compare_with_peers(
    context: BenchmarkContext, study: Study, peer_names: Iterable[str], *, repeats: int
) -> Iterator[Measurement]:
    peer_names = context.select_peers(*peer_names)
    peers = {name: _time_peer(*PEERS[name], study, context.scratch_directory) for name in peer_names}
    for method in METHODS[:1] if "|" in study.design else METHODS:
        analyse = partial(run_analysis, context.client, study, method, context.scratch_directory / "table.csv")
        job = analyse()  # untimed, like the peers' first run
        matrix = context.client.request("GET", f"/v1/matrices/{job['spec']['matrix']}").json()
        yield Measurement(
            operation=f"de {method}, upload to table",
            input=f"{study.name}, {matrix['n_genes']:,} x {matrix['n_samples']:,}",
            timing=context.measure(analyse, repeats=repeats),
            peers=peers,
            mean_group=f"de {method}, real sets" if study.is_real else None,
        )


def run_analysis(client: Client, study: Study, method: str, table_path: Path) -> Job:
    """All that a user waits for. Like the peers, it writes each contrast's table to the same file."""
    contrasts = [
        {"name": f"c{index}", "factor": factor, "numerator": numerator, "denominator": denominator}
        for index, (factor, numerator, denominator) in enumerate(study.contrasts)
    ]
    job = client.run(
        kind="de", matrix=study.counts, sheet=study.sheet, design=study.design, contrasts=contrasts, method=method
    )
    for contrast in contrasts:
        client.download(f"/v1/jobs/{job['id']}/tables/contrast-{contrast['name']}", table_path, format="csv")
    return job


def write_task(study: Study, directory: Path) -> Path:
    """Write the JSON file that tells a peer's script what to analyse, and return its path."""
    task = {"counts": study.counts, "sheet": study.sheet, "design": study.design, "contrasts": study.contrasts}
    (path := directory / "task.json").write_text(json.dumps(task | {"table": directory / "table.csv"}, default=str))
    return path


def _time_peer(interpreter: str, script: str, study: Study, directory: Path) -> Timing:
    """Use every core, except for DESeq2 on a small set, where starting its workers costs more than they save."""
    is_serial = script == "deseq2.R" and study.counts.stat().st_size < 2**20
    return run_peer(interpreter, script, write_task(study, directory), 1 if is_serial else get_thread_count())[0]


def load_real_studies() -> list[Study]:
    """Return the main comparison of each real data set, or none if the sets are absent."""
    return [_load_real_study(cases) for cases in sorted(SHARED_DATA.glob("bulk/*/cases.json"))]


def _load_real_study(cases: Path) -> Study:
    case = next(case for case in json.loads(cases.read_text()) if case["name"] == "main")
    return Study(
        name=cases.parent.name,
        counts=cases.with_name("counts.tsv.gz"),
        sheet=cases.with_name("samples.tsv"),
        design=case["design"],
        contrasts=[(case["contrast"]["factor"], case["contrast"]["numerator"], case["contrast"]["denominator"])],
        is_real=True,
    )


def generate_study(shape: StudyShape, directory: Path) -> Study:
    """Negative binomial counts with a realistic spread of means and dispersions; a tenth of the genes change."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(3, 2.5, shape.n_genes).clip(max=1e6)
    dispersions = (0.1 + 1 / means) * rng.lognormal(0, 0.6, shape.n_genes)
    effects = (shape.n_groups, shape.n_genes)
    by_group = means * rng.lognormal(0, 0.7, effects) ** (rng.random(effects) < 0.1)
    columns, rows = {"gene": [f"gene{gene}" for gene in range(shape.n_genes)]}, {}
    for sample in range(shape.n_samples):
        subject, index = divmod(sample, shape.n_groups if shape.is_paired else shape.n_repeats)
        group = index if shape.is_paired else subject % shape.n_groups
        if index == 0:
            by_subject = rng.lognormal(0, 0.4, shape.n_genes) if shape.is_paired or shape.n_repeats > 1 else 1
        expected = by_group[group] * by_subject * rng.uniform(0.5, 2)
        columns[f"s{sample}"] = rng.poisson(rng.gamma(1 / dispersions, expected * dispersions)).astype(np.int32)
        rows[f"s{sample}"] = {"group": f"g{group}", "subject": f"p{subject}", "time": sample // shape.n_groups % 6}
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.table(columns), directory / "counts.tsv", options)
    pd.DataFrame.from_dict(rows, orient="index").to_csv(directory / "samples.tsv", sep="\t", index_label="sample")
    return Study(
        name=f"generated, {shape.name}",
        counts=directory / "counts.tsv",
        sheet=directory / "samples.tsv",
        design="~ subject + group" if shape.is_paired else "~ group" + " + (1|subject)" * (shape.n_repeats > 1),
        contrasts=[("group", f"g{group}", "g0") for group in range(1, shape.n_groups)],
        is_real=False,
    )
