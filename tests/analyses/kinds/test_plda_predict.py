import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from countwise_analyses.rendering import list_plot_names
from countwise_engine.errors import InvalidInputError
from countwise_formats.limits import Limits
from countwise_formats.stored.tables import load_table


@pytest.fixture
def spec(workspace):
    """A spec that applies a model to its own training matrix, whose samples alternate between two classes."""
    matrix = f"{workspace.run_job(kind='simulate', n_samples=20, n_genes=300, n_classes=2, sigma=1).id}-matrix"
    training = workspace.run_job(kind="plda_train", matrix=matrix, class_variable="class")
    return {"kind": "plda_predict", "model": f"{training.id}-model", "matrix": matrix}


@pytest.fixture
def counts(workspace, spec):
    """The training counts, without the class variable."""
    matrix = workspace.open_matrix(spec["matrix"])
    return pd.DataFrame(matrix.read_dense(np.arange(20)), index=matrix.genes["gene"].to_pylist()).add_prefix("s")


def test_check_rejects_matrix_with_other_gene_ids(workspace, spec, counts):
    with pytest.raises(InvalidInputError, match=r"'mouse_gene5' and 295 more") as error_info:
        workspace.check_job(**spec | {"matrix": workspace.add_matrix(counts.add_prefix("mouse_", axis=0))})
    assert error_info.value.code == "genes_missing"


def test_error_rate_covers_only_classes_of_model(workspace, spec):
    actual_classes = {"sample1": "CLASS1", "sample2": "class1", "sample3": "unseen"}
    result = workspace.run_job(**spec, sheet=[{"sample": key, "class": name} for key, name in actual_classes.items()])
    assert result.read_table("predictions")["predicted"].to_pylist() == ["class1", "class2", "class1"]
    assert result.summary.error == 0.5
    assert "the error rate is 50%" in workspace.render_all(result)


def test_result_without_actual_classes_omits_error(workspace, spec, counts):
    result = workspace.run_job(**spec | {"matrix": workspace.add_matrix(counts)})
    assert result.summary.n_predicted == {"class1": 10, "class2": 10}
    assert "error" not in result.summary.model_dump()
    assert list_plot_names("plda_predict", result.outline) == ["probabilities"]
    assert "<h1>Predicted classes of 20 samples</h1>" in workspace.render_all(result)


def test_failed_libraries_get_flag_and_no_class(workspace, spec, counts):
    one_read = (np.arange(len(counts)) == 0).astype(int)
    matrix = workspace.add_matrix(counts.assign(s1=one_read, s2=0), unit="samples")
    sheet = [{"sample": f"s{index}", "class": f"class{index % 2 + 1}"} for index in range(4)]
    result = workspace.run_job(**spec | {"matrix": matrix}, sheet=sheet)
    table = result.read_table("predictions").to_pydict()
    assert table["predicted"] == ["class1", None, None, "class2"]
    assert table["failed"] == [value is None for value in table["probability:class1"]] == [False, True, True, False]
    assert (result.summary.n_failed, result.summary.n_novel, result.summary.error) == (2, 0, 0)
    assert "'s1', 's2' has almost no reads" in result.notes[-1]
    assert "classifies 2 samples" in workspace.render_all(result)
    only_failed = workspace.run_job(**spec | {"matrix": matrix}, sheet=sheet[1:2])
    assert "No library has enough reads" in workspace.render_all(only_failed)


def train_on_frame(workspace, counts, **options):
    """Return a model of the columns of `counts`, which alternate between two classes."""
    sheet = [{"sample": name, "class": "ab"[index % 2]} for index, name in enumerate(counts.filter(regex=r"^s\d"))]
    matrix = workspace.add_matrix(counts)
    training = workspace.run_job(kind="plda_train", matrix=matrix, sheet=sheet, class_variable="class", **options)
    return f"{training.id}-model"


def predict_frame(workspace, model, counts):
    return workspace.run_job(kind="plda_predict", model=model, matrix=workspace.add_matrix(counts))


