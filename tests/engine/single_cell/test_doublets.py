import numpy as np
import pytest

from countwise_engine.single_cell import doublets
from countwise_engine.single_cell.cell_counts import DenseCounts
from countwise_engine.single_cell.doublets import score_doublets


def generate_library(rng, n_singlets, n_doublets, n_genes=300):
    """Singlets of four types, followed by doublets of two different types."""
    profiles = rng.lognormal(0, 1, n_genes) * rng.lognormal(0, 0.8, (4, n_genes))

    def draw_cells(labels):
        return rng.poisson(profiles[labels % 4] * rng.lognormal(0, 0.3, (len(labels), 1)))

    labels = np.arange(n_doublets)
    return np.vstack([draw_cells(np.arange(n_singlets)), draw_cells(labels) + draw_cells(labels + 1 + labels % 3)])


def score(counts, rng):
    return score_doublets(DenseCounts(counts.T.astype(np.int32)), np.arange(len(counts)), counts.sum(axis=1), rng)


@pytest.mark.parametrize("max_sample_size", [3000, 700])
def test_score_doublets_calls_heterotypic_doublets(rng, monkeypatch, assert_thread_invariant, max_sample_size):
    monkeypatch.setattr(doublets, "_MAX_SAMPLE_SIZE", max_sample_size)
    counts = generate_library(rng, 1900, 100)
    result = assert_thread_invariant(lambda rng: score(counts, rng))
    assert result.is_doublet[1900:].mean() > 0.8
    assert result.is_doublet[:1900].mean() < 0.01
    assert ((result.scores >= 0) & (result.scores <= 1)).all()


def test_score_doublets_calls_few_cells_without_doublets(rng):
    assert score(generate_library(rng, 1500, 0), rng).is_doublet.mean() < 0.005


@pytest.mark.parametrize(("depth", "is_doublet"), [(1.8, True), (1.0, False)])
def test_cluster_between_two_types_is_called_only_if_it_has_the_depth_of_two_cells(rng, depth, is_doublet):
    singlets = generate_library(rng, 1200, 0)
    profile = (singlets[0::4].mean(axis=0) + singlets[1::4].mean(axis=0)) / 2
    result = score(np.vstack([singlets, rng.poisson(depth * profile * rng.lognormal(0, 0.2, (130, 1)))]), rng)
    assert np.mean(result.is_doublet[1200:] == is_doublet) > 0.9
    assert result.is_doublet[:1200].mean() < 0.01


@pytest.mark.parametrize("log_depth_sd", [0.4, 0.8])
def test_deep_cells_of_a_single_type_are_not_called(rng, log_depth_sd):
    counts = rng.poisson(rng.lognormal(0, 1, 600) * rng.lognormal(0, log_depth_sd, (1500, 1)))
    assert score(counts, rng).is_doublet.mean() < 0.015


def test_middle_of_a_continuum_is_not_called(rng):
    ends, positions = rng.lognormal(0, 1.2, (2, 300)), rng.random((1500, 1))
    means = ends[0] ** positions * ends[1] ** (1 - positions)
    depths = 500 * (1 + np.sin(np.pi * positions)) * rng.lognormal(0, 0.3, (1500, 1))
    assert score(rng.poisson(depths * means / means.sum(axis=1, keepdims=True)), rng).is_doublet.mean() < 0.03


def test_score_doublets_skips_small_library(rng):
    assert not score(generate_library(rng, 80, 10), rng).scores.any()


@pytest.mark.parametrize("n_genes", [1, 3])
def test_score_doublets_calls_none_of_identical_cells(rng, n_genes):
    assert not score(np.full((200, n_genes), 4), rng).is_doublet.any()
