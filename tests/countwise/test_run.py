import html
import json
import os
import shlex
import signal
import subprocess
import sys
import uuid

import anndata
import pandas as pd
import pytest

from countwise.client import ServiceError
from countwise.embedded import find_free_port
from tests.support.servers import wait_until

DE_COMMAND = "run de counts.tsv samples.csv --design '~ batch + condition' --contrast condition"


@pytest.fixture
def start_command(example, tmp_path):
    """Return a function that starts `countwise` in a directory that holds the example's files."""
    example.save(tmp_path)
    (tmp_path / "tmp").mkdir()

    def start_process(arguments, **variables):
        inherited = {
            name: value for name, value in os.environ.items() if name not in ("COUNTWISE_URL", "COUNTWISE_KEY")
        }
        environment = inherited | {"TMPDIR": str(tmp_path / "tmp")} | variables
        command, pipe = [sys.executable, "-P", "-m", "countwise", *shlex.split(arguments)], subprocess.PIPE
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe, text=True)

    return start_process


@pytest.fixture
def run_command(start_command):
    """Return a function that runs `countwise`, and returns its stdout, or its stderr if it is expected to fail."""

    def run_process(arguments, *, expected_status=0, **variables):
        process = start_command(arguments, **variables)
        stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == expected_status, stderr
        assert "Traceback" not in stderr
        return stderr if expected_status else stdout

    return run_process


def list_filenames(directory):
    return {path.name for path in directory.iterdir()}


def test_demo_saves_report_and_removes_private_service(run_command, tmp_path):
    stdout = run_command("demo")
    assert "differentially expressed between treated and control" in stdout
    assert "log2FoldChange" in stdout
    assert (tmp_path / stdout.splitlines()[-1].removeprefix("Report: ")).read_text().startswith("<!doctype html>")
    assert list_filenames(tmp_path / "tmp") == set()


def test_tables_are_saved_if_report_fails(run_command, tmp_path):
    stderr = run_command("run simulate --n-genes 50 --out out", expected_status=1, MPLBACKEND="invalid")
    assert "report.html couldn't be rendered" in stderr
    assert list_filenames(tmp_path / "out") == {"counts.tsv", "samples.tsv", "truth.tsv", "job.json"}


def test_results_are_replaced_only_by_successful_run_with_overwrite(run_command, service, client, tmp_path):
    output_directory, options = tmp_path / "out", f"--out out --url {service.url}"
    outputs = "--contrast-reports --plot counts.svg gene=gene00007 --format parquet"
    stdout = run_command(f"{DE_COMMAND} treated control name=drug {outputs} {options}")
    job = json.loads((output_directory / "job.json").read_text())
    assert f"Job: {job['id']}" in stdout
    saved_table = pd.read_parquet(output_directory / "contrast-drug.parquet").set_index("gene")
    assert saved_table.equals(client.table(job, "contrast-drug"))
    assert "report-drug.html" in list_filenames(output_directory)
    assert "gene00007: adjusted p" in (output_directory / "counts-gene00007.svg").read_text()

    (output_directory / "notes.txt").write_text("not a result")
    previous_filenames = list_filenames(output_directory)
    assert "--overwrite" in run_command(f"{DE_COMMAND} {options}", expected_status=1)
    stderr = run_command(f"{DE_COMMAND} treatd control --overwrite {options}", expected_status=1)
    assert "Did you mean 'treated'?" in stderr
    assert list_filenames(output_directory) == previous_filenames

    run_command(f"run normalize {job['spec']['matrix']} --plots svg --overwrite {options}")
    expected = {"values.tsv", "samples.tsv", "pca.svg", "depth.svg", "report.html", "job.json", "notes.txt"}
    assert list_filenames(output_directory) == expected


def test_output_directory_that_contains_inputs_is_rejected(run_command):
    stderr = run_command(f"{DE_COMMAND} --out . --overwrite", expected_status=1)
    assert "would mix with the input counts.tsv" in stderr


