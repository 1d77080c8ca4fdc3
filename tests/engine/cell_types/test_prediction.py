import numpy as np
import pytest

from countwise_engine.cell_types import prediction
from countwise_engine.cell_types.prediction import predict_cell_types
from countwise_engine.cell_types.training import train_cell_classifier
from countwise_engine.single_cell.cell_counts import DenseCounts
from countwise_engine.single_cell.expression import normalize_total

N_GENES, N_KNOWN_TYPES = 800, 4


def generate_cells(labels, seed, platform_sd=0.0):
    """Each of five types has 40 genes of its own. `platform_sd` scales every gene alike in all types."""
    profiles = np.random.default_rng(0).lognormal(-1, 1, N_GENES) * np.where(
        np.arange(N_GENES) // 40 == np.c_[:5], 8, 1
    )
    rng = np.random.default_rng(seed)
    means = profiles[labels] * rng.lognormal(0, platform_sd, N_GENES) * rng.lognormal(0, 0.3, (len(labels), 1))
    counts = rng.poisson(means).astype(np.int32)
    return normalize_total(DenseCounts(counts.T), np.arange(len(labels)), counts.sum(axis=1))


def train(expression, labels):
    return train_cell_classifier(expression, labels, np.arange(len(labels)) // N_KNOWN_TYPES % 3, lambda _: None)


@pytest.fixture(scope="module")
def training():
    labels = np.arange(400) % N_KNOWN_TYPES
    return train(generate_cells(labels, seed=1), labels)


def predict(training, expression, gene_indices=None):
    gene_indices = training.gene_indices if gene_indices is None else gene_indices
    return predict_cell_types(training.classifier, expression, gene_indices, np.random.default_rng(0))


@pytest.mark.parametrize("max_sample_size", [10_000, 300])
def test_known_types_are_named_and_unknown_type_is_flagged_on_another_platform(training, monkeypatch, max_sample_size):
    monkeypatch.setattr(prediction, "_MAX_SAMPLE_SIZE", max_sample_size)
    labels = np.arange(750) % 5
    result, is_known = predict(training, generate_cells(labels, seed=2, platform_sd=0.7)), labels < N_KNOWN_TYPES

    assert np.mean(result.probabilities.argmax(axis=1)[is_known] == labels[is_known]) > 0.99
    assert np.mean(result.novelty[is_known] > 1) < 0.02
    assert np.mean(result.novelty[~is_known] > 1) > 0.95
    assert result.probabilities[~is_known].max() < 0.9


@pytest.mark.parametrize(("label", "is_novel"), [(0, False), (4, True)])
def test_pure_population_is_flagged_only_if_unknown(training, label, is_novel):
    result = predict(training, generate_cells(np.full(200, label), seed=3))
    assert np.mean((result.novelty > 1) == is_novel) > 0.95


@pytest.mark.parametrize("n_cells", [1, 2, 6])
def test_tiny_matrix_is_classified(training, n_cells):
    labels = np.arange(n_cells) % N_KNOWN_TYPES
    assert predict(training, generate_cells(labels, seed=4)).probabilities.argmax(axis=1).tolist() == labels.tolist()


def test_missing_genes_are_ignored(training):
    labels = np.arange(200) % N_KNOWN_TYPES
    gene_indices = np.where(training.gene_indices % 3 == 0, -1, training.gene_indices)
    result = predict(training, generate_cells(labels, seed=5), gene_indices)
    assert np.mean(result.probabilities.argmax(axis=1) == labels) > 0.99


def test_cross_validation_of_random_labels_is_at_chance():
    labels = np.arange(600) % N_KNOWN_TYPES
    probabilities = train(generate_cells(np.zeros(600, int), seed=6), labels).held_out_probabilities
    assert np.mean(probabilities.argmax(axis=1) == labels) == pytest.approx(0.25, abs=0.06)
    assert probabilities.max(axis=1).mean() < 0.35


def test_markers_of_two_types_are_ranked_by_cohens_d():
    labels = np.arange(200) % 2
    expression = generate_cells(labels, seed=7)
    values = np.log1p(expression.counts.counts / expression.size_factors)
    first, second = values[:, labels == 0], values[:, labels == 1]
    order = np.argsort((first.mean(1) - second.mean(1)) / np.sqrt(first.var(1, ddof=1) + second.var(1, ddof=1) + 0.02))
    result = train(expression, labels)
    assert result.gene_indices.tolist() == sorted([*order[:100], *order[-100:]])
    assert set(result.gene_indices[result.classifier.gene_weights == 1]) == {order[0], order[-1]}
