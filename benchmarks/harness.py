"""What every speed benchmark uses. Each is a module with `run_suite(context) -> Iterator[Measurement]`."""

import statistics
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from countwise.client import Client
from countwise.embedded import EmbeddedService

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# Each adds minutes, so it runs only on request.
SLOW_PEERS = frozenset({"DESeq2", "PyDESeq2", "PoiClaClu", "scanpy", "scranpy"})


@dataclass(frozen=True, kw_only=True)
class Timing:
    seconds: float
    peak_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Measurement:
    operation: str  # what was timed, such as "de calibrated, upload to table"
    input: str  # its name and shape
    timing: Timing
    peers: dict[str, Timing] = field(default_factory=dict)
    remark: str = ""
    mean_group: str | None = None  # rows with the same value also get a geometric mean of their speed-ups


@dataclass(frozen=True, kw_only=True)
class BenchmarkContext:
    service: EmbeddedService
    client: Client
    scratch_directory: Path  # removed after the run
    sizes: frozenset[str]  # which cases to run, of "small", "large" (minutes) and "huge" (tens of minutes or gigabytes)
    with_peers: bool
    slow_peers: frozenset[str]  # the members of SLOW_PEERS to run

    def select_peers(self, *names: str) -> list[str]:
        """Return those of the peers `names` that this run includes."""
        return [name for name in names if self.with_peers and name not in SLOW_PEERS - self.slow_peers]

    def measure(self, action: Callable[[], object], *, repeats: int = 5) -> Timing:
        """The median time of `repeats` calls, and the whole service's peak memory meanwhile."""
        with monitor_peak_memory(self.service.process.pid) as get_peak_bytes:
            seconds = measure_median_seconds(action, repeats)
        return Timing(seconds=seconds, peak_bytes=get_peak_bytes())


def measure_median_seconds(action: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(action, setup="gc.enable()", number=1, repeat=repeats))


def measure_anonymous_bytes(*root_pids: int) -> int:
    """Of these processes and all below them. A page that forks share counts once, and mapped files don't count."""
    pids, total = list(root_pids), 0
    for root_pid in root_pids:
        with suppress(psutil.NoSuchProcess):
            pids += [child.pid for child in psutil.Process(root_pid).children(recursive=True)]
    for pid in pids:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])
    return total * 1024


@contextmanager
def monitor_peak_memory(*root_pids: int) -> Iterator[Callable[[], int]]:
    """Sampling walks page tables, so it backs off to take no more than a twentieth of one core."""
    samples, stop_event = [measure_anonymous_bytes(*root_pids)], threading.Event()

    def sample_memory() -> None:
        interval_seconds = 0.1
        while not stop_event.wait(interval_seconds):
            start_time = time.thread_time()
            samples.append(measure_anonymous_bytes(*root_pids))
            interval_seconds = max(0.1, 20 * (time.thread_time() - start_time))

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield lambda: max(samples)
    finally:
        stop_event.set()
        sampler.join()
        samples.append(measure_anonymous_bytes(*root_pids))
