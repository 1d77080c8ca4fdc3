"""Modularity optimization by the Leiden algorithm (Traag, Waltman and van Eck 2019), with greedy refinement.

Moving a node of degree d into a community of total degree D, to which it has edges of total weight w, gains
w - penalty × d × D. The penalty is the resolution divided by the sum of all degrees.
"""

import numpy as np

from countwise_engine.arrays import Floats, Indices
from countwise_engine.progress import Progress
from countwise_engine.runtime.jit import inlined, kernel
from countwise_engine.runtime.parallel import map_chunks
from countwise_engine.single_cell.graph import Graph
from countwise_engine.single_cell.inverted_file import PointIndices

_ITERATION_COUNT = 2
_SHUFFLE_BLOCK_SIZE = 2048  # consecutive nodes, whose edges fit in cache
# The result depends most on the random node order in small graphs, where more starts are also cheapest.
_MAX_STARTS = 10
_NODE_BUDGET = 40_000  # starts × nodes


def find_leiden_communities(graph: Graph, resolution: float, rng: np.random.Generator, progress: Progress) -> Indices:
    """Return the community of each node of `graph`, numbered from 0. A higher `resolution` gives more communities."""
    degrees = np.add.reduceat(graph.weights, graph.indptr[:-1]).astype(np.float64)
    n_starts = min(max(_NODE_BUDGET // len(degrees), 1), _MAX_STARTS)
    start_rngs = rng.spawn(n_starts)

    def run_start(start: int, _: int) -> tuple[PointIndices, float]:
        communities = np.arange(len(degrees), dtype=np.uint32)
        for iteration in range(_ITERATION_COUNT):
            progress((start + iteration / _ITERATION_COUNT) / n_starts)
            communities, modularity = _run_iteration(graph, degrees, communities, resolution, start_rngs[start])
        return communities, modularity

    return max(map_chunks(run_start, n_starts, 1), key=lambda result: result[1])[0].astype(np.int64)


def _run_iteration(
    graph: Graph, degrees: Floats, communities: PointIndices, resolution: float, rng: np.random.Generator
) -> tuple[PointIndices, float]:
    """Repeat local moving, refinement and aggregation until no nodes merge. Return the partition and its modularity."""
    total_degree = degrees.sum()
    penalty = resolution / total_degree
    aggregate_nodes = np.arange(len(degrees), dtype=np.uint32)  # for each original node, its node in `graph`
    while True:
        order = _shuffle_within_blocks(len(degrees), rng)
        _move_nodes(graph, degrees, penalty, order.copy(), communities)
        communities = _relabel_consecutively(communities)
        subcommunities = np.arange(len(degrees), dtype=np.uint32)
        _refine_partition(graph, degrees, penalty, order, communities, subcommunities)
        subcommunities = _relabel_consecutively(subcommunities)
        n_subcommunities = int(subcommunities.max()) + 1
        if n_subcommunities == len(degrees):
            # Aggregation drops self-loops, so all remaining edges are between communities.
            cut_weight = graph.weights.sum(dtype=np.float64)
            return aggregate_nodes, 1 - (cut_weight + penalty * np.square(degrees).sum()) / total_degree
        graph = _aggregate_graph(graph, subcommunities, n_subcommunities)
        parent_communities = np.empty(n_subcommunities, np.uint32)
        parent_communities[subcommunities] = communities
        degrees = np.bincount(subcommunities, degrees).astype(np.float64)
        communities, aggregate_nodes = parent_communities, subcommunities[aggregate_nodes]


def _shuffle_within_blocks(n_nodes: int, rng: np.random.Generator) -> PointIndices:
    order = np.arange(n_nodes, dtype=np.uint32)
    for start in range(0, n_nodes, _SHUFFLE_BLOCK_SIZE):
        rng.shuffle(order[start : start + _SHUFFLE_BLOCK_SIZE])
    return order


def _relabel_consecutively(labels: PointIndices) -> PointIndices:
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.uint32)[labels]


def _aggregate_graph(graph: Graph, labels: PointIndices, n_labels: int) -> Graph:
    """Return the graph that has one node per label, without self-loops."""
    buffer = Graph(np.zeros(n_labels + 1, np.int64), np.empty_like(graph.indices), np.empty_like(graph.weights))
    _aggregate_edges(graph, labels, np.argsort(labels, kind="stable"), buffer)
    n_entries = buffer.indptr[-1]
    return Graph(buffer.indptr, buffer.indices[:n_entries], buffer.weights[:n_entries])


@inlined
def _accumulate_edge_weights(
    graph: Graph, node: int, labels: PointIndices, label_weights: Floats, adjacent_labels: PointIndices, n_adjacent: int
) -> int:
    """Add the weight of each edge of `node` to `label_weights`, at the label of the edge's other node.

    Append new labels to `adjacent_labels`, which has `n_adjacent` entries, and return the new number of entries.
    """
    indptr, indices, weights = graph
    for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
        label = labels[indices[edge]]
        adjacent_labels[np.uint64(n_adjacent)] = label
        n_adjacent += label_weights[label] == 0
        label_weights[label] += weights[edge]
    return n_adjacent


@kernel
def _move_nodes(graph: Graph, degrees: Floats, penalty: float, queue: PointIndices, communities: PointIndices) -> None:
    """Move each node of the circular `queue` to its best community, and requeue its neighbors in other communities."""
    n_nodes = len(degrees)
    indptr, indices, _ = graph
    community_degrees, community_sizes = np.zeros(n_nodes), np.zeros(n_nodes, np.uint32)
    for node in range(n_nodes):
        community_degrees[communities[node]] += degrees[node]
        community_sizes[communities[node]] += 1
    label_weights, adjacent_labels = np.zeros(n_nodes), np.empty(n_nodes + 1, np.uint32)
    is_stable = np.zeros(n_nodes, np.uint8)
    head, tail, empty_community = 0, n_nodes, 0
    while head < tail:
        node = queue[head % n_nodes]
        head += 1
        is_stable[node] = 1
        current, node_penalty = communities[node], penalty * degrees[node]
        community_degrees[current] -= degrees[node]
        community_sizes[current] -= 1
        n_adjacent = _accumulate_edge_weights(graph, node, communities, label_weights, adjacent_labels, 0)
        # The tolerance prevents rounding errors from moving a node back and forth.
        best = current
        best_gain = label_weights[current] - node_penalty * community_degrees[current] + 1e-9 * degrees[node]
        for position in range(n_adjacent):
            community = adjacent_labels[position]
            gain = label_weights[community] - node_penalty * community_degrees[community]
            label_weights[community] = 0
            if gain > best_gain:
                best, best_gain = community, gain
        if best_gain < 0:  # A singleton community has a gain of 0.
            while community_sizes[empty_community]:
                empty_community = (empty_community + 1) % n_nodes
            best = np.uint32(empty_community)
        communities[node] = best
        community_degrees[best] += degrees[node]
        community_sizes[best] += 1
        if best != current:
            for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                neighbor = indices[edge]
                if is_stable[neighbor] & (communities[neighbor] != best):
                    is_stable[neighbor] = 0
                    queue[tail % n_nodes] = neighbor
                    tail += 1


@kernel
def _refine_partition(
    graph: Graph,
    degrees: Floats,
    penalty: float,
    order: PointIndices,
    communities: PointIndices,
    subcommunities: PointIndices,
) -> None:
    """Merge each singleton of `subcommunities` into the best adjacent subcommunity within its community."""
    n_nodes = len(degrees)
    subcommunity_degrees, has_members = degrees.copy(), np.zeros(n_nodes, np.uint8)
    label_weights, adjacent_labels = np.zeros(n_nodes), np.empty(n_nodes + 1, np.uint32)
    for node in order:
        if has_members[node]:
            continue
        best, best_gain = node, 0.0
        for position in range(_accumulate_edge_weights(graph, node, subcommunities, label_weights, adjacent_labels, 0)):
            subcommunity = adjacent_labels[position]  # A subcommunity's label is the index of its first node.
            gain = label_weights[subcommunity] - penalty * degrees[node] * subcommunity_degrees[subcommunity]
            label_weights[subcommunity] = 0
            if gain > best_gain and communities[subcommunity] == communities[node]:
                best, best_gain = subcommunity, gain
        if best != node:
            subcommunities[node], has_members[best] = best, 1
            subcommunity_degrees[best] += degrees[node]


@kernel
def _aggregate_edges(graph: Graph, labels: PointIndices, nodes_by_label: Indices, aggregate: Graph) -> None:
    indptr, indices, weights = aggregate
    n_labels = len(indptr) - 1
    label_weights, adjacent_labels = np.zeros(n_labels), np.empty(n_labels + 1, np.uint32)
    cursor = n_entries = 0
    for label in range(n_labels):
        n_adjacent = 0
        while cursor < len(nodes_by_label) and labels[nodes_by_label[cursor]] == label:
            node = nodes_by_label[cursor]
            n_adjacent = _accumulate_edge_weights(graph, node, labels, label_weights, adjacent_labels, n_adjacent)
            cursor += 1
        for position in range(n_adjacent):
            neighbor = adjacent_labels[position]
            if neighbor != label:
                indices[n_entries], weights[n_entries] = neighbor, label_weights[neighbor]
                n_entries += 1
            label_weights[neighbor] = 0
        indptr[label + 1] = n_entries
