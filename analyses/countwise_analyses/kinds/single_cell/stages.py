"""The stages of a `single_cell` job, and their estimated durations."""

from enum import StrEnum

from countwise_analyses.kinds.single_cell.spec import SingleCellSpec
from countwise_analyses.shared.models import estimate_cell_prediction_seconds
from countwise_engine.single_cell.tsne import count_refinement_iterations

_TYPICAL_DEPTH = 5000  # counts per cell
_MIN_PCA_SAMPLE_SIZE, _PCA_SAMPLE_FRACTION = 25_000, 0.2
_MIN_TSNE_SAMPLE_SIZE, _TSNE_SAMPLE_FRACTION = 4000, 0.015
_UMAP_SAMPLE_SIZE = 50_000  # larger, because only t-SNE refines the interpolated cells


class Stage(StrEnum):
    """The values appear in the API as a job's `progress.stage`."""

    QUALITY = "quality"
    DOUBLETS = "doublets"
    VARIABLE_GENES = "variable genes"
    PCA = "components"
    BATCH_CORRECTION = "batch correction"
    NEIGHBORS = "neighbours"
    CLUSTERING = "clusters"
    EMBEDDING = "map"
    CELL_TYPES = "cell types"
    MARKERS = "markers"


def get_pca_sample_size(n_cells: int) -> int:
    """Return the number of the `n_cells` that the principal components are fitted to."""
    return min(n_cells, max(_MIN_PCA_SAMPLE_SIZE, int(_PCA_SAMPLE_FRACTION * n_cells)))


def get_embedding_sample_size(method: str, n_cells: int) -> int:
    """Return the approximate number of the `n_cells` that the embedding `method` is fitted to."""
    if method == "umap":
        return min(n_cells, _UMAP_SAMPLE_SIZE)
    return min(n_cells, max(_MIN_TSNE_SAMPLE_SIZE, int(_TSNE_SAMPLE_FRACTION * n_cells)))


def estimate_stage_seconds(spec: SingleCellSpec, n_cells: int, n_libraries: int = 1) -> dict[str, float]:
    """Estimate the duration of each stage that `spec` runs, on two cores, for `n_cells` of 2,000 detected genes."""
    runs_clustering, gene_scale = spec.clusters_from is None, spec.n_genes / 2000
    runs_preprocessing = runs_clustering and spec.components_from is None
    pca_fit_seconds = 2.5e-5 * get_pca_sample_size(n_cells)
    stages = (
        (Stage.QUALITY, runs_preprocessing, 2e-6 * n_cells),
        (Stage.DOUBLETS, runs_preprocessing and spec.qc.doublets != "skip", 0.2 * n_libraries + 1.5e-5 * n_cells),
        (Stage.VARIABLE_GENES, runs_preprocessing, 4e-6 * n_cells),
        (Stage.PCA, runs_preprocessing, 0.3 * gene_scale**3 + (6e-6 * n_cells + pca_fit_seconds) * gene_scale),
        (Stage.BATCH_CORRECTION, runs_preprocessing and bool(spec.batch_variables), 2e-5 * n_cells),
        (Stage.NEIGHBORS, runs_clustering and spec.clustering.method == "leiden", 1e-5 * n_cells),
        (Stage.CLUSTERING, runs_clustering, 0.1 + 6e-6 * n_cells),
        (
            Stage.EMBEDDING,
            runs_clustering and spec.embedding != "none",
            _estimate_embedding_seconds(spec.embedding, n_cells),
        ),
        (Stage.CELL_TYPES, spec.model is not None, estimate_cell_prediction_seconds(_TYPICAL_DEPTH * n_cells)),
        (Stage.MARKERS, spec.markers, 0.1 + 4e-6 * n_cells),
    )
    return {stage: seconds for stage, is_enabled, seconds in stages if is_enabled}


def _estimate_embedding_seconds(method: str, n_cells: int) -> float:
    sample_size = get_embedding_sample_size(method, n_cells)
    is_refined = method == "tsne" and sample_size < n_cells
    refinement_seconds = 4e-7 * n_cells * count_refinement_iterations(n_cells) if is_refined else 0
    return 2e-4 * sample_size + 6e-6 * (n_cells - sample_size) + refinement_seconds
