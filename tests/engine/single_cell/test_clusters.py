import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from countwise_engine.single_cell.clusters import cluster_neighbor_graph, relabel_by_size
from countwise_engine.single_cell.neighbors import find_neighbors


def cluster_points(points, rng, resolution=1.0, loadings=None, log_depths=0.0):
    """Cluster `points`. By default, every component is spread evenly over 20 genes of its own."""
    points = (points - points.mean(axis=0)).astype(np.float32)
    if loadings is None:
        loadings = np.repeat(np.eye(points.shape[1]), 20, axis=0) / np.sqrt(20)
    neighbors = find_neighbors(points, 20, rng, lambda _: None)
    size_factors = np.exp(np.zeros(len(points)) + log_depths)
    return cluster_neighbor_graph(points, size_factors, loadings, neighbors, resolution, rng, lambda _: None)


def test_clustering_recovers_dominant_and_rare_cell_types(make_blobs, assert_thread_invariant):
    points, labels = make_blobs([3000, 400, 60, 12], center_scale=2.5)
    assert adjusted_rand_score(labels, assert_thread_invariant(lambda rng: cluster_points(points, rng))) == 1


@pytest.mark.parametrize(("n_points", "n_dimensions"), [(100, 50), (500, 50), (1500, 50), (1000, 10)])
def test_gaussian_noise_forms_one_cluster(rng, n_points, n_dimensions):
    assert len(set(cluster_points(rng.normal(size=(n_points, n_dimensions)), rng))) == 1


def test_overlapping_populations_are_separate_unless_they_differ_in_one_gene(rng):
    labels = np.arange(600) % 2
    points = rng.normal(size=(600, 30))
    points[:, 0] += 4.5 * labels
    assert adjusted_rand_score(labels, cluster_points(points, rng)) > 0.8
    assert len(set(cluster_points(points, rng, loadings=np.eye(30)))) == 1


def test_small_populations_with_a_shallow_density_valley_are_separate(rng):
    labels = np.arange(340) % 2
    points = rng.normal(size=(340, 30))
    points[:, 0] += 3.8 * labels
    assert adjusted_rand_score(labels, cluster_points(points, rng)) > 0.7


def test_similar_populations_are_merged_if_they_differ_in_depth_but_distant_ones_are_not(rng):
    labels = np.arange(600) % 2
    points, log_depths = rng.normal(size=(600, 50)), labels + rng.normal(scale=0.3, size=600)
    points[:, 0] += 4.2 * labels
    assert len(set(cluster_points(points, rng))) == 2
    assert len(set(cluster_points(points, rng, log_depths=log_depths))) == 1
    points[:, 0] += 4 * labels
    assert len(set(cluster_points(points, rng, log_depths=log_depths))) == 2


def test_subtypes_with_few_markers_and_a_gap_are_separate_beside_a_distant_type(rng):
    labels = np.arange(900) % 3
    points, log_depths = rng.normal(size=(900, 50)), 0.4 * (labels == 1) + rng.normal(scale=0.3, size=900)
    points[:, 0] += 5.5 * (labels == 1)
    points[:, 1] += 30 * (labels == 2)
    assert adjusted_rand_score(labels, cluster_points(points, rng, log_depths=log_depths)) > 0.97


def test_cluster_count_increases_with_resolution(make_blobs, rng):
    points, _ = make_blobs([1000], n_dimensions=2)
    cluster_counts = [len(set(cluster_points(points, rng, resolution))) for resolution in (1.0, 2.0, 6.0)]
    assert cluster_counts[0] < cluster_counts[1] < cluster_counts[2]


def test_relabel_by_size_numbers_clusters_consecutively_by_decreasing_size():
    assert relabel_by_size(np.array([7, 2, 7, 4, 7, 4])).tolist() == [0, 2, 0, 1, 0, 1]
