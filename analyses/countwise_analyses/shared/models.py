"""Open a stored model, find its genes in a matrix, and apply a model of cell types."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.contract import JobInputs
from countwise_analyses.shared.gene_matching import match_genes
from countwise_engine.arrays import Indices, Singles
from countwise_engine.cell_types.classifier import CellClassifier
from countwise_engine.cell_types.prediction import CellPrediction, predict_cell_types
from countwise_engine.cell_types.training import train_cell_classifier
from countwise_engine.errors import InvalidInputError, format_names
from countwise_engine.single_cell.cell_counts import DenseCounts
from countwise_engine.single_cell.expression import NormalizedExpression, normalize_total
from countwise_formats.stored.matrix import StoredMatrix
from countwise_formats.stored.model import MODEL_FILE, StoredClassifier, load_classifier

_MAX_MISSING_WEIGHT = 0.2
_MAX_MISSING_MARKER_WEIGHT = 0.5  # of a model of cell types; platforms often differ by a fifth
_MAX_MISSING_QUARTILE_GENES = 0.2  # a fraction; every gene counts towards an upper quartile
_MAX_PLAUSIBLE_NOVEL_FRACTION = 0.4  # More novel cells suggest that the whole reference is unsuitable.
_MAX_DEPTH_DISTORTION = 2  # the ratio by which missing genes may change one class's size factors relative to another's


@dataclass(frozen=True, kw_only=True)
class MatchedModel:
    """A model, and where a matrix has its genes."""

    model: StoredClassifier
    matrix_rows: Indices  # (model genes,), each gene's row in the matrix, or -1
    notes: tuple[str, ...]

    @property
    def classes(self) -> list[str]:
        """The names of the model's classes."""
        return self.model.record.classes


def open_model(inputs: JobInputs, model_id: str) -> StoredClassifier:
    """Load the stored model `model_id`."""
    return load_classifier(inputs.fetch_model(model_id) / MODEL_FILE)


def open_cell_model(inputs: JobInputs, model_id: str, matrix: StoredMatrix) -> MatchedModel:
    """Load the model `model_id`, which must be one of cell types, and find its genes in `matrix`."""
    model = open_model(inputs, model_id)
    if model.record.rule != "cell_types":
        raise InvalidInputError(
            "not_a_cell_model",
            f"`model` has the rule {model.record.rule!r}, which is for samples. Train one with `plda_train` on a "
            "matrix of cells, without `likelihood`, `rho`, `power`, `beta` or `size_factors`.",
            fields=["model"],
        )
    return match_model(model, matrix)


def match_model(model: StoredClassifier, matrix: StoredMatrix) -> MatchedModel:
    """Find the genes of `model` in `matrix`. Raise InvalidInputError if the missing ones would distort predictions."""
    matrix_rows = _find_matrix_rows(model.genes, matrix.genes)
    missing = np.flatnonzero(matrix_rows < 0)
    if not len(missing):
        return MatchedModel(model=model, matrix_rows=matrix_rows, notes=())
    weights = model.gene_weights[missing]
    names = format_names(model.genes["gene"].take(missing[np.argsort(-weights, kind="stable")]))
    description = (
        f"{len(missing):,} of the model's {len(model.genes):,} genes, with {weights.sum():.0%} of its weight, are "
        f"missing from the matrix: {names}."
    )
    if weights.sum() > (_MAX_MISSING_MARKER_WEIGHT if model.record.rule == "cell_types" else _MAX_MISSING_WEIGHT):
        raise InvalidInputError(
            "genes_missing",
            f"{description} The matrix has the genes {format_names(matrix.genes['gene'])}. Count reads against the "
            "annotation that the model was trained on, and keep the rows that are all zero.",
        )
    if not _can_estimate_depth(model, np.flatnonzero(matrix_rows >= 0)):
        raise InvalidInputError(
            "genes_missing",
            f"{description} The model needs them to estimate each sample's sequencing depth. Provide them, or train a "
            "panel with `max_genes`, which needs no other genes.",
        )
    return MatchedModel(
        model=model, matrix_rows=matrix_rows, notes=(f"{description} They are left out of the scores.",)
    )


