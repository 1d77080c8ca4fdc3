"""Detect the format of an HDF5 file, and dispatch to its reader."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import RawIOBase
from pathlib import Path
from typing import Any

import h5py

from countwise_engine.errors import InvalidInputError
from countwise_formats.readers.sparse.convert import ReadContext
from countwise_formats.readers.sparse.h5ad import read_h5ad
from countwise_formats.readers.sparse.hdf5 import find_node
from countwise_formats.readers.sparse.tenx_h5 import list_matrix_groups, read_tenx_h5
from countwise_formats.readers.sparse.values import make_corrupt_file_error
from countwise_formats.stored.matrix import CountMatrix

# h5py raises any of these for a corrupt file, depending on where the corruption is.
_CORRUPTION_ERRORS = (OSError, ValueError, LookupError, TypeError, RuntimeError, OverflowError)
# These indicate a failure of the server rather than of the file.
_SERVER_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EMFILE, errno.EACCES, errno.EROFS)
# The error for each unsupported format, by a top-level group that identifies it.
_UNSUPPORTED_FORMATS = {
    "row_attrs": 'This is a loom file. Export it in Python: `anndata.io.read_loom("x.loom").write_h5ad("x.h5ad")`.',
    "mod": 'This is a MuData file. Export its RNA in Python: `mudata.read_h5mu("x.h5mu")["rna"].write_h5ad("x.h5ad")`.',
    "assays": 'This is an h5Seurat file. Export it in R: `SeuratDisk::Convert("x.h5seurat", dest = "h5ad")`.',
}


def has_count_matrix(path: Path) -> bool:
    """Return whether the HDF5 file at `path` is AnnData or a Cell Ranger matrix."""
    with _open_file(path) as file:
        return _is_anndata(file) or bool(list_matrix_groups(file))


def read_hdf5(source: Path | RawIOBase, context: ReadContext) -> CountMatrix:
    """Read the AnnData or Cell Ranger file `source`."""
    with _open_file(source) as file:
        if _is_anndata(file):
            return read_h5ad(file, context)
        if list_matrix_groups(file):
            options = context.options.model_copy(update={"unit": context.options.unit or "cells"})
            return read_tenx_h5(file, replace(context, options=options))
        details = [detail for group, detail in _UNSUPPORTED_FORMATS.items() if find_node(file, group) is not None]
    default = "This HDF5 file is neither AnnData (.h5ad) nor a Cell Ranger matrix. Export the counts as one of those."
    raise InvalidInputError("unknown_format", next(iter(details), default))


def _is_anndata(file: Any) -> bool:
    return find_node(file, "obs") is not None and find_node(file, "mod") is None  # MuData has both.


@contextmanager
def _open_file(source: Path | RawIOBase) -> Iterator[Any]:
    """Open `source` with h5py, and convert the errors of a corrupt file to InvalidInputError."""
    try:
        # Every dataset is read once, so the chunk cache would only add a copy.
        with h5py.File(source, "r", locking=False, rdcc_nbytes=0) as file:
            yield file
    except _CORRUPTION_ERRORS as error:
        if isinstance(error, OSError) and error.errno in _SERVER_ERRNOS:
            raise
        raise make_corrupt_file_error("HDF5 can't read it") from error
