"""Submit or dry-run a spec in a runner.

Parsing and checking a spec hold the GIL, so they would delay the API's event loop even on a thread. This module doesn't
import FastAPI, which runners haven't loaded.
"""

import json
import operator
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from countwise_analyses.registry import load_job_kinds
from countwise_analyses.specs import Spec
from countwise_engine.errors import InvalidInputError
from countwise_service.validation import make_validation_error
from countwise_store.database.items import Item
from countwise_workers.jobs.submit import abbreviate_spec, check_job, submit_job
from countwise_workers.processes.runner import RunnerContext


@cache
def get_spec_adapter() -> TypeAdapter[Spec]:
    """Return the validator of the specs of all job kinds."""
    union: Any = reduce(operator.or_, (kind.spec for kind in load_job_kinds().values()))
    return TypeAdapter(Annotated[union, Field(discriminator="kind")])


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A request to `POST /v1/jobs`, apart from its spec."""

    owner_id: int
    idempotency_key: str | None
    is_dry_run: bool

    def process_spec(self, body: bytes | Path, context: RunnerContext) -> Item | dict[str, Any]:
        """Return the job for the JSON `body`, which may be in a file, or in a dry run the fields of the response."""
        spec = _parse_spec(body.read_bytes() if isinstance(body, Path) else body)
        if not self.is_dry_run:
            return submit_job(context.store, context.broker, self.owner_id, spec, self.idempotency_key)
        plan = check_job(context.store, self.owner_id, spec).plan
        return {
            "kind": spec.kind,
            "spec": abbreviate_spec(plan.resolved_spec or spec),
            "notes": list(plan.notes),
            "estimated_seconds": plan.estimated_seconds,
            "estimated_memory_bytes": int(plan.estimated_memory_bytes),
        }


def warm_up_submission(context: RunnerContext) -> None:
    """Build what the runner's first submission would otherwise wait for."""
    get_spec_adapter()
    context.broker.warm_up()


def _parse_spec(body: bytes) -> Spec:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError("invalid_request", f"body: This isn't valid JSON: {error}.") from error
    try:
        return get_spec_adapter().validate_python(fields)
    except ValidationError as error:
        field_errors = error.errors(include_url=False, include_input=False)
        raise make_validation_error(field_errors, location_prefix=("body",)) from None
