"""Cross-validation of a model of cell types keeps each donor's cells in one fold."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

N_CELLS, N_GENES = 720, 300
DONORS, TYPES = np.arange(N_CELLS) // 120, np.arange(N_CELLS) % 2
DONOR_NAMES, TYPE_NAMES = np.array(list("abcdef"))[DONORS], np.array(["A", "B"])[TYPES]


def train(workspace, columns, **fields):
    """Train on cells whose two types differ in other genes in each donor, so that no marker transfers."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(0, 0.5, (6, 1, N_GENES)) * rng.lognormal(0, 0.3, (6, 2, N_GENES))
    obs = pd.DataFrame({"type": TYPE_NAMES} | columns, [f"c{index}" for index in range(N_CELLS)])
    path = workspace.create_directory() / "cells.h5ad"
    anndata.AnnData(csr_matrix(rng.poisson(3 * means[DONORS, TYPES])), obs).write_h5ad(path)
    matrix = workspace.add_matrix(path, unit="cells")
    return workspace.run_job(kind="plda_train", matrix=matrix, class_variable="type", **fields)


@pytest.mark.parametrize("name", ["donor_id", "source"])
def test_cv_error_is_that_on_new_donors(workspace, name):
    result = train(workspace, {"condition": np.where(DONORS < 3, "x", "y"), name: DONOR_NAMES})
    assert result.summary.grouped_by == [name]
    assert result.summary.cv_error > 0.3
    assert result.read_table("samples").to_pandas().groupby(DONORS).fold.nunique().max() == 1
    assert f"same {name!r} were kept in one fold" in result.notes[0]


def test_independent_samples_disables_grouping(workspace):
    summary = train(workspace, {"donor": DONOR_NAMES}, independent_samples=True).summary
    assert summary.grouped_by == []
    assert summary.cv_error < 0.1


def test_two_donors_form_two_folds(workspace):
    result = train(workspace, {"Patient": DONORS // 3})
    folds = result.read_table("samples")["fold"].to_numpy()
    assert sorted(pd.crosstab(folds, DONORS // 3).to_numpy().flat) == [0, 0, 360, 360]
    assert "with the same Patient in one fold" in workspace.render_all(result)


def test_subtypes_and_uncorrelated_variables_are_not_groups(workspace):
    columns = {"sample": TYPE_NAMES + DONOR_NAMES, "plate": np.array(list("vwxyz"))[np.arange(N_CELLS) % 5]}
    assert train(workspace, columns).summary.grouped_by == []


def test_type_of_one_donor_is_cross_validated_within_it(workspace):
    result = train(workspace, {"donor": DONOR_NAMES, "type": np.where((DONORS == 0) & (TYPES == 0), "C", TYPE_NAMES)})
    samples = result.read_table("samples").to_pandas()
    assert (samples.predicted[samples.actual == "C"] == "C").all()
    assert any("'C' come from too few groups" in note for note in result.notes)
