"""Read an upload of one or more dense files, separating the count files from their companion files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from countwise_engine.errors import InvalidInputError, format_names
from countwise_formats.limits import Limits
from countwise_formats.readers.bulk.join import join_files
from countwise_formats.readers.bulk.sample_names import derive_sample_names
from countwise_formats.readers.bulk.single_file import read_count_file
from countwise_formats.readers.bulk.transcripts import TranscriptMap, impute_lengths
from countwise_formats.readers.column_names import BARCODE, NORMALIZED
from countwise_formats.readers.files import add_file_name_to_errors, describe_ignored_files, read_file_prefix
from countwise_formats.readers.options import ReadOptions, Upload
from countwise_formats.readers.tabular.text import decode_text_file
from countwise_formats.readers.tabular.text_columns import read_text_columns
from countwise_formats.readers.validation.layout import check_one_measure, remove_measure
from countwise_formats.readers.validation.plausibility import check_not_lengths
from countwise_formats.readers.validation.unvalidated_matrix import UnvalidatedMatrix
from countwise_formats.stored.sheet import normalize_header

_TX2GENE_FILE = re.compile(
    r"((txp?|transcripts?)[._-]?(2|to)?[._-]?gene|(?<![a-z])t2g(?![a-z\d]))[^/]*$", re.IGNORECASE
)
_LENGTHS_FILE = re.compile(r"(gene|transcript)_lengths\.[^/]*$")
_NON_COUNT_FILE = re.compile(
    r"""(^|[/._-])(samples|sample[._ -]?(sheet|info|table)|meta_?data|col_?data|pheno_?(data|types?)|design|targets)
        \.(txt|tsv|csv|xlsx?)$
      | ((gene|transcript)_tpm(_length)?(_scaled)?|series_matrix|SraRunTable|[._]sdrf|[._]idf)\.[^/]*$
      | \.(rds|rdata)$""",
    re.IGNORECASE | re.VERBOSE,
)
# tximport's countsFromAbundance, which are already corrected for length.
_SCALED_COUNTS_FILE = re.compile(r"_counts(_length)?_scaled\.[^/]*$")
_TOOL_COUNT_FILE = re.compile(r"(ReadsPerGene\.out\.tab|quant(\.genes)?\.sf|abundance\.tsv|(genes|isoforms)\.results)$")
_BARCODE_HEADER = re.compile(rf"(?:{BARCODE.pattern}[^\n]{{1,40}}?){{10}}".encode())
_FRACTIONAL_FIELD = re.compile(rb"[\t,; ]\d+\.0*[1-9]\d*\r?\n")
# For tools that write both levels: the suffix of the transcript-level file -> the suffix of the gene-level file.
_GENE_LEVEL_SUFFIXES = {
    "isoforms.results": "genes.results",
    "quant.sf": "quant.genes.sf",
    "transcript_counts.tsv": "gene_counts.tsv",
    "transcript_lengths.tsv": "gene_lengths.tsv",
}


def find_dense_libraries(files: Sequence[Upload]) -> dict[str, Upload]:
    """Return the tables of cells by library name, if `files` have several and their columns are barcodes."""
    count_files = _select_count_files(files)
    if len(count_files) < 2 or not all(_BARCODE_HEADER.search(read_file_prefix(file)) for file in count_files):
        return {}
    names = derive_sample_names([file.name for file in count_files])
    return dict(zip(names, count_files, strict=True)) if len(set(names)) == len(names) else {}


def read_file_set(
    files: Sequence[Upload], options: ReadOptions, limits: Limits, scratch_directory: Path
) -> UnvalidatedMatrix:
    """Read and join the count files among the extracted `files`, applying any tx2gene file and table of lengths."""
    count_files, tx2gene_file, lengths_file = _select_count_files(files), None, None
    companions = list(set(_exclude_other_level(files)) - set(count_files))
    if not _find_merged_tables(files):
        tx2gene_file = _find_file(_TX2GENE_FILE, companions)
    if not any(_SCALED_COUNTS_FILE.search(file.name) or _TOOL_COUNT_FILE.search(file.name) for file in count_files):
        lengths_file = _find_file(_LENGTHS_FILE, companions)
    transcript_map = None
    if tx2gene_file:
        with add_file_name_to_errors(tx2gene_file):
            table = read_text_columns(decode_text_file(tx2gene_file.path, scratch_directory), limits)
            transcript_map = TranscriptMap(_get_base_name(tx2gene_file), table)

    def read_file(file: Upload) -> UnvalidatedMatrix:
        with add_file_name_to_errors(file if len(files) > 1 else None):
            matrix = read_count_file(file, transcript_map, options, limits, scratch_directory)
            if file != lengths_file:
                check_not_lengths(matrix, options)
            return matrix

    matrix = join_files(count_files, map(read_file, count_files), limits)
    if len(count_files) > 1:
        check_one_measure(matrix, options)
    if matrix.lengths is not None:
        impute_lengths(matrix.lengths)
    else:
        if lengths_file:
            matrix = _attach_lengths(matrix, read_file(lengths_file), lengths_file)
        if transcript_map and transcript_map.has_transcripts(matrix.genes["gene"]):
            matrix = transcript_map.sum_rows(matrix)
    if not tx2gene_file and matrix.format in ("salmon", "kallisto"):
        matrix = matrix.add_notes("Rows were not summed. To sum transcripts to genes, add a file named `tx2gene.csv`.")
    used_files = [*count_files, lengths_file, tx2gene_file if transcript_map and transcript_map.is_used else None]
    return matrix.add_notes(*describe_ignored_files(files, used_files))


def _select_count_files(files: Sequence[Upload]) -> list[Upload]:
    """Return the files of the most preferred kind in `files`. A table of lengths is never one of them."""
    candidates = [file for file in _exclude_other_level(files) if not _LENGTHS_FILE.search(file.name)]
    tables = [file for file in candidates if not (_NON_COUNT_FILE.search(file.name) or _TX2GENE_FILE.search(file.name))]
    raw_tables = _exclude_normalized_versions([file for file in tables if not _SCALED_COUNTS_FILE.search(file.name)])
    if merged_tables := _find_merged_tables(files):
        return merged_tables
    # Beside a tool's own count files, a file that doesn't start with any of their genes is a log or a report.
    if tool_files := [file for file in raw_tables if _TOOL_COUNT_FILE.search(file.name)]:
        ids = _read_first_ids(tool_files[0])
        return [file for file in raw_tables if _TOOL_COUNT_FILE.search(file.name) or ids & _read_first_ids(file)]
    if not candidates:
        raise InvalidInputError(
            "not_raw_counts",
            f"{format_names([file.name for file in files])} has transcript lengths, not counts. "
            "Upload it together with `gene_counts.tsv`.",
        )
    return raw_tables or tables or candidates


def _exclude_normalized_versions(files: list[Upload]) -> list[Upload]:
    """Exclude each file of fractions that is named like another but for a word such as `tpm` or `normalized`."""

    def get_stem(file: Upload) -> str:
        directory, _, name = file.name[-1000:].rpartition("/")
        return directory + normalize_header(remove_measure(NORMALIZED.sub("", name)))

    raw_stems = {get_stem(file) for file in files if not NORMALIZED.search(_get_base_name(file))}
    return [
        file
        for file in files
        if not (NORMALIZED.search(_get_base_name(file)) and get_stem(file) in raw_stems)
        or not _FRACTIONAL_FIELD.search(read_file_prefix(file, 2**16))
    ]


def _find_merged_tables(files: Sequence[Upload]) -> list[Upload]:
    """Return nf-core's tables of the counts of all samples, whose names have `merged` or a table of TPM beside them."""
    names = {file.name for file in files}
    return [
        file
        for file in files
        if (prefix := file.name.removesuffix("gene_counts.tsv")) != file.name
        and (prefix.endswith("merged.") or f"{prefix}gene_tpm.tsv" in names)
    ]


