"""Limits that keep one owner from occupying the API's file descriptors, runners or threads."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

from countwise_store.errors import QueueFullError

_MAX_UPLOADS = 256  # each buffers up to 8 MiB


@dataclass(frozen=True, kw_only=True)
class ConnectionLimits:
    """How many connections an API process holds at a time, and how many of them may be active requests or uploads."""

    max_connections: int
    max_requests: int
    max_uploads: int

    @classmethod
    def from_descriptor_limit(cls, max_descriptors: int) -> Self:
        """Divide `max_descriptors`: 5/8 for connections, 2/8 for the two files of each upload, 1/8 for all else."""
        eighth = max_descriptors // 8
        return cls(max_connections=5 * eighth, max_requests=4 * eighth, max_uploads=min(eighth, _MAX_UPLOADS))


class AdmissionLimiter:
    """Admits up to `capacity` concurrent operations, which error messages call `noun`, and rejects further ones.

    An owner may hold at most half of the capacity that the other owners leave, so some always remains for a new one.
    """

    def __init__(self, capacity: int, noun: str) -> None:
        self._capacity = capacity
        self._noun = noun
        self._active_counts = Counter[int]()

    @contextmanager
    def admit(self, owner_id: int) -> Iterator[None]:
        """Count the block as an operation of `owner_id`, or raise QueueFullError. Call it on the event loop."""
        active_count = self._active_counts[owner_id]
        if active_count >= self._capacity - self._active_counts.total():
            detail = (
                f"You have {active_count:,} {self._noun} in progress, which is the maximum at present. Retry later."
            )
            raise QueueFullError("too_many_requests", detail)
        self._active_counts[owner_id] += 1
        try:
            yield
        finally:
            self._active_counts[owner_id] -= 1


def create_owner_semaphores(value: int) -> defaultdict[int, asyncio.Semaphore]:
    """Return a semaphore with the initial `value` for each owner id."""
    return defaultdict(partial(asyncio.Semaphore, value))
