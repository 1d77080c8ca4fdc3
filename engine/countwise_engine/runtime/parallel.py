"""Run kernels over chunks on a thread pool. Numba's own threading layers are not fork-safe."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count

_thread_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_thread_state = threading.local()  # `is_parallel` is true while a thread shares the chunks of a call with others


def get_thread_count() -> int:
    """Return the number of threads that `map_chunks` uses. The default is the number of CPUs available."""
    return _thread_count


def set_thread_count(thread_count: int) -> None:
    """Make `map_chunks` use `thread_count` threads in this process, including the calling thread."""
    global _thread_count
    _thread_count = thread_count


def map_chunks[Result](function: Callable[[int, int], Result], item_count: int, chunk_size: int) -> list[Result]:
    """Call `function(start, stop)` on each chunk of `range(item_count)` in parallel, and return the results in order.

    Derive `chunk_size` from the data, never from the thread count, so that floating-point sums are the same on any
    machine. If `function` calls `map_chunks` while other threads are at work, that call stays on its thread.
    """
    starts = range(0, item_count, chunk_size)
    extra_thread_count = 0 if getattr(_thread_state, "is_parallel", False) else min(_thread_count, len(starts)) - 1
    if extra_thread_count < 1:
        return [function(start, min(start + chunk_size, item_count)) for start in starts]
    results: dict[int, Result] = {}
    chunk_indices = count()

    def process_chunks() -> None:
        _thread_state.is_parallel = True
        try:
            while (index := next(chunk_indices)) < len(starts):
                results[index] = function(starts[index], min(starts[index] + chunk_size, item_count))
        finally:
            _thread_state.is_parallel = False

    futures = [_get_pool(os.getpid(), _thread_count).submit(process_chunks) for _ in range(extra_thread_count)]
    try:
        process_chunks()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
    return [results[index] for index in range(len(starts))]


def map_items[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `function` on each of `items` in parallel, as `map_chunks` does, and return the results in order."""
    return map_chunks(lambda index, _: function(items[index]), len(items), 1)


@cache
def _get_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. A forked child needs its own, because it inherits no threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix=f"kernel-{process_id}")
