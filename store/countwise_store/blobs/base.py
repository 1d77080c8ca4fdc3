"""The interface of blob storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from countwise_store.errors import classify_error
from countwise_store.scratch import create_locked_directory

type FileFilter = Callable[[str], bool]  # takes a file name


def include_all_files(_filename: str) -> bool:
    """Accept every file: the default `FileFilter`."""
    return True


def compute_directory_size(directory: Path) -> int:
    """Return the total size in bytes of the files in `directory`, which has no subdirectories."""
    return sum(path.stat().st_size for path in directory.iterdir())


class BlobStore(ABC):
    """Stores blobs: flat directories, named `<item id>/<attempt>`, that are immutable once published.

    Blobs are written and read as local files.
    """

    scratch_root: Path

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a temporary directory to prepare blobs in. Raise StorageFullError if the block fills the disk."""
        with create_locked_directory(self.scratch_root) as directory:
            try:
                yield directory
            except OSError as error:
                # Free space must be measured now, before the partial files are removed.
                if failure := classify_error(error, directory):
                    raise failure from error
                raise

    def flush_in_background(self, directory: Path, pattern: str) -> AbstractContextManager[None]:
        """While the block writes the files that match the glob `pattern` in `directory`, shorten their `publish`."""
        return nullcontext()

    @abstractmethod
    def publish(self, directory: Path, blob: str) -> None:
        """Durably store the files of `directory`, which must be inside a scratch directory, under the name `blob`.

        An existing blob of that name is replaced: a restored backup may have one from a later attempt.
        """

    @abstractmethod
    def fetch(self, blob: str, file_filter: FileFilter = include_all_files) -> Path:
        """Return a local directory, for reading only, with at least the files of `blob` that `file_filter` accepts."""

    @abstractmethod
    def remove(self, prefix: str) -> None:
        """Remove one blob, or all blobs of an item if `prefix` is its id. A missing blob is not an error."""

    @abstractmethod
    def check_available(self) -> None:
        """Raise an error unless a blob can be written."""

    @abstractmethod
    def evict_cached_blobs(self, item_exists: Callable[[str], bool]) -> None:
        """Remove local copies that have not been used recently, or for whose item id `item_exists` is false."""
