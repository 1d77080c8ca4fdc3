"""A stored count matrix: a directory of two Arrow tables and memory-mappable arrays."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from countwise_engine.arrays import Counts, Indices, Singles
from countwise_engine.errors import InvalidInputError
from countwise_engine.single_cell.cell_counts import CellCounts, DenseCounts
from countwise_formats.stored.npy import map_array, save_array
from countwise_formats.stored.sparse import INDPTR_FILE, load_sparse
from countwise_formats.stored.tables import load_table, save_table

Unit = Literal["samples", "cells"]

# The column `sample` holds the ids, so an annotation named `sample` (common in single-cell data) gets this name.
SAMPLE_ANNOTATION = "obs.sample"
LIBRARY = "library"  # the annotation that names the source of each column of a merged matrix
# 4 GiB of counts: over three times the largest bulk studies, and far below a single-cell atlas.
MAX_DENSE_ENTRIES = 2**30

_GENES_FILE = "genes.arrow"
_SAMPLES_FILE = "samples.arrow"
_COUNTS_FILE = "counts.npy"
_TOTALS_FILE = "totals.npy"
_LENGTHS_FILE = "lengths.npy"
_NAME_FILE = "name.txt"
_PREVIEW_GENE_COUNT = 5
_PREVIEW_SAMPLE_COUNT = 8


class Preview(BaseModel):
    """The counts of the first genes and samples, with one row per gene."""

    genes: list[str]
    samples: list[str]
    counts: list[list[int]]


class MatrixInfo(BaseModel):
    """A description of a matrix as it was parsed."""

    format: str
    unit: Unit
    n_genes: int
    n_samples: int
    total_count: int
    variables: list[str]
    has_lengths: bool
    preview: Preview
    notes: list[str]


class StreamedCounts(Protocol):
    """Counts that may not fit in memory, and are written one block of cells at a time."""

    def save(self, directory: Path) -> Indices:
        """Write the counts into `directory`, and return the total count of each cell, of shape (cells,)."""


@dataclass(frozen=True, kw_only=True)
class CountMatrix:
    """A validated matrix that a reader or a job has produced, before it is stored."""

    format: str
    unit: Unit
    genes: pa.Table  # `gene`, and `gene_name` and `length` if known
    samples: pa.Table  # `sample`, then any annotations
    counts: Counts | StreamedCounts  # (genes, samples)
    lengths: Singles | None = None  # (genes, samples), average transcript lengths
    totals: Indices | None = None  # (samples,), the column sums of dense `counts`, if they are known already
    name: str = ""  # derived from the uploaded file's name; the default `library` of a merge
    notes: tuple[str, ...] = ()

    def save(self, directory: Path) -> MatrixInfo:
        """Write the matrix's files into `directory`, and return its description."""
        if isinstance(self.counts, np.ndarray):
            save_array(directory / _COUNTS_FILE, self.counts.astype(np.int32, copy=False))
            totals = self.counts.sum(axis=0, dtype=np.int64) if self.totals is None else self.totals
        else:
            totals = self.counts.save(directory)
        save_array(directory / _TOTALS_FILE, totals)
        if self.lengths is not None:
            save_array(directory / _LENGTHS_FILE, self.lengths)
        if self.name:
            (directory / _NAME_FILE).write_text(self.name, errors="replace")
        save_table(directory / _GENES_FILE, self.genes)
        save_table(directory / _SAMPLES_FILE, self.samples)
        return MatrixInfo(
            format=self.format,
            unit=self.unit,
            n_genes=self.genes.num_rows,
            n_samples=self.samples.num_rows,
            total_count=int(totals.sum()),
            variables=self.samples.column_names[1:],
            has_lengths=self.lengths is not None,
            preview=self._read_preview(directory),
            notes=list(self.notes),
        )

    def _read_preview(self, directory: Path) -> Preview:
        gene_ids = self.genes["gene"][:_PREVIEW_GENE_COUNT].to_pylist()
        sample_ids = self.samples["sample"][:_PREVIEW_SAMPLE_COUNT].to_pylist()
        if isinstance(self.counts, np.ndarray):
            counts = self.counts[: len(gene_ids), : len(sample_ids)]
        else:
            counts = StoredMatrix(directory, self.unit).read_dense(np.arange(len(sample_ids)), slice(len(gene_ids)))
        return Preview(genes=gene_ids, samples=sample_ids, counts=counts.tolist())


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix in `directory`. Its files are opened lazily, so that checking a spec never reads the counts."""

    directory: Path
    unit: Unit

    @cached_property
    def genes(self) -> pa.Table:
        """One row per gene: `gene`, and `gene_name` and `length` if known."""
        return load_table(self.directory / _GENES_FILE)

    @cached_property
    def gene_names(self) -> pa.Table:
        """The leading columns of every result table of genes: `gene`, and `gene_name` if known."""
        return self.genes.select([name for name in ("gene", "gene_name") if name in self.genes.column_names])

    @cached_property
    def samples(self) -> pa.Table:
        """One row per sample or cell: `sample`, then any annotations."""
        return load_table(self.directory / _SAMPLES_FILE)

    @cached_property
    def name(self) -> str:
        """The name of the uploaded file or directory without its suffixes, or "" if it is unknown."""
        path = self.directory / _NAME_FILE
        return path.read_text() if path.exists() else ""

    @cached_property
    def totals(self) -> Indices:
        """The total count of each sample, of shape (samples,)."""
        return np.load(self.directory / _TOTALS_FILE)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the counts are stored in CSR format."""
        return (self.directory / INDPTR_FILE).exists()

    def load_cell_counts(self) -> CellCounts:
        """Memory-map the counts for reading in blocks of cells, whether they are stored sparse or dense."""
        if self.is_sparse:
            return load_sparse(self.directory, self.genes.num_rows)
        return DenseCounts(self.map_dense_counts())

    def map_dense_counts(self) -> Counts:
        """Memory-map the counts (genes, samples) of a matrix that is not sparse."""
        return map_array(self.directory / _COUNTS_FILE)

    def map_lengths(self) -> Singles | None:
        """Memory-map the average transcript lengths (genes, samples), or return None if the matrix has none."""
        path = self.directory / _LENGTHS_FILE
        return map_array(path) if path.exists() else None

    def read_dense(self, sample_indices: Indices, gene_slice: slice = slice(None)) -> Counts:
        """Copy the counts of `sample_indices` and the contiguous `gene_slice` into a (genes, samples) C-order array."""
        if not self.is_sparse:
            if np.array_equal(sample_indices, np.arange(self.samples.num_rows)):
                return map_array(self.directory / _COUNTS_FILE, copy_on_write=True)[gene_slice]
            return self.map_dense_counts()[gene_slice].take(sample_indices, axis=1)
        gene_start, gene_stop, _ = gene_slice.indices(self.genes.num_rows)
        n_genes, n_samples = gene_stop - gene_start, len(sample_indices)
        if n_genes * n_samples > MAX_DENSE_ENTRIES:
            raise InvalidInputError(
                "too_large_for_dense",
                f"A dense matrix of {n_genes:,} genes by {n_samples:,} {self.unit} exceeds the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries. Select fewer {self.unit} with `subset`, or sum cells into samples "
                "with a `pseudobulk` job.",
                fields=["subset"],
            )
        return load_sparse(self.directory, self.genes.num_rows).to_dense(sample_indices, gene_start, gene_stop)

    def read_lengths(self, sample_indices: Indices, gene_slice: slice = slice(None)) -> Singles | None:
        """Return the average transcript lengths, of shape (genes, samples), or None if the matrix has none."""
        lengths = self.map_lengths()
        return None if lengths is None else lengths[gene_slice].take(sample_indices, axis=1)
