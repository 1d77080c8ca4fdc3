"""The second half of a `single_cell` job: from components to clusters, an embedding, names and marker genes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countwise_analyses.contract import JobOutput
from countwise_analyses.kinds.single_cell.composition import (
    build_composition_table,
    describe_sample_effect,
    select_sample_variable,
)
from countwise_analyses.kinds.single_cell.naming import CLUSTER_NAME, name_cells
from countwise_analyses.kinds.single_cell.preprocessing import PreprocessedCells
from countwise_analyses.kinds.single_cell.spec import KMeans, SingleCellSpec
from countwise_analyses.kinds.single_cell.stages import Stage, get_embedding_sample_size
from countwise_analyses.kinds.single_cell.summary import NeighborSummary, SingleCellResult, SingleCellSummary
from countwise_analyses.kinds.single_cell.tables import (
    MARKER_GROUP,
    build_markers_table,
    fill_kept_columns,
    stack_components,
)
from countwise_analyses.kinds.single_cell.variables import group_kept_cells
from countwise_analyses.shared.cells.upstream import CELL_TYPE, CLUSTER
from countwise_analyses.shared.models import MatchedModel, describe_unsuitable_reference, predict_cells
from countwise_analyses.shared.stages import StageProgress
from countwise_engine.arrays import Indices, Singles
from countwise_engine.progress import Progress
from countwise_engine.single_cell.clusters import cluster_neighbor_graph, relabel_by_size
from countwise_engine.single_cell.embedding import compute_embedding
from countwise_engine.single_cell.expression import NormalizedExpression
from countwise_engine.single_cell.kmeans import cluster_kmeans, normalize_rows
from countwise_engine.single_cell.markers import compute_marker_effects
from countwise_engine.single_cell.neighbors import Neighbors, find_neighbors
from countwise_engine.single_cell.tsne import fit_tsne, refine_tsne
from countwise_engine.single_cell.umap import fit_umap

_MAX_NEIGHBORS = 20
# With fewer components, cosine distance would merge cell types that lie in the same direction from the mean.
MIN_COMPONENTS_FOR_COSINE_DISTANCE = 10
_MAX_MARKER_ENTRIES = 10_000_000  # clusters × genes; about 1 GiB


@dataclass(frozen=True, kw_only=True)
class ClusteredCells:
    """The clusters and the embedding of the kept cells."""

    clusters: Indices  # (cells,), numbered from 0 by decreasing size
    embedding: Singles | None  # (cells, 2)
    neighbors: NeighborSummary | None
    embedding_sample_size: int


def cluster_cells(cells: PreprocessedCells, spec: SingleCellSpec, stages: StageProgress) -> ClusteredCells:
    """Cluster and embed `cells`."""
    points, neighbors, neighbor_summary = convert_to_points(cells.scores), None, None
    rng, embedding_rng = np.random.default_rng(spec.seed).spawn(2)
    if isinstance(spec.clustering, KMeans):
        stages.begin_stage(Stage.CLUSTERING)
        labels = cluster_kmeans(points, spec.clustering.k, rng)
    else:
        neighbors = find_cell_neighbors(points, rng, stages.begin_stage(Stage.NEIGHBORS))
        loadings, progress = stack_components(cells.tables["loadings"]), stages.begin_stage(Stage.CLUSTERING)
        size_factors, resolution = cells.expression.size_factors, spec.clustering.resolution
        labels = cluster_neighbor_graph(points, size_factors, loadings, neighbors, resolution, rng, progress)
        neighbor_summary = NeighborSummary(k=neighbors.indices.shape[1], recall=neighbors.recall)
    clusters, embedding = relabel_by_size(labels), None
    sample_size = get_embedding_sample_size(spec.embedding, len(points))
    if spec.embedding != "none":
        stage_progress = stages.begin_stage(Stage.EMBEDDING)
        is_refined = spec.embedding == "tsne" and sample_size < len(points)
        fit_fraction = 0.4 if is_refined else 1  # of the stage's run time
        embedding = compute_embedding(
            points,
            clusters,
            fit_umap if spec.embedding == "umap" else partial(fit_tsne, sample_fraction=sample_size / len(points)),
            sample_size,
            embedding_rng,
            lambda fraction: stage_progress(fit_fraction * fraction),
        )
        if is_refined:
            embedding = refine_tsne(
                embedding,
                neighbors or find_cell_neighbors(points, embedding_rng, lambda fraction: None),
                sample_size,
                lambda fraction: stage_progress(fit_fraction + (1 - fit_fraction) * fraction),
            )
    return ClusteredCells(
        clusters=clusters, embedding=embedding, neighbors=neighbor_summary, embedding_sample_size=sample_size
    )


def load_clustered_cells(upstream: SingleCellResult) -> ClusteredCells:
    """Read the clusters and the embedding of the job `upstream`."""
    cells = upstream.read_table("cells").select(["kept", CLUSTER, "x", "y"]).filter(pc.field("kept"))
    return ClusteredCells(
        clusters=cells[CLUSTER].to_numpy() - 1,
        embedding=None if upstream.spec.embedding == "none" else np.column_stack([cells["x"], cells["y"]]),
        neighbors=upstream.summary.neighbors,
        embedding_sample_size=upstream.summary.embedding_sample_size,
    )


def convert_to_points(scores: Singles) -> Singles:
    """Return points whose Euclidean distances compare the cells with `scores` (cells, components)."""
    return normalize_rows(scores) if scores.shape[1] >= MIN_COMPONENTS_FOR_COSINE_DISTANCE else scores


def find_cell_neighbors(points: Singles, rng: np.random.Generator, progress: Progress) -> Neighbors:
    """Find the neighbors of each of `points` (cells, components) that the clusters are based on."""
    return find_neighbors(points, min(_MAX_NEIGHBORS, isqrt(len(points))), rng, progress)


def describe_clusters(
    cells: PreprocessedCells,
    clustered: ClusteredCells,
    spec: SingleCellSpec,
    model: MatchedModel | None,
    stages: StageProgress,
) -> JobOutput[SingleCellSummary]:
    """Name the cells by `model` and `spec.cluster_names`, count their types by sample, and rank marker genes."""
    cluster_sizes, notes, tables = np.bincount(clustered.clusters).tolist(), list(cells.notes), dict(cells.tables)
    n_clusters = len(cluster_sizes)
    if isinstance(spec.clustering, KMeans) and n_clusters < spec.clustering.k:
        notes.append(f"There are too few distinct cells for {spec.clustering.k} clusters; {n_clusters} were found.")

    prediction, name_columns, type_sizes, cluster_names = None, {}, {}, []
    if model is not None:
        stages.begin_stage(Stage.CELL_TYPES)
        prediction = predict_cells(model, cells.expression, np.random.default_rng(spec.seed), cells.scores)
        is_novel = prediction.novelty > 1
        notes += describe_unsuitable_reference(model, tables["genes"], int(is_novel.sum()), len(is_novel))
    if spec.has_cell_types:
        names = name_cells(clustered.clusters, spec.cluster_names, prediction, model.classes if model else [])
        name_columns, type_sizes, tables["clusters"] = names.columns, names.type_sizes, names.clusters
        cluster_names = names.clusters[CLUSTER_NAME].to_pylist()
    tables["cells"] = fill_kept_columns(tables["cells"], clustered.clusters, clustered.embedding, name_columns)

    if (sample_variable := select_sample_variable(tables["cells"], spec)) is not None:
        type_variable = CELL_TYPE if spec.has_cell_types else CLUSTER
        tables["composition"] = build_composition_table(tables["cells"], sample_variable, type_variable)
        if not spec.batch_variables:
            notes += describe_sample_effect(tables["cells"], sample_variable)
    if spec.markers:
        marker_tables, marker_notes = _rank_markers(cells.expression, clustered.clusters, tables, spec, stages)
        tables, notes = tables | marker_tables, notes + marker_notes
    summary = SingleCellSummary(
        **dict(cells.summary),
        n_clusters=n_clusters,
        cluster_sizes=cluster_sizes,
        neighbors=clustered.neighbors,
        cell_types=type_sizes,
        cluster_names=cluster_names,
        embedding_sample_size=clustered.embedding_sample_size,
        composition_by=sample_variable,
    )
    return JobOutput(summary=summary, tables=tables, notes=tuple(notes))


def _rank_markers(
    expression: NormalizedExpression,
    clusters: Indices,
    tables: Mapping[str, pa.Table],
    spec: SingleCellSpec,
    stages: StageProgress,
) -> tuple[dict[str, pa.Table], list[str]]:
    """Return the table `markers`, unless it would be too large, and any notes. `tables` are the job's other tables."""
    if spec.markers_by in (None, CLUSTER):
        codes, field, noun = clusters, "clustering", "cluster"
        group_columns = {CLUSTER: pa.array(np.arange(clusters.max() + 1) + 1)}
        if "clusters" in tables:
            group_columns[CLUSTER_NAME] = tables["clusters"][CLUSTER_NAME]
    else:
        groups = group_kept_cells(tables["cells"], str(spec.markers_by), "markers_by")
        codes, field, noun, group_columns = groups.codes, "markers_by", "group", {MARKER_GROUP: pa.array(groups.levels)}
    genes = tables["genes"].select(tables["genes"].column_names[: tables["genes"].column_names.index("n_cells")])
    if (n_groups := int(codes.max()) + 1) * genes.num_rows > _MAX_MARKER_ENTRIES:
        return {}, [
            f"Markers were not computed: {n_groups:,} {noun}s × {genes.num_rows:,} genes exceeds the maximum of "
            f"{_MAX_MARKER_ENTRIES:,}. Request fewer {noun}s in `{field}`."
        ]
    effects = compute_marker_effects(expression, codes, stages.begin_stage(Stage.MARKERS))
    notes = [f"The cells form one {noun}, so there are no markers."] if n_groups == 1 else []
    return {"markers": build_markers_table(genes, effects, group_columns)}, notes
