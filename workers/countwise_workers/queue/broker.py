"""The Celery app. A message only wakes a worker; the database decides which item the worker claims."""

import os
import re
import ssl
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

import structlog
from celery import Celery

from countwise_store.errors import report_dependency_failure
from countwise_store.settings import Settings

TASK_NAME = "countwise.run"
MAX_SHORT_JOB_SECONDS = 3  # a job with a longer estimate goes to the long queue

_REJECTION_PATTERN = re.compile(r"certificate verify failed|invalid username-password|authenticat|permission", re.I)

log = structlog.get_logger()


class Queue(StrEnum):
    """Each queue has its own workers, so that a long job or a large upload never delays a short job."""

    SHORT = "short"
    LONG = "long"
    UPLOADS = "uploads"


class Broker:
    """A connection to `settings.broker_url`, or to the embedded queue. A worker passes its `consumed_queue`."""

    def __init__(self, settings: Settings, *, consumed_queue: Queue | None = None) -> None:
        # Celery prefers these to its configuration, so another application's broker would get the messages.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self.app = Celery("countwise", fixups=[])
        self.app.conf.update(
            task_acks_late=True,
            task_ignore_result=True,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            broker_connection_max_retries=None,
            **_build_connection_config(settings, consumed_queue),
        )

    def warm_up(self) -> None:
        """Load the parts of Celery that the first `send_message` would otherwise wait for, without connecting."""
        _ = self.app.backend, self.app.producer_pool

    def send_message(self, item_id: str, queue: str) -> None:
        """Send `item_id` to `queue`. A failure is only logged, because maintenance resends lost messages."""
        try:
            self.app.send_task(TASK_NAME, [item_id], queue=queue, retry=False, ignore_result=True)
        except Exception as error:
            log.warning("message_not_sent", item_id=item_id, cause=str(error)[:300])

    def count_messages(self, queue: str) -> int:
        """Return the number of undelivered messages in `queue`. Raise UnavailableError or ConfigurationError."""
        try:
            with self.app.pool.acquire(block=True) as connection:
                return connection.default_channel.queue_declare(queue).message_count
        except Exception as error:  # each transport has its own error classes
            is_permanent = bool(_REJECTION_PATTERN.search(str(error)))
            raise report_dependency_failure("queue", str(error), is_permanent=is_permanent) from error


def _build_connection_config(settings: Settings, consumed_queue: Queue | None) -> dict[str, Any]:
    if settings.broker_url:
        options = {"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0}
        url = settings.broker_url.get_secret_value()
        # Without TLS options, kombu accepts any certificate. Those in the URL, such as `ssl_ca_certs`, replace these.
        tls_options = {"ssl_cert_reqs": ssl.CERT_REQUIRED} if urlsplit(url).scheme == "rediss" else None
        return {"broker_url": url, "broker_transport_options": options, "broker_use_ssl": tls_options}
    queue_directory = settings.make_private_directory("queue")
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "countwise_workers.queue.filesystem_transport:Transport",
        "broker_transport_options": {"data_folder_in": str(queue_directory), "queue": consumed_queue},
    }
