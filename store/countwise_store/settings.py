"""The operator's settings."""

from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from countwise_formats.limits import GIB, Limits
from countwise_store.machine import get_memory_limit
from countwise_store.scratch import list_locked_directories


class Settings(BaseSettings, Limits):
    """Each field is read from an environment variable: `data_dir` from `COUNTWISE_DATA_DIR`, and so on."""

    model_config = SettingsConfigDict(env_prefix="COUNTWISE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = user_data_path("countwise")
    # By default the database, the queue and the blobs are all in `data_dir`.
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None

    bootstrap_key: SecretStr | None = Field(None, min_length=24)
    quota_bytes: ByteSize | None = None
    retention_days: PositiveFloat | None = None
    webhook_hosts: str = ""  # comma-separated `host` or `host:port` entries
    webhook_proxy: SecretStr | None = None

    threads: PositiveInt | None = None  # per job; one per available CPU by default
    concurrency: PositiveInt = 1  # concurrent jobs per queue
    warm_kinds: list[str] | None = None  # other kinds load their kernels during their first job
    lease_seconds: PositiveFloat = 30
    shutdown_seconds: float = Field(5, ge=0)  # the grace period before a running job is requeued

    max_queued_jobs: PositiveInt = 1000  # per owner
    max_job_seconds: PositiveFloat = 6 * 3600
    # For all jobs that run at once. The remaining 20% is for the service's own processes and for requests.
    max_total_memory: ByteSize = Field(default_factory=lambda: ByteSize(0.8 * get_memory_limit()))
    max_job_memory: ByteSize = Field(default_factory=lambda values: values["max_total_memory"])
    # Limits on work that a request waits for: checking a spec, reading a small upload, formatting, rendering.
    max_request_seconds: PositiveFloat = 120
    max_request_memory: ByteSize = ByteSize(2 * GIB)
    max_idle_seconds: PositiveFloat = 75  # a connection or a request body without progress is then closed
    upload_expiry_seconds: PositiveFloat = 86_400  # of a resumable upload

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    organization_name: str = "countwise"
    organization_url: str | None = None

    @property
    def services_directory(self) -> Path:
        """Where each running service holds a locked directory, which shows other commands that `data_dir` is in use."""
        return self.data_dir / "run" / "services"

    def list_worker_directories(self, queue: str = "*") -> list[Path]:
        """List the locked directories of this machine's workers on `queue` (a glob pattern), including dead ones."""
        queue_directories = self.make_private_directory("run", "workers").glob(queue)
        return [directory for parent in queue_directories for directory in list_locked_directories(parent)]

    def make_private_directory(self, *names: str) -> Path:
        """Return the absolute path of `data_dir` joined with `names`, creating it with mode 0700 if necessary."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = self.data_dir.absolute().joinpath(*names)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory
