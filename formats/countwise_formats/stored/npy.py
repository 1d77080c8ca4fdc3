"""Arrays stored as `.npy` files, which are read through memory maps.

Data is written with `file.write`, which raises OSError with ENOSPC if the disk is full. In that case `np.save` raises
OSError without an errno, and writing through a memory map kills the process with SIGBUS.
"""

import mmap
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

_COPY_CHUNK_ENTRIES = 2**22


def map_array(path: Path, *, copy_on_write: bool = False) -> NDArray[Any]:
    """Memory-map the `.npy` file at `path` as an `ndarray`, which is faster to slice than an `np.memmap`.

    It is read-only, unless `copy_on_write` is set. The file never changes.
    """
    return np.asarray(np.load(path, mmap_mode="c" if copy_on_write else "r"))


def save_array(path: Path, array: NDArray[Any]) -> None:
    """Store `array` at `path` in C order.

    If `array` is the memory map of an entire `.npy` file, and not a view of one, that file is moved instead of copied.
    """
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
        shutil.move(str(array.filename), path)
        return
    with path.open("wb") as file:
        _write_header(file, array.dtype, array.shape)
        file.write(np.ascontiguousarray(array).data)


class AppendableArray:
    """A `.npy` file at `path` whose final length is unknown while it is being written."""

    def __init__(self, path: Path, dtype: DTypeLike) -> None:
        self.path = path
        self.dtype = np.dtype(dtype)
        self.length = 0
        with path.open("wb") as file:
            _write_header(file, self.dtype, (0,))

    def append(self, values: NDArray[Any]) -> None:
        """Cast `values` to `dtype` and write them at the end of the file."""
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, dtype=self.dtype).data)
        self.length += len(values)

    def finish(self) -> NDArray[Any]:
        """Finalize the file as a one-dimensional array, and return a read-only view of it."""
        return np.asarray(self.finish_with_shape(self.length))

    def finish_with_shape(self, *shape: int) -> NDArray[Any]:
        """Finalize the file with `shape`, and return a memory map that `save_array` can store without copying."""
        with self.path.open("r+b") as file:
            _write_header(file, self.dtype, shape)  # NumPy pads the header, so its size doesn't depend on the shape.
            return np.memmap(file, self.dtype, "r", file.tell(), shape)

    def widen(self, dtype: DTypeLike) -> AppendableArray:
        """Rewrite the file with the wider `dtype`. Use the returned array instead of this one afterwards."""
        values = self.finish()
        self.path.unlink()  # The memory map retains the old contents.
        widened = AppendableArray(self.path, dtype)
        for start in range(0, len(values), _COPY_CHUNK_ENTRIES):
            widened.append(values[start : start + _COPY_CHUNK_ENTRIES])
        return widened


def _write_header(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
