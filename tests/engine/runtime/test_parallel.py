import threading

import pytest

from countwise_engine.runtime import parallel
from countwise_engine.runtime.parallel import map_chunks, map_items


def test_map_chunks_covers_range_in_order():
    assert map_chunks(lambda start, stop: (start, stop), 10, 4) == [(0, 4), (4, 8), (8, 10)]
    assert map_chunks(lambda start, stop: 1, 0, 4) == []


def test_map_chunks_propagates_exception():
    with pytest.raises(ZeroDivisionError):
        map_chunks(lambda start, stop: 1 / (start - 50), 100, 1)


def test_nested_call_stays_on_its_thread(monkeypatch):
    monkeypatch.setattr(parallel, "_thread_count", 2)
    barrier = threading.Barrier(2, timeout=60)

    def collect_inner_threads(_):
        barrier.wait()
        return set(map_chunks(lambda *_: threading.get_ident(), 1000, 1)), threading.get_ident()

    for inner_threads, outer_thread in map_items(collect_inner_threads, "ab"):
        assert inner_threads == {outer_thread}
