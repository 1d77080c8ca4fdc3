import json
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from countwise_analyses.kinds.single_cell import KIND
from countwise_analyses.kinds.single_cell.stages import estimate_stage_seconds
from countwise_analyses.rendering import list_plot_names, render_plot
from countwise_engine.errors import ConflictError, InvalidInputError
from tests.analyses.kinds.simulated_cells import CELL_IDS, CELL_TYPES, DONORS, SHEET, get_marker_genes, simulate_counts


def read_data_frame(result, name):
    table = result.read_table(name)
    return table.to_pandas().set_index(table.column_names[0])


@pytest.fixture
def matrix_id(workspace):
    return workspace.add_matrix(simulate_counts(), unit="cells")


@pytest.fixture
def result(workspace, matrix_id):
    return workspace.run_job(kind="single_cell", matrix=matrix_id, sheet=SHEET, n_genes=200)


def test_job_recovers_cell_types_and_drops_low_quality_cells(result):
    cells = read_data_frame(result, "cells")
    kept, dropped = cells[cells.kept], cells[~cells.kept]
    assert cells.index.tolist() == CELL_IDS
    assert kept.cluster.tolist() == (CELL_TYPES + 1).tolist()
    assert kept[["x", "y"]].notna().all(axis=None)
    assert dropped.reason.tolist() == ["no_counts", "low_counts", "high_mito"]
    assert dropped[["cluster", "x", "y"]].isna().all(axis=None)
    assert cells.columns[-2:].tolist() == ["donor", "input_cluster"]
    assert result.summary.cluster_sizes == [150, 100, 50]
    dropped_counts = {reason: count for reason, count in result.summary.qc.dropped.items() if count}
    assert dropped_counts == {"no_counts": 1, "low_counts": 1, "high_mito": 1}
    assert result.summary.neighbors.recall == 1
    assert any(note.startswith("3 of 303 cells were dropped") for note in result.notes)


def test_pca_is_reproducible_from_counts_and_gene_weights(result):
    scores, weights = read_data_frame(result, "pca"), read_data_frame(result, "genes").weight.dropna()
    counts = simulate_counts()[scores.index]
    values = np.log1p(counts / counts.sum() * counts.sum().mean()).loc[weights.index].T * weights
    values = values.div(np.linalg.norm(values, axis=1), axis=0)
    expected = PCA(50, svd_solver="full").fit(values)
    np.testing.assert_allclose(scores, expected.transform(values), atol=1e-4)
    np.testing.assert_allclose(read_data_frame(result, "loadings"), expected.components_.T, atol=1e-4)
    np.testing.assert_allclose(read_data_frame(result, "variance").variance, expected.explained_variance_, rtol=1e-5)


def test_markers_table_ranks_true_markers_first_and_covers_dot_plot(result):
    markers = read_data_frame(result, "markers")
    assert " ".join(markers.columns) == (
        "cluster rank log2_fold_change cohens_d cohens_d_nearest mean mean_rest detected detected_rest specificity"
    )
    for cell_type in range(3):
        assert set(markers[markers.cluster == cell_type + 1].index[:30]) == set(get_marker_genes(cell_type))
    dot_plot_values = markers.pivot(columns="cluster", values="detected").loc[markers.index[markers["rank"] <= 5]]
    assert dot_plot_values.shape == (15, 3)
    assert dot_plot_values.notna().all(axis=None)


def test_batch_correction_merges_donors(workspace):
    matrix_id = workspace.add_matrix(simulate_counts(donor_effect=5.0), unit="cells")
    spec = {"kind": "single_cell", "matrix": matrix_id, "sheet": SHEET, "embedding": "none"}
    assert workspace.run_job(**spec).summary.n_clusters == 6
    corrected = workspace.run_job(batch="donor", qc={"doublets": "keep"}, **spec)
    assert adjusted_rand_score(CELL_TYPES, read_data_frame(corrected, "cells").cluster[:300]) == 1
    assert [thresholds.batch for thresholds in corrected.summary.qc.limits] == ["0", "1"]
    assert "The effect of donor was removed" in workspace.render_all(corrected)


def test_subset_is_equivalent_to_matrix_of_selected_cells(workspace, matrix_id):
    spec = {"kind": "single_cell", "clustering": {"resolution": 0.8}, "markers": False}
    subset_result = workspace.run_job(matrix=matrix_id, sheet=SHEET, subset={"donor": [1]}, **spec)
    submatrix_id = workspace.add_matrix(simulate_counts().loc[:, DONORS == 1], unit="cells")
    expected = read_data_frame(workspace.run_job(matrix=submatrix_id, **spec), "cells")
    pd.testing.assert_frame_equal(read_data_frame(subset_result, "cells")[expected.columns], expected)
    assert "markers" not in subset_result.table_names