def test_genes_match_across_ensembl_versions_and_by_symbol(workspace, counts):
    ids, symbols = pd.Index([f"ENSG{index:011}" for index in range(len(counts))]), counts.index.str.upper()
    with_both = counts.set_axis(ids + ".4").assign(gene_name=symbols)[["gene_name", *counts]]
    with_symbols = counts.set_axis(symbols)
    model = train_on_frame(workspace, with_both)
    expected = predict_frame(workspace, model, with_both).read_table("predictions")
    for other_counts in (counts.set_axis(ids + ".7"), counts.set_axis(ids), with_symbols):
        assert predict_frame(workspace, model, other_counts[::-1]).read_table("predictions") == expected
    assert predict_frame(workspace, train_on_frame(workspace, with_symbols), with_both).summary.n_genes_missing == 0


@pytest.fixture
def marker_counts():
    """Counts of 400 genes in 20 samples. The first five genes are eight times as high in every other sample."""
    means = np.full((400, 20), 100)
    means[:5, 1::2] *= 8
    return pd.DataFrame(np.random.default_rng(0).poisson(means)).add_prefix("s").add_prefix("g", axis=0)


@pytest.mark.parametrize("options", [{}, {"rho": 10, "power": 1}])
def test_missing_genes_without_weight_are_accepted_while_depth_is_measurable(workspace, marker_counts, options):
    model = train_on_frame(workspace, marker_counts, **options)
    result = predict_frame(workspace, model, marker_counts[:100])
    assert result.read_table("predictions")["predicted"].to_pylist() == ["a", "b"] * 10
    assert result.summary.n_genes_missing == 300
    with pytest.raises(InvalidInputError, match="estimate each sample's sequencing depth"):
        predict_frame(workspace, model, marker_counts[:5])


def test_cell_model_names_cells_and_flags_unseen_type(workspace):
    rng, types = np.random.default_rng(0), np.arange(400) % 4
    rates = rng.lognormal(-1, 1, (600, 1)) * np.where(np.arange(600)[:, None] % 20 == types, 30, 1)
    counts = pd.DataFrame(rng.poisson(rates)).add_prefix("c").add_prefix("g", axis=0).assign(c0=0)
    matrix = workspace.add_matrix(counts, unit="cells")
    workspace.limits = Limits(max_samples=10)
    sheet = [{"sample": f"c{index}", "type": "ABCD"[code]} for index, code in enumerate(types)]
    training = workspace.run_job(
        kind="plda_train", matrix=matrix, sheet=sheet[:200], exclude={"type": ["D"]}, class_variable="type"
    )
    assert (training.summary.rule, training.summary.n_samples, training.summary.cv_error) == ("cell_types", 149, 0)
    assert "149 of 149 held-out cells" in workspace.render_all(training)

    result = workspace.run_job(kind="plda_predict", model=f"{training.id}-model", matrix=matrix, sheet=sheet)
    table = result.read_table("predictions").to_pandas()
    assert table.failed.tolist() == table.predicted.isna().tolist() == [True] + [False] * 399
    assert result.summary.error == 0
    assert np.mean(table.novel == (types == 3)) > 0.95
    assert "Predicted classes of 400 cells" in workspace.render_all(result)
    assert "reference, which" not in result.notes[-1]

    for rename, cause in ((str, "lacks their types"), (str.upper, "another species: it has 'g0' where the matrix")):
        matrix = workspace.add_matrix(counts.loc[:, types == 3].rename(rename), unit="cells")
        assert cause in workspace.run_job(kind="plda_predict", model=f"{training.id}-model", matrix=matrix).notes[-1]


def test_model_file_1_reproduces_its_stored_predictions(workspace, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "fixtures/data-directory-1.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    blobs = tmp_path / "stored/blobs"
    expected = load_table(next(blobs.glob("job_*/1/predictions.arrow"))).to_pandas()
    # Ids ascend with time, and the first matrix is the one that was classified.
    for name in ("matrix", "model"):
        (workspace.directory / name).symlink_to(min(blobs.glob(f"{name}_*/0")))
    workspace.units["matrix"] = "samples"
    result = workspace.run_job(kind="plda_predict", model="model", matrix="matrix")
    pd.testing.assert_frame_equal(result.read_table("predictions").to_pandas()[expected.columns], expected, rtol=1e-9)