def _find_matrix_rows(model_genes: pa.Table, matrix_genes: pa.Table) -> Indices:
    """Match by exact id, then loosely by id, then by the model's gene names. No row is assigned to two genes."""
    rows = pc.index_in(model_genes["gene"], matrix_genes["gene"]).fill_null(-1).to_numpy().astype(np.int64)
    for queries in model_genes.columns:
        if not (unmatched := np.flatnonzero(rows < 0)).size:
            break
        matches, first_indices = np.unique(match_genes(queries.take(unmatched), matrix_genes), return_index=True)
        is_free = ~np.isin(matches, rows)
        rows[unmatched[first_indices[is_free]]] = matches[is_free]
    return rows


def _can_estimate_depth(model: StoredClassifier, present_genes: Indices) -> bool:
    """Return whether size factors from `present_genes` alone measure depth, rather than the differences of classes."""
    if isinstance(model.classifier, CellClassifier):
        return True
    if model.record.settings.size_factors == "quantile":
        return len(present_genes) >= (1 - _MAX_MISSING_QUARTILE_GENES) * len(model.genes)
    depths = model.classifier.compute_class_depths()
    ratios = model.classifier.select_genes(present_genes).compute_class_depths()[depths > 0] / depths[depths > 0]
    return bool(ratios.max(initial=0) < _MAX_DEPTH_DISTORTION * ratios.min(initial=1))


def predict_cells(
    matched: MatchedModel, expression: NormalizedExpression, rng: np.random.Generator, components: Singles | None = None
) -> CellPrediction:
    """Apply a model of cell types to the cells of `expression`, which must all have counts.

    `components` (cells, dimensions) are the cells' principal components, which are computed if they aren't provided.
    """
    assert isinstance(matched.model.classifier, CellClassifier)
    return predict_cell_types(matched.model.classifier, expression, matched.matrix_rows, rng, components)


def describe_unsuitable_reference(
    matched: MatchedModel, matrix_genes: pa.Table, n_novel: int, n_cells: int
) -> list[str]:
    """Return a note on the likely cause if the model `matched` finds many of `n_cells` novel.

    `matrix_genes` has the column `gene`, and any `gene_name`, for each row of the matrix.
    """
    if n_novel <= _MAX_PLAUSIBLE_NOVEL_FRACTION * n_cells:
        return []
    model_rows = np.flatnonzero(matched.matrix_rows >= 0)
    model_names, names = (
        genes["gene_name" if "gene_name" in genes.column_names else "gene"].take(rows).to_pylist()
        for genes, rows in ((matched.model.genes, model_rows), (matrix_genes, matched.matrix_rows[model_rows]))
    )
    recased = [(a, b) for a, b in zip(model_names, names, strict=True) if a != b and str(a).upper() == str(b).upper()]
    cause = "lacks their types, or is from another tissue, species or protocol"
    if 2 * len(recased) > len(names):
        cause = f"appears to be from another species: it has {recased[0][0]!r} where the matrix has {recased[0][1]!r}"
    return [
        f"{n_novel / n_cells:.0%} of the cells are unlike every type of the reference, which {cause}. Train on a "
        "closer reference, or check the nearest types (`predicted` in a `plda_predict` job) by their markers."
    ]


def estimate_cell_prediction_seconds(total_count: float) -> float:
    """Return the approximate duration of `predict_cells` for cells whose counts sum to `total_count`."""
    return 0.1 + 5e-9 * total_count


def warm_up_cell_model() -> None:
    """Load the kernels that train and apply a model of cell types, for 16-bit and for 32-bit counts."""
    rng, cells = np.random.default_rng(0), np.arange(40)
    for max_count in (100, 100_000):
        counts = rng.integers(1, max_count, (120, len(cells)), dtype=np.int32)
        expression = normalize_total(DenseCounts(counts), cells, counts.sum(axis=0))
        training = train_cell_classifier(expression, cells % 2, cells // 20, lambda _: None)
        predict_cell_types(training.classifier, expression, training.gene_indices, rng)
