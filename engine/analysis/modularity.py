"""The modularity of a partition, and its greedy maximization.

With m edges, Q = Σ_c (edges inside c) / m − (out-degree sum of c)(in-degree sum of c) / m². This is Leicht and
Newman's directed modularity. On an undirected graph, which stores both directions, it equals the usual one.
"""

import math
from collections.abc import Iterator

import numpy as np

from dlsm.engine.graph.csr_builder import get_entry_pairs
from dlsm.engine.graph.graph import Graph
from dlsm.kernels.modularity import move_nodes

EDGE_CHUNK_SIZE = 2**20
MAX_ROUND_COUNT = 4
MAX_SWEEP_COUNT = 8  # Of local moving, in each round.
MIN_MOVED_FRACTION = 1e-3  # A sweep that moves at most this fraction of the nodes is the last of its round.


def iterate_edges(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the source and target indices of every stored edge, in chunks."""
    entry_count = len(graph.out_edges.indices)
    for start in range(0, entry_count, EDGE_CHUNK_SIZE):
        pairs = get_entry_pairs(graph.out_edges, np.arange(start, min(start + EDGE_CHUNK_SIZE, entry_count)))
        yield pairs.sources, pairs.targets


def count_community_edges(graph: Graph, assignments: np.ndarray) -> np.ndarray:
    """Return int64 `[k, k]`: the number of edges from each community of `assignments` to each."""
    community_count = int(assignments.max()) + 1
    counts = np.zeros(community_count**2, np.int64)
    for sources, targets in iterate_edges(graph):
        counts += np.bincount(assignments[sources] * community_count + assignments[targets], minlength=len(counts))
    return counts.reshape(community_count, community_count)


def compute_modularity(graph: Graph, assignments: np.ndarray) -> float:
    """Return Q of `assignments`, int32 `[node_count]`."""
    counts = count_community_edges(graph, assignments)
    fractions = counts / counts.sum()
    return float(fractions.trace() - fractions.sum(1) @ fractions.sum(0))


def maximize_modularity(graph: Graph, assignments: np.ndarray) -> np.ndarray:
    """Return `assignments` improved by moving single nodes and merging communities. No community is ever split."""
    assignments = assignments.copy()
    for _ in range(MAX_ROUND_COUNT):
        for _ in range(MAX_SWEEP_COUNT):
            if move_nodes(graph.out_edges, graph.in_edges, assignments) <= MIN_MOVED_FRACTION * graph.node_count:
                break
        merged_assignments = merge_communities(count_community_edges(graph, assignments))[assignments]
        if np.array_equal(merged_assignments, assignments):
            break
        assignments = merged_assignments
    return assignments


def merge_communities(edge_counts: np.ndarray, max_count: float = math.inf) -> np.ndarray:
    """Merge the pair of communities that raises Q most, until none does and at most `max_count` remain.

    Returns:
        int32 `[k]`: the new index of each community of `edge_counts` `[k, k]`.
    """
    fractions = edge_counts / edge_counts.sum()
    excess = fractions - np.outer(fractions.sum(1), fractions.sum(0))
    gains = excess + excess.T
    np.fill_diagonal(gains, -np.inf)
    new_indices = np.arange(len(gains), dtype=np.int32)
    while gains.max() > 0 or len(np.unique(new_indices)) > max_count:
        kept, removed = divmod(int(gains.argmax()), len(gains))
        gains[kept] += gains[removed]
        gains[:, kept] = gains[kept]
        gains[removed] = gains[:, removed] = -np.inf
        new_indices[new_indices == removed] = kept
    return new_indices
