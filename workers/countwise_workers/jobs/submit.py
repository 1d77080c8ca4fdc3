"""Validate a spec, record the job and send its message."""

import hashlib
import json
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from pydantic_core import to_json

from countwise_analyses.contract import JobPlan
from countwise_analyses.registry import load_job_kinds
from countwise_analyses.specs import Spec
from countwise_engine.errors import ConflictError, InvalidInputError
from countwise_formats.limits import GIB, MIB
from countwise_store.database.items import Item, WorkRequest, generate_id
from countwise_store.database.leases import RESEND_DELAY_SECONDS
from countwise_store.database.schema import Collection, Status
from countwise_store.errors import NotFoundError
from countwise_store.settings import Settings
from countwise_store.store import Store
from countwise_workers.jobs.inputs import StoredInputs, exclude_count_files
from countwise_workers.queue.broker import MAX_SHORT_JOB_SECONDS, Broker, Queue

# Every poll returns the job's spec, so a field as long as a million p-values is omitted from it.
_MAX_INLINE_VALUES = 10_000
_MAX_INLINE_BYTES = MIB // 2

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class CheckedJob:
    """The plan of a valid spec, and the stored items that it reads."""

    plan: JobPlan
    inputs: list[Item]


def check_job(store: Store, owner_id: int, spec: Spec) -> CheckedJob:
    """Validate `spec` against the owner's items and the service's limits, without reading counts or storing anything.

    Raise InvalidInputError if the job can't run.
    """
    if spec.webhook:
        from countwise_workers.jobs.webhooks import check_webhook_url  # it loads httpx, which most services never need

        check_webhook_url(str(spec.webhook), store.settings)
    inputs = StoredInputs(
        limits=store.settings,
        blobs=store.blobs,
        get_item=partial(store.items.get, owner_id),
        get_spec_json=store.items.get_spec_json,
        matrix_file_filter=exclude_count_files,
    )
    try:
        plan = load_job_kinds()[spec.kind].check(spec, inputs)
    except (NotFoundError, ConflictError) as error:
        raise InvalidInputError(f"input_{error.code}", error.detail, error.fields) from error
    _check_estimated_cost(plan, store.settings)
    return CheckedJob(plan=plan, inputs=list(inputs.used_items.values()))


def submit_job(store: Store, broker: Broker, owner_id: int, spec: Spec, idempotency_key: str | None) -> Item:
    """Validate and queue `spec`. Return the new job, or the existing job with the same `idempotency_key`."""
    request_sha256 = None
    if idempotency_key:
        request_sha256 = _compute_sha256(json.dumps(spec.model_dump(mode="json", by_alias=True), sort_keys=True))
        # Looked up before validation, because the inputs may have been deleted since the first request.
        if existing := store.items.find_by_idempotency_key(owner_id, idempotency_key, request_sha256):
            return existing
    store.check_free_space()
    checked = check_job(store, owner_id, spec)
    spec = checked.plan.resolved_spec or spec
    spec_json = spec.model_dump_json(by_alias=True)
    inputs = [{"id": item.id, "type": item.collection.singular_name, "sha256": item.sha256} for item in checked.inputs]
    job = Item(
        id=generate_id(Collection.JOBS),
        owner_id=owner_id,
        collection=Collection.JOBS,
        kind=spec.kind,
        status=Status.QUEUED,
        labels=spec.labels,
        idempotency_key=idempotency_key,
        request_sha256=request_sha256,
        sha256=_compute_sha256(spec_json),
        details={
            "spec": abbreviate_spec(spec),
            "notes": list(checked.plan.notes),
            "inputs": inputs,
            "estimated_memory_bytes": int(checked.plan.estimated_memory_bytes),
        },
        size_bytes=len(spec_json),
        queue=Queue.LONG if checked.plan.estimated_seconds > MAX_SHORT_JOB_SECONDS else Queue.SHORT,
        due_at=time.time() + RESEND_DELAY_SECONDS,
    )
    work_request = WorkRequest(
        spec_json=spec_json,
        input_ids=[item.id for item in checked.inputs],
        webhook_url=str(spec.webhook) if spec.webhook else None,
    )
    return enqueue_item(store, broker, job, work_request)


def enqueue_item(store: Store, broker: Broker, item: Item, work_request: WorkRequest) -> Item:
    """Record `item`, send its message and return it. If its idempotency key is known, only return the existing item."""
    recorded_item = store.items.add(item, work_request)
    if recorded_item is item and item.queue:
        broker.send_message(item.id, item.queue)
        item_type = item.collection.singular_name
        log.info(f"{item_type}_accepted", **{f"{item_type}_id": item.id}, kind=item.kind, queue=item.queue)
    return recorded_item


def abbreviate_spec(spec: Spec) -> dict[str, Any]:
    """Return `spec` as JSON values. A field of over 10,000 values or 512 KiB becomes `{"omitted_values": count}`."""
    value_counts = {name: len(value) if isinstance(value, list | dict) else 1 for name, value in spec}
    omitted_counts = {
        name: value_counts[name]
        for name, value in spec
        if value_counts[name] > _MAX_INLINE_VALUES or len(to_json(value)) > _MAX_INLINE_BYTES
    }
    inline_fields = spec.model_dump(mode="json", by_alias=True, exclude=set(omitted_counts))
    return inline_fields | {name: {"omitted_values": count} for name, count in omitted_counts.items()}


def _check_estimated_cost(plan: JobPlan, settings: Settings) -> None:
    if plan.estimated_memory_bytes > settings.max_job_memory:
        raise InvalidInputError(
            "job_too_large",
            f"This job needs about {plan.estimated_memory_bytes / GIB:.2f} GiB of memory; the maximum is "
            f"{settings.max_job_memory / GIB:.2f} GiB. Analyze a subset, or ask the operator to raise "
            "COUNTWISE_MAX_JOB_MEMORY.",
        )
    if plan.estimated_seconds > settings.max_job_seconds:
        raise InvalidInputError(
            "job_too_large",
            f"This job would take about {plan.estimated_seconds:,.0f} s; the maximum is "
            f"{settings.max_job_seconds:,g} s. Analyze a subset, or ask the operator to raise "
            "COUNTWISE_MAX_JOB_SECONDS.",
        )


def _compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