def test_upload_error_prints_filename_unchanged_detail_and_flag(run_command, service, client, tmp_path):
    (path := tmp_path / "duplicates.csv").write_text("gene,a,b\nx,1,2\nx,3,4\ny,5,6\n")
    with pytest.raises(ServiceError) as error:
        client.upload_matrix(path)
    stderr = run_command(f"run normalize duplicates.csv --out out --url {service.url}", expected_status=1)
    assert stderr.splitlines()[-2:] == [
        f"Error: Reading duplicates.csv as the matrix: {error.value.detail}",
        "Related options: --duplicate-genes",
    ]
    run_command(f"run normalize duplicates.csv --duplicate-genes sum --out out --url {service.url}")


@pytest.mark.parametrize(("scheme", "message"), [("http://", "can't be reached"), ("", "must start with http://")])
def test_unreachable_or_invalid_url_is_reported(run_command, scheme, message):
    url = f"{scheme}127.0.0.1:{find_free_port()}"
    assert message in run_command(f"{DE_COMMAND} --out out --url {url}", expected_status=1)


def test_level_names_are_printed_without_markup_or_escape_sequences(run_command, service, example, tmp_path):
    level = "[bold]<li>&amp;\x1b[2J"
    example.samples.replace("treated", level).to_csv(tmp_path / "samples.csv")
    stdout = run_command(f"{DE_COMMAND} --out out --url {service.url}")
    assert "[bold]<li>&amp;" in stdout
    assert "\x1b" not in stdout


def test_finding_and_notes_are_printed_without_html(run_command, service, tmp_path):
    (tmp_path / "tests.tsv").write_text("gene\tscore\tpvalue\ng1\t0.5\t0.001\ng2\t0.7\t0.6\n")
    finding, *lines = run_command(f"run fdr tests.tsv --out out --url {service.url}").splitlines()
    report = (tmp_path / "out/report.html").read_text()
    assert html.escape(finding, quote=False) in report
    assert "to use another" not in report
    assert "Note: The p-values were read from the column 'pvalue'. Set `column` to use another." in lines


def test_merged_cells_are_saved_as_h5ad_with_their_library(run_command, service, example, tmp_path):
    for name, counts in {"first": example.counts.iloc[:, :4], "second": example.counts.iloc[:, 4:]}.items():
        anndata.AnnData(counts.T.astype("float32")).write_h5ad(tmp_path / f"{name}.h5ad")
    run_command(f"run merge first.h5ad second.h5ad --unit cells --libraries a b --out out --url {service.url}")
    cells = anndata.read_h5ad(tmp_path / "out/counts.h5ad")
    expected_libraries = ["a"] * 4 + ["b"] * 4
    assert (
        cells.obs.library.tolist() == pd.read_table(tmp_path / "out/samples.tsv").library.tolist() == expected_libraries
    )
    assert cells.X.sum() == example.counts.to_numpy().sum()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_job(start_command, service, client, signal_number):
    # A background process ignores SIGINT, and the child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    label = uuid.uuid4().hex
    process = start_command(
        f"run simulate --n-samples 2000 --n-genes 60000 --labels run={label} --out out --url {service.url}"
    )
    wait_until(lambda: any(job["progress"]["fraction"] for job in client.jobs(labels={"run": label})))
    process.send_signal(signal_number)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal_number
    assert [job["status"] for job in client.jobs(labels={"run": label})] == ["cancelled"]


@pytest.mark.parametrize("arguments", ["--help", "run de --help"])
def test_help_does_not_import_slow_libraries(start_command, arguments):
    stdout, stderr = start_command(arguments, PYTHONPROFILEIMPORTTIME="1").communicate(timeout=60)
    imported_modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "usage: countwise" in stdout.lower()
    assert "countwise.cli.run_arguments" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "httpx", "tenacity", "sqlalchemy"}
