"""Upload the input files of `countwise run`, run one job, and save its results into a directory."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from countwise.cli.downloads import REPORT_FILE, download_results
from countwise.cli.input_arguments import InputFiles
from countwise.cli.output_directory import stage_results
from countwise.cli.run_arguments import RunRequest
from countwise.cli.spec_options import format_field_flags
from countwise.cli.terminal import format_matrix_shape, format_terminal_text, print_findings, print_ids
from countwise.client import Client, ServiceError
from countwise.embedded import EmbeddedService
from countwise.resources import Job


def execute_request(request: RunRequest, service: EmbeddedService | None, key: str | None) -> None:
    """Execute `request` on the starting private `service`, or else at `request.url`, with the API `key`."""
    output_directory = request.output_directory
    try:
        with _create_progress_display() as progress, _connect_to_service(request, service, key, progress) as client:
            job = _run_job(client, request, progress)
            with stage_results(output_directory, job) as staging_directory:
                failures = download_results(client, job, request, staging_directory, progress)
            progress.stop()
            if failures:
                message = format_terminal_text(" ".join(failures))
                raise SystemExit(f"Error: The tables are in {output_directory}, but {message}")
            print_findings(client, job, output_directory / REPORT_FILE)
            if request.url:
                print_ids(job)
            print(f"Report: {output_directory / REPORT_FILE}")
    except (httpx.HTTPError, httpx.InvalidURL, ServiceError, OSError) as error:
        raise SystemExit(_format_error(error, request.spec["kind"])) from None


def _format_error(error: Exception, kind: str) -> str:
    """Return the error's message unchanged, followed by a line with the flags for the fields that it refers to."""
    if isinstance(error, httpx.HTTPError):
        detail = f"The service at {error.request.url.netloc.decode()} can't be reached: {error}"
    elif isinstance(error, ServiceError) and error.code == "unauthorized":
        detail = "The service requires a valid key. Set the environment variable COUNTWISE_KEY."
    else:
        detail = str(error)
    lines = [f"Error: {detail}"]
    if isinstance(error, ServiceError) and (flags := format_field_flags(error.fields, kind)):
        lines.append(f"Related options: {', '.join(flags)}")
    return "\n".join(format_terminal_text(line).plain for line in lines)


def _create_progress_display() -> Progress:
    columns = TextColumn("{task.description:<32}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    return Progress(*columns, console=console, disable=not console.is_terminal)


@contextmanager
def _connect_to_service(
    request: RunRequest, service: EmbeddedService | None, key: str | None, progress: Progress
) -> Iterator[Client]:
    """Yield a client of `service` once it is ready, or else of the service at `request.url`."""
    with Client(service.url, key, data_dir=service.data_dir) if service else Client(str(request.url), key) as client:
        if service:
            task_id = progress.add_task("Starting", total=None)
            service.wait_until_ready()
            progress.update(task_id, description="Started (a first job compiles)", total=1, completed=1)
        else:
            client.request("GET", "/v1/usage", timeout=30)  # Detect a wrong URL or key before uploading anything.
        yield client


def _upload_input(client: Client, request: RunRequest, files: InputFiles, progress: Progress) -> str:
    """Upload `files` as one item, and return its id.

    Each message names both the file and its role, which reveals files that were passed in the wrong order.
    """
    paths, role, is_matrix = (
        files.paths,
        files.collection.item_name.replace("_", " "),
        files.collection.name == "matrices",
    )
    task_id = progress.add_task(f"Uploading the {role}", total=None)
    description = f"{paths[0] if len(paths) == 1 else f'{len(paths):,} files'} as the {role}"
    params = request.read_options if is_matrix else {}

    def update_progress(sent_bytes: int, total_bytes: int) -> None:
        progress.update(task_id, completed=sent_bytes, total=total_bytes)

    try:
        item = client.upload(files.collection.name, paths, on_bytes=update_progress, **params)
    except ServiceError as error:
        raise ServiceError(error.code, f"Reading {description}: {error}", error.status, error.fields) from error
    shape = f": {format_matrix_shape(item)}" if is_matrix else ""
    for line in [f"Read {description}{shape}.", *(f"  {note}" for note in item.get("notes", ()))]:
        progress.console.print(format_terminal_text(line), soft_wrap=True)
    return item["id"]


def _run_job(client: Client, request: RunRequest, progress: Progress) -> Job:
    """Upload the inputs, submit the job and wait for it. Cancel it if this command is interrupted."""
    spec = copy.deepcopy(request.spec)
    for files in request.input_files:
        files.set_id(spec, _upload_input(client, request, files, progress))
    job = client.submit(**spec)
    task_id = progress.add_task("Queued", total=1)

    def update_progress(current_job: Job) -> None:
        stage, fraction = current_job["progress"]["stage"], current_job["progress"]["fraction"]
        progress.update(task_id, description=stage.capitalize(), completed=fraction)

    try:
        return client.wait(job, update_progress)
    except SystemExit:
        with suppress(httpx.HTTPError, ServiceError):
            client.cancel(job)
        raise