def _read_first_ids(file: Upload) -> set[bytes]:
    """Return the first field of each of the first lines of `file`, except for the header."""
    return set(re.findall(rb'\n"?([^\s,;"]+)', read_file_prefix(file, 2**16)))


def _exclude_other_level(files: Sequence[Upload]) -> list[Upload]:
    """Exclude one of each pair of a transcript-level and a gene-level file."""
    names, excluded_names = {file.name for file in files}, set()
    has_tx2gene = any(_TX2GENE_FILE.search(name) for name in names)
    for name in names:
        for transcript_suffix, gene_suffix in _GENE_LEVEL_SUFFIXES.items():
            gene_level_name = name.removesuffix(transcript_suffix) + gene_suffix
            if name.endswith(transcript_suffix) and gene_level_name in names:
                excluded_names.add(gene_level_name if has_tx2gene and transcript_suffix == "quant.sf" else name)
    return [file for file in files if file.name not in excluded_names]


def _find_file(pattern: re.Pattern[str], files: list[Upload]) -> Upload | None:
    """Return the only one of `files` whose name matches `pattern`, or None."""
    matches = [file for file in files if pattern.search(file.name)]
    if len(matches) > 1:
        raise InvalidInputError(
            "mixed_files", f"Upload only one of the files {format_names(sorted(file.name for file in matches))}."
        )
    return next(iter(matches), None)


def _attach_lengths(
    matrix: UnvalidatedMatrix, length_matrix: UnvalidatedMatrix, lengths_file: Upload
) -> UnvalidatedMatrix:
    """Attach tximport's lengths, which nf-core writes as a second table.

    They were rounded to the nearest base when read, which is precise enough for an offset.
    """
    rows = pc.index_in(matrix.genes["gene"], length_matrix.genes["gene"])
    columns = pc.index_in(matrix.samples["sample"], length_matrix.samples["sample"])
    if rows.null_count or columns.null_count:
        raise InvalidInputError(
            "different_genes",
            f"The file {format_names([lengths_file.name])} is missing some genes or samples of the count table.",
        )
    lengths = length_matrix.counts[np.ix_(rows.to_numpy(), columns.to_numpy())].astype(np.float32)
    impute_lengths(lengths)
    note = f"Transcript lengths were read from {format_names([_get_base_name(lengths_file)])}."
    return replace(matrix, lengths=lengths).add_notes(note)


def _get_base_name(file: Upload) -> str:
    return file.name.rpartition("/")[2]
