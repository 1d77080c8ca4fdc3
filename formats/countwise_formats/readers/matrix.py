"""The entry point for reading count matrices in any format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from countwise_formats.limits import Limits
from countwise_formats.readers.archives import extract_upload
from countwise_formats.readers.bulk.file_set import find_dense_libraries, read_file_set
from countwise_formats.readers.bulk.join import MAX_FILE_NOTES
from countwise_formats.readers.bulk.sample_names import derive_sample_names
from countwise_formats.readers.files import add_file_name_to_errors, describe_ignored_files
from countwise_formats.readers.merge import plan_merge
from countwise_formats.readers.options import ReadOptions, Upload
from countwise_formats.readers.parts import concatenate_parts
from countwise_formats.readers.sparse.block_kernel import warm_up_block_kernel
from countwise_formats.readers.sparse.convert import ReadContext
from countwise_formats.readers.sparse.upload import LibraryReaders, find_sparse_libraries, is_hdf5, read_hdf5_parts
from countwise_formats.readers.validation.dense import validate_matrix
from countwise_formats.stored.matrix import CountMatrix, StoredMatrix


def read_matrix(files: Sequence[Upload], options: ReadOptions, limits: Limits, scratch_directory: Path) -> CountMatrix:
    """Read and validate the count matrix in the `files` of one upload.

    The result may refer to files in `scratch_directory`, which must exist until `CountMatrix.save` returns.
    Raise InvalidInputError for invalid input, and TooLargeError for input that exceeds `limits`.
    """
    extracted = extract_upload(files, limits, scratch_directory)
    context = ReadContext(options, limits, scratch_directory)
    readers, notes = find_sparse_libraries(extracted.files, context)
    if not readers:
        readers, notes = _find_dense_readers(extracted.files, context)
    matrix = _read_libraries(readers, context)
    return replace(matrix, notes=(*matrix.notes, *notes, *extracted.notes))


def read_matrix_parts(
    name: str, part_paths: Sequence[Path], options: ReadOptions, limits: Limits, scratch_directory: Path
) -> CountMatrix:
    """Like `read_matrix`, for the one file called `name` that is the concatenation of `part_paths`."""
    if len(part_paths) > 1 and is_hdf5(Upload(name, part_paths[0])):  # Copying HDF5 would take longer than reading it.
        return read_hdf5_parts(name, part_paths, ReadContext(options, limits, scratch_directory))
    file = Upload(name, concatenate_parts(part_paths, scratch_directory / "concatenated"))
    return read_matrix([file], options, limits, scratch_directory)


def _find_dense_readers(files: Sequence[Upload], context: ReadContext) -> tuple[LibraryReaders, tuple[str, ...]]:
    """Return one reader for all `files`, or one per library if each is a table of cells, and notes on unused files."""
    options, limits = context.options, context.limits

    def read_files(selected_files: Sequence[Upload], library_file: Upload | None = None) -> CountMatrix:
        with add_file_name_to_errors(library_file):
            return validate_matrix(
                read_file_set(selected_files, options, limits, context.scratch_directory), options, limits
            )

    if not (libraries := find_dense_libraries(files)):
        name = derive_sample_names([files[0].name])[0] if len(files) == 1 and files[0].name else ""
        return {name: partial(read_files, files)}, ()
    readers: LibraryReaders = {name: partial(read_files, [file], file) for name, file in libraries.items()}
    return readers, describe_ignored_files(files, libraries.values())


def _read_libraries(readers: LibraryReaders, context: ReadContext) -> CountMatrix:
    """Read the only library, or store each one in the scratch directory and merge them."""
    libraries, notes, cell_count = {}, dict[str, None](), 0
    for name, read_library in readers.items():
        matrix = read_library()
        if len(readers) == 1:
            return replace(matrix, name=name)
        cell_count += matrix.samples.num_rows
        context.check_shape(matrix.genes.num_rows, cell_count)
        matrix.save(directory := Path(mkdtemp(dir=context.scratch_directory)))
        libraries[name] = StoredMatrix(directory, matrix.unit)
        notes.update(dict.fromkeys(matrix.notes))
    merge = plan_merge(libraries, context.options.unshared_genes, context.limits)
    merged = merge.build_matrix(matrix.format, context.scratch_directory)
    return replace(merged, notes=(*merged.notes, *list(notes)[:MAX_FILE_NOTES]))


def warm_up_readers() -> None:
    """Read a small table, so that kernels and lazily imported modules are loaded before the first upload."""
    warm_up_block_kernel()
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = directory / "table"
        path.write_text("gene\ta\tb\ng1\t1\t2.0\ng2\t3\t4\n")
        read_matrix([Upload("", path)], ReadOptions(), Limits(), directory).save(directory)