@pytest.mark.parametrize("embedding", ["tsne", "umap"])
@pytest.mark.parametrize(
    ("counts", "expected_sizes"),
    [
        pytest.param(simulate_counts().iloc[:, :300:3], [50, 34, 16], id="100 cells"),
        pytest.param(simulate_counts(depth=10**4).iloc[:, [0, 1, 2, 200, 201, 202]], [3, 3], id="bulk"),
        pytest.param(simulate_counts().iloc[:, :3], [3], id="three cells"),
        pytest.param(pd.DataFrame(np.tile([[1], [5], [0], [2]], 120)), [120], id="identical cells"),
        pytest.param(pd.DataFrame(np.repeat([[1, 9], [5, 2]], [70, 50], axis=1)), [70, 50], id="two distinct cells"),
        pytest.param(pd.DataFrame([np.arange(20, 60)]), [40], id="one gene"),
    ],
)
def test_job_handles_small_and_degenerate_matrices(workspace, counts, expected_sizes, embedding):
    matrix_id = workspace.add_matrix(counts.rename(index="g{}".format, columns="c{}".format), unit="cells")
    result = workspace.run_job(kind="single_cell", matrix=matrix_id, embedding=embedding, qc={"doublets": "keep"})
    assert result.summary.cluster_sizes == expected_sizes
    assert read_data_frame(result, "cells")[["x", "y"]].notna().all(axis=None)
    assert read_data_frame(result, "markers").empty == (len(expected_sizes) == 1)


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        ({"batch": "donor"}, "unknown_variable"),
        ({"batch": "sample"}, "too_many_batches"),
        ({"markers_by": "cell_type"}, "unknown_variable"),
        ({"composition_by": "donor"}, "unknown_variable"),
        ({"cluster_names": {1: "B"}}, "invalid_request"),
        ({"components_from": "a", "clusters_from": "a"}, "invalid_request"),
        ({"qc": {"mito_genes": ["MT-CO2"]}}, "unknown_gene"),
        ({"qc": {"min_counts": 10**6}}, "too_few_cells"),
        ({"subset": {"sample": ["c1", "c2", "c300"]}}, "too_few_cells"),
        ({"subset": {"sample": CELL_IDS[:9]}, "clustering": {"method": "kmeans", "k": 10}}, "too_many_clusters"),
    ],
)
def test_check_rejects_invalid_spec(workspace, matrix_id, overrides, code):
    with pytest.raises(InvalidInputError) as error:
        workspace.check_job(kind="single_cell", matrix=matrix_id, **overrides)
    assert error.value.code == code


def test_check_inherits_preprocessing_fields_and_rejects_conflicts(workspace, matrix_id, result):
    spec = {"kind": "single_cell", "matrix": matrix_id, "components_from": result.id}
    resolved_spec = workspace.check_job(**spec, n_genes=200, qc={"n_mads": 3}).resolved_spec
    assert (resolved_spec.n_genes, resolved_spec.sheet) == (200, SHEET)
    with pytest.raises(InvalidInputError) as error:
        workspace.check_job(**spec, n_genes=2000)  # An explicit default value also conflicts.
    assert (error.value.code, error.value.fields) == ("other_components", ("n_genes", "components_from"))
    with pytest.raises(InvalidInputError, match="another matrix"):
        workspace.check_job(**spec | {"matrix": workspace.add_matrix(simulate_counts(), unit="cells")})


def test_estimate_includes_only_enabled_stages():
    spec = KIND.spec(kind="single_cell", matrix="m", components_from="j", embedding="none")
    assert list(estimate_stage_seconds(spec, 1000)) == ["neighbours", "clusters", "markers"]


def test_all_plots_and_report_render(workspace, result):
    plot_names = list_plot_names("single_cell", result.outline)
    assert plot_names == ["map", "markers", "dot", "violin", "quality", "gene-variance", "variance-explained"]
    html = workspace.render_all(result)
    assert "300 of the 303 cells passed the quality filters. They form 3 clusters of 50 to 150 cells." in html


def test_single_cluster_without_embedding_has_no_map_or_marker_plot(workspace, matrix_id):
    clustering = {"method": "kmeans", "k": 1}
    result = workspace.run_job(kind="single_cell", matrix=matrix_id, clustering=clustering, embedding="none")
    assert list_plot_names("single_cell", result.outline) == [
        "dot",
        "violin",
        "quality",
        "gene-variance",
        "variance-explained",
    ]
    assert "They form one cluster." in workspace.render_all(result)


def test_gene_expression_plot_requires_matrix_and_excludes_color_by(result):
    assert b"t-SNE embedding by MT-CO1" in render_plot(result, "map", {"gene": "MT-CO1"}, "svg")
    with pytest.raises(ConflictError, match="deleted"):
        render_plot(replace(result, open_matrix=lambda: None), "map", {"gene": "MT-CO1"}, "svg")
    with pytest.raises(InvalidInputError) as error:
        render_plot(result, "map", {"gene": "MT-CO1", "color_by": "donor"}, "svg")
    assert error.value.fields == ("gene", "color_by")


def test_anndata_export_contains_kept_cells_and_summary(result, tmp_path):
    KIND.exports["anndata"].write(result, tmp_path / "cells.h5ad")
    exported = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert exported.obs_names.tolist() == CELL_IDS[:300]
    assert np.array_equal(exported.to_df(), simulate_counts().T[:300])
    assert json.loads(exported.uns["countwise"]["summary"]) == result.summary.model_dump()


def test_anndata_export_has_neighbor_graph_in_scanpy_layout(result, tmp_path):
    KIND.exports["anndata"].write(result, tmp_path / "cells.h5ad")
    exported = anndata.read_h5ad(tmp_path / "cells.h5ad")
    expected = kneighbors_graph(exported.obsm["X_pca"], 17, mode="distance", metric="cosine")
    distances, connectivities = exported.obsp["distances"], exported.obsp["connectivities"]
    assert exported.uns["neighbors"]["params"]["n_neighbors"] == 18
    np.testing.assert_allclose(distances.sum(axis=1), expected.sum(axis=1), rtol=1e-3)
    assert np.array_equal(connectivities.toarray() > 0, (distances + distances.T).toarray() > 0)
    assert abs(connectivities - connectivities.T).max() < 1e-6
    assert connectivities.max() == pytest.approx(1)
