"""The first half of a `single_cell` job: from counts to principal components."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.kinds.single_cell.naming import NAME_COLUMNS
from countwise_analyses.kinds.single_cell.quality_control import CellDataset, filter_cells
from countwise_analyses.kinds.single_cell.spec import SingleCellSpec
from countwise_analyses.kinds.single_cell.stages import Stage, get_pca_sample_size
from countwise_analyses.kinds.single_cell.summary import PreprocessingSummary, SingleCellResult
from countwise_analyses.kinds.single_cell.tables import (
    append_components,
    build_genes_table,
    build_loadings_table,
    build_variance_table,
    stack_components,
)
from countwise_analyses.shared.stages import StageProgress
from countwise_engine.arrays import Singles
from countwise_engine.single_cell.batch_correction import correct_batches
from countwise_engine.single_cell.expression import NormalizedExpression, compute_gene_moments, normalize_total
from countwise_engine.single_cell.pca import compute_pca
from countwise_engine.single_cell.variable_genes import select_variable_genes
from countwise_engine.stats.labels import encode_levels
from countwise_formats.stored.matrix import StoredMatrix

_TABLE_NAMES = (
    "cells",
    "pca",
    "loadings",
    "variance",
    "genes",
    "libraries",
)  # A job of an earlier release lacks the last.


@dataclass(frozen=True, kw_only=True)
class PreprocessedCells:
    """The cells that passed quality control, and their principal components."""

    expression: NormalizedExpression
    scores: Singles  # (kept cells, components), after any batch correction
    tables: dict[str, pa.Table]
    summary: PreprocessingSummary
    notes: tuple[str, ...] = ()


def preprocess_cells(dataset: CellDataset, spec: SingleCellSpec, stages: StageProgress) -> PreprocessedCells:
    """Run quality control, normalization, gene selection, PCA and batch correction on `dataset`."""
    filtered = filter_cells(dataset, spec, stages)
    quality, is_kept = filtered.quality, filtered.quality.is_kept
    expression = normalize_total(dataset.counts, dataset.cell_indices[is_kept], quality.totals[is_kept])
    moments = compute_gene_moments(expression, stages.begin_stage(Stage.VARIABLE_GENES))
    variable_genes = select_variable_genes(moments, spec.n_genes)
    n_kept = len(expression.cell_indices)
    pca_cells = expression.sample_cells(get_pca_sample_size(n_kept), np.random.default_rng(spec.seed))
    pca = compute_pca(expression, variable_genes, spec.n_components, stages.begin_stage(Stage.PCA), pca_cells)
    scores = pca.scores
    batch_codes = {
        name: np.unique(encode_levels(labels)[1][is_kept], return_inverse=True)[1]
        for name, labels in dataset.batch_labels.items()
    }
    if batch_codes := {name: codes for name, codes in batch_codes.items() if codes.any()}:
        rng, progress = np.random.default_rng(spec.seed), stages.begin_stage(Stage.BATCH_CORRECTION)
        scores = correct_batches(scores, list(batch_codes.values()), rng, progress)

    cells = filtered.tables["cells"]
    summary = PreprocessingSummary(
        n_cells=len(dataset.cell_indices),
        n_kept=len(scores),
        qc=filtered.summary,
        n_genes_used=len(variable_genes.indices),
        n_components=scores.shape[1],
        variance_explained=float(pca.variance_ratio.sum()),
        corrected_variables=list(batch_codes),
    )
    return PreprocessedCells(
        expression=expression,
        scores=scores,
        tables={
            "cells": cells,
            "pca": append_components(cells.select(["cell"]).filter(is_kept), scores),
            "loadings": build_loadings_table(dataset.genes, variable_genes, pca),
            "variance": build_variance_table(pca),
            "genes": build_genes_table(dataset.genes, moments, variable_genes, dataset.is_mito),
            "libraries": filtered.tables["libraries"],
        },
        summary=summary,
        notes=(*filtered.notes, *_build_notes(spec, summary)),
    )


def load_preprocessed_cells(upstream: SingleCellResult, matrix: StoredMatrix) -> PreprocessedCells:
    """Read the cells and components of the job `upstream`, which ran on `matrix`."""
    tables = {name: upstream.read_table(name) for name in _TABLE_NAMES if name in upstream.table_names}
    if upstream.summary.cell_types:
        tables["cells"] = tables["cells"].drop_columns(list(NAME_COLUMNS))
    kept_cells = tables["cells"].select(["cell", "total_count"]).filter(tables["cells"]["kept"])
    cell_indices = pc.index_in(kept_cells["cell"], matrix.samples["sample"]).to_numpy().astype(np.int64)
    return PreprocessedCells(
        expression=normalize_total(matrix.load_cell_counts(), cell_indices, kept_cells["total_count"].to_numpy()),
        scores=stack_components(tables["pca"]),
        tables=tables,
        summary=PreprocessingSummary.model_validate(dict(upstream.summary)),  # ignores the clustering fields
    )


def _build_notes(spec: SingleCellSpec, summary: PreprocessingSummary) -> list[str]:
    notes = []
    if summary.n_genes_used < spec.n_genes:
        notes.append(f"Only {summary.n_genes_used:,} genes have counts; all of them were used.")
    if summary.n_components < spec.n_components:
        notes.append(f"The numbers of cells and genes allow only {summary.n_components} components.")
    for name in spec.batch_variables:
        if name not in (summary.corrected_variables or ()):
            notes.append(f"All kept cells have the same {name!r}, so its batch correction was skipped.")
    return notes
