"""Tables stored as Arrow IPC files, which are written without encoding and read through a memory map."""

from pathlib import Path

import pyarrow as pa

_WRITE_BUFFER_BYTES = 2**16  # otherwise each column takes several system calls


def save_table(path: Path, table: pa.Table) -> None:
    """Write `table` to `path` as an uncompressed Arrow IPC file."""
    with (
        pa.output_stream(path, compression=None, buffer_size=_WRITE_BUFFER_BYTES) as sink,
        pa.ipc.new_file(sink, table.schema) as writer,
    ):
        writer.write_table(table)


def load_table(path: Path) -> pa.Table:
    """Memory-map the Arrow IPC file at `path`."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).read_all()


def deduplicate_dictionary(column: pa.Array) -> pa.Array:
    """Merge equal levels of a dictionary-encoded `column`, keeping their order. Return any other column unchanged."""
    if not pa.types.is_dictionary(column.type):
        return column
    levels = column.dictionary.dictionary_encode()
    return pa.DictionaryArray.from_arrays(levels.indices.take(column.indices), levels.dictionary)


def decode_dictionary[ColumnT: (pa.Array, pa.ChunkedArray)](column: ColumnT) -> ColumnT:
    """Replace the indices of a dictionary-encoded `column` with their values. Return any other column unchanged."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
