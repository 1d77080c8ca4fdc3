"""Load the cached kernels at startup, and compile the others in the background."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.abc import MetaPathFinder
from pathlib import Path

import pyarrow as pa
import structlog

from countwise_analyses.registry import get_kind_module_name, load_job_kinds, restrict_job_kinds
from countwise_engine.runtime.kernel_cache import get_compiled_marker
from countwise_engine.runtime.parallel import get_thread_count, set_thread_count
from countwise_formats.readers.matrix import warm_up_readers
from countwise_store.errors import ConfigurationError
from countwise_workers.processes.supervisor import Supervisor, Task
from countwise_workers.versions import get_versions

_MAX_COMPILER_PROCESSES = 4  # each uses about 400 MB

log = structlog.get_logger()


def load_libraries(only_kind: str | None) -> None:
    """Import what the API and the runners have in common, so that processes forked later inherit it."""
    if only_kind:
        restrict_job_kinds(only_kind)
        _keep_arrow_from_importing_pandas()
    else:
        import_module("countwise_formats.readers.sparse.hdf5_file")  # otherwise each upload's runner imports h5py
        import_module("pandas")  # otherwise Arrow imports it during the API's first table filter
    import_module("countwise_workers.jobs.execute")
    import_module("countwise_workers.jobs.ingestion")
    load_job_kinds()
    get_versions()


class _PandasBlocker(MetaPathFinder):
    def find_spec(self, name: str, *_arguments: object) -> None:
        """Raise ModuleNotFoundError if `name` is pandas, and leave any other module to the next finder."""
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _keep_arrow_from_importing_pandas() -> None:
    """Arrow's first array tries to import pandas, which takes 0.3 s. If that fails, only `to_pandas` tries again."""
    sys.meta_path.insert(0, blocker := _PandasBlocker())
    pa.array([0])
    sys.meta_path.remove(blocker)


def warm_up_kernels(kind_names: Sequence[str] | None, supervisor: Supervisor, *, compiler_niceness: int) -> None:
    """Load the kernels of the readers and of the kinds in `kind_names` (all if None) into this process.

    A kind that is not cached yet is compiled in a child of `supervisor` after this returns, and then loaded. Until
    then, its jobs compile only the kernels that they call.
    """
    warm_ups_by_module = {
        get_kind_module_name(name): kind.warm_up
        for name, kind in load_job_kinds().items()
        if kind_names is None or name in kind_names
    }
    # Child processes compile in parallel, and release the compiler's memory when they exit.
    uncompiled = [module_name for module_name in warm_ups_by_module if not _get_marker(module_name).exists()]
    if uncompiled:
        log.info("compiling_kernels", hint="Only the first start does this. Jobs are slower for a few minutes.")
    tasks = []
    for index in range(len(uncompiled)):
        # Kinds with common kernels have adjacent names. Alternating between the ends of the list keeps two processes
        # from compiling the same kernels simultaneously.
        module_name = uncompiled.pop(0 if index % 2 else -1)
        warm_up = warm_ups_by_module.pop(module_name)
        main = partial(_compile_kernels, module_name, warm_up, compiler_niceness)
        tasks.append(Task(main=main, on_success=partial(_load_kernels, warm_up)))
    supervisor.start_tasks(tasks, max_concurrency=min(get_thread_count(), _MAX_COMPILER_PROCESSES))
    for warm_up in (warm_up_readers, *warm_ups_by_module.values()):
        _load_kernels(warm_up)


def _load_kernels(warm_up: Callable[[], None]) -> None:
    thread_count = get_thread_count()
    set_thread_count(1)  # this process forks, which is unsafe once it has threads
    warm_up()
    set_thread_count(thread_count)
    gc.freeze()  # so that a runner's garbage collector doesn't copy the pages of the new objects


def _get_marker(module_name: str) -> Path:
    try:
        return get_compiled_marker(module_name)
    except OSError as error:
        detail = f"The kernel cache can't be created. Set COUNTWISE_KERNEL_CACHE to a writable directory. {error}"
        raise ConfigurationError("bad_kernel_cache", detail) from error


def _compile_kernels(module_name: str, warm_up: Callable[[], None], niceness: int) -> None:
    os.nice(niceness)
    warm_up()
    _get_marker(module_name).touch()
