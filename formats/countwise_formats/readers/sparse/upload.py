"""Detect the sparse matrices among the files of an upload."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from countwise_engine.errors import format_names
from countwise_formats.readers.files import add_file_name_to_errors, describe_ignored_files, read_file_prefix
from countwise_formats.readers.options import Upload
from countwise_formats.readers.parts import ConcatenatedFile
from countwise_formats.readers.sparse.convert import ReadContext
from countwise_formats.readers.sparse.libraries import find_id_files, select_libraries
from countwise_formats.readers.sparse.matrix_market import is_matrix_market
from countwise_formats.readers.sparse.tenx_directory import read_matrix_market
from countwise_formats.stored.matrix import CountMatrix

type LibraryReaders = dict[str, Callable[[], CountMatrix]]  # by the library's name

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(file: Upload) -> bool:
    """Return whether `file` starts with the signature of HDF5."""
    return read_file_prefix(file).startswith(_HDF5_MAGIC)


def read_hdf5_parts(name: str, part_paths: Sequence[Path], context: ReadContext) -> CountMatrix:
    """Read the HDF5 file called `name`, which is the concatenation of `part_paths`, without copying it."""
    from countwise_formats.readers.sparse.hdf5_file import read_hdf5

    (library_name,) = select_libraries([Upload(name, part_paths[0])])
    return replace(read_hdf5(ConcatenatedFile(part_paths), context), name=library_name)


def find_sparse_libraries(files: Sequence[Upload], context: ReadContext) -> tuple[LibraryReaders, tuple[str, ...]]:
    """Return a reader for each Matrix Market or HDF5 library in the extracted `files`, and notes on unused files."""
    hdf5_files = [file for file in files if is_hdf5(file)]
    market_files = [file for file in files if is_matrix_market(read_file_prefix(file, 2**16))]
    if not hdf5_files and not market_files:
        return {}, ()
    from countwise_formats.readers.sparse.hdf5_file import has_count_matrix, read_hdf5

    candidates = list(market_files)
    for file in hdf5_files if len(files) > 1 else ():
        with add_file_name_to_errors(file):
            candidates += [file] if has_count_matrix(file.path) else []
    libraries = select_libraries(candidates or hdf5_files[:1])
    id_files = find_id_files([file for file in libraries.values() if file in market_files], files)
    if len(libraries) > 1:
        context = replace(context, options=context.options.model_copy(update={"unit": context.options.unit or "cells"}))

    def read_library(file: Upload) -> CountMatrix:
        with add_file_name_to_errors(file if len(libraries) > 1 else None):
            if file in market_files:
                return read_matrix_market(file, id_files.get(file), context)
            return read_hdf5(file.path, context)

    notes = describe_ignored_files(files, chain(libraries.values(), *id_files.values()))
    if notes:
        notes = (f"The counts were read from {format_names([file.name for file in libraries.values()])}.", *notes)
    return {name: partial(read_library, file) for name, file in libraries.items()}, notes
