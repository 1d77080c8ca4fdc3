"""The dependencies that FastAPI injects into routes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request

from countwise_service.completion import CompletionWatcher
from countwise_service.concurrency import AdmissionLimiter
from countwise_service.metrics import Metrics
from countwise_service.runner_pools import RunnerPools
from countwise_service.running_digests import RunningDigests
from countwise_store.database.async_reader import AsyncReader
from countwise_store.database.items import Item
from countwise_store.database.schema import Collection
from countwise_store.store import Store
from countwise_workers.queue.broker import Broker


@dataclass(frozen=True, kw_only=True)
class Services:
    """The objects that all requests of an API process use."""

    store: Store
    reader: AsyncReader
    broker: Broker
    completion_watcher: CompletionWatcher
    metrics: Metrics
    request_limiter: AdmissionLimiter
    upload_limiter: AdmissionLimiter
    running_digests: RunningDigests
    runner_pools: RunnerPools


@dataclass(frozen=True, kw_only=True)
class RequestContext:
    """The services, and the authenticated owner of a request."""

    owner_id: int
    services: Services

    @property
    def store(self) -> Store:
        """The database and the blob store."""
        return self.services.store

    def get_item(self, collection: Collection, item_id: str) -> Item:
        """Return the item `item_id`, or raise NotFoundError unless the owner has it in `collection`."""
        return self.store.items.get(self.owner_id, collection, item_id)


# FastAPI would run synchronous dependencies on a thread.
async def _get_services(request: Request) -> Services:
    return request.app.state.services


async def _create_request_context(request: Request) -> RequestContext:
    return RequestContext(owner_id=request.state.owner_id, services=request.app.state.services)


ServicesDependency = Annotated[Services, Depends(_get_services)]
ContextDependency = Annotated[RequestContext, Depends(_create_request_context)]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="Repeating the request with this key returns the first result."),
]
