"""Blobs in a local or shared directory."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

from countwise_store.blobs.base import BlobStore, FileFilter, include_all_files
from countwise_store.disk_reserve import compute_min_free_bytes, is_disk_full
from countwise_store.errors import make_storage_full_error

_MIN_FLUSH_INTERVAL_SECONDS = 0.03


def flush_to_disk(paths: Iterable[Path]) -> None:
    """Call fsync on each file or directory in `paths`."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class DirectoryBlobStore(BlobStore):
    """Stores each blob as a subdirectory of `root`, which is read directly."""

    def __init__(self, root: Path) -> None:
        self._root = root
        # On the same file system as the blobs, so that publishing is an atomic rename.
        self.scratch_root = root / "scratch"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.scratch_root.mkdir(exist_ok=True)

    @override
    @contextmanager
    def flush_in_background(self, directory: Path, pattern: str) -> Iterator[None]:
        """Call fsync on the matching files repeatedly, so that `publish` waits only for the last writes."""
        stop_event, start_time = threading.Event(), time.monotonic()

        def flush_until_stopped() -> None:
            # The interval grows with the elapsed time, so that many slow uploads cost little.
            while not stop_event.wait(max(_MIN_FLUSH_INTERVAL_SECONDS, (time.monotonic() - start_time) / 10)):
                with suppress(FileNotFoundError):  # the block may rename or remove a file
                    flush_to_disk(directory.glob(pattern))

        with ThreadPoolExecutor(1) as executor:
            flushing = executor.submit(flush_until_stopped)
            try:
                yield
            finally:
                stop_event.set()
            flushing.result()  # The kernel reports a write error only once, so a later fsync would succeed.

    @override
    def publish(self, directory: Path, blob: str) -> None:
        """Rename `directory` to the blob's path, and fsync its files and the directories above them.

        Raise StorageFullError if keeping the files would leave too little space to delete items.
        """
        if shutil.disk_usage(directory).free < compute_min_free_bytes(directory) // 2:
            raise make_storage_full_error()
        target = self._root / blob
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        directory.rename(target)
        flush_to_disk([*target.iterdir(), target, target.parent, self._root])

    @override
    def fetch(self, blob: str, file_filter: FileFilter = include_all_files) -> Path:
        """Return the blob's own directory, which has all of its files."""
        return self._root / blob

    @override
    def remove(self, prefix: str) -> None:
        """Remove the directory `prefix`, and the item's directory if that was its last blob."""
        target = self._root / prefix
        with suppress(FileNotFoundError):
            shutil.rmtree(target)
        with suppress(OSError):  # ENOTEMPTY if other blobs remain
            target.parent.rmdir()

    @override
    def check_available(self) -> None:
        """Raise OSError if the directory is missing or read-only, or StorageFullError if its disk is full."""
        with self.create_scratch_directory() as directory:
            if is_disk_full(directory):
                raise make_storage_full_error()

    @override
    def evict_cached_blobs(self, item_exists: Callable[[str], bool]) -> None:
        """Do nothing: this store makes no copies."""
