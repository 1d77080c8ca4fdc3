"""Access a file that is stored as consecutive parts, as a resumable upload is."""

import errno
import hashlib
import io
import os
from bisect import bisect_right
from collections.abc import Buffer, Sequence
from itertools import accumulate
from pathlib import Path
from typing import override

import pyarrow as pa

from countwise_formats.limits import GIB


class ConcatenatedFile(io.RawIOBase):
    """A read-only, seekable view of the files `part_paths` as one file. A read is short only at the end of the last."""

    def __init__(self, part_paths: Sequence[Path]) -> None:
        self._part_paths = part_paths
        self._offsets = list(accumulate((path.stat().st_size for path in part_paths), initial=0))
        self._position = 0

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._offsets[-1]}
        self._position = origins[whence] + offset
        return self._position

    @override
    def readinto(self, buffer: Buffer) -> int:
        target, byte_count = memoryview(buffer).cast("B"), 0
        while byte_count < len(target) and self._position < self._offsets[-1]:
            index = bisect_right(self._offsets, self._position) - 1
            # Opened for each read, because there can be more parts than file descriptors.
            with self._part_paths[index].open("rb", buffering=0) as part:
                part.seek(self._position - self._offsets[index])
                if not (read_count := part.readinto(target[byte_count:])):
                    raise OSError(errno.EIO, "A part of the upload was truncated.")
            byte_count += read_count
            self._position += read_count
        return byte_count


def concatenate_parts(part_paths: Sequence[Path], scratch_path: Path) -> Path:
    """Return one file with the content of `part_paths`: the only part, or else a copy at `scratch_path`."""
    if len(part_paths) == 1:
        return part_paths[0]
    with scratch_path.open("wb") as target:
        for path in part_paths:
            with path.open("rb") as source:
                while os.sendfile(target.fileno(), source.fileno(), None, GIB):
                    pass
    return scratch_path


def compute_parts_digest(part_paths: Sequence[Path]) -> str:
    """Return the hexadecimal SHA-256 of the concatenation of `part_paths`."""
    digest = hashlib.sha256()
    for path in part_paths:
        # One update per file copies nothing, and waits for the GIL only once.
        with pa.memory_map(str(path)) as file:
            digest.update(file.read_buffer())
    return digest.hexdigest()
