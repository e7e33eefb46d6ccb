"""Recommendation rules that need no training, computed exactly with sparse matrix products."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from dlsm.engine.graph.graph import Graph
from dlsm.engine.retrieval.candidates import CandidateGenerator, Candidates, PopularNodes
from dlsm.engine.retrieval.filters import QueryBatch
from dlsm.engine.retrieval.reranker import RANDOM_WALK_DEGREE_EXPONENT
from dlsm.engine.retrieval.snapshot import compute_time_values, sum_activities
from dlsm.kernels.types import CSR

CHUNK_ENTRY_COUNT = 2**24  # Queries times nodes that one product can hold at most.


class Popularity:
    """Lists the nodes of highest `[node_count]` `popularities`."""

    def __init__(self, popularities: np.ndarray) -> None:
        self._popular_nodes = PopularNodes(popularities)

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """See `CandidateGenerator`; for outgoing queries."""
        result = Candidates.create_empty(len(batch.node_indices), count)
        rows = np.arange(len(batch.node_indices))
        searched_count = count
        while len(rows) and searched_count < 2 * len(batch.allowed.indices) + count:
            searched_count *= 2
            top = self._popular_nodes.generate_candidates(batch.select(rows), searched_count).select_top(count)
            result.node_indices[rows], result.scores[rows] = top
            rows = rows[top.node_indices[:, -1] < 0]
        return result


class SparseRule:
    """Lists the highest entries of each query's row of a sum of matrix products. Popularity fills a short list."""

    def __init__(self, graph: Graph, products: list[list[csr_array]]) -> None:
        self._products = products
        self._popularity = Popularity(np.diff(graph.in_edges.indptr))
        self._chunk_size = max(1, CHUNK_ENTRY_COUNT // graph.node_count)

    def compute_rows(self, sources: np.ndarray) -> csr_array:
        """Return the scores `[source_count, node_count]`."""
        terms = []
        for first, *others in self._products:
            rows = first[sources]
            for matrix in others:
                rows = rows @ matrix
            terms.append(rows)
        return sum(terms[1:], terms[0])

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """See `CandidateGenerator`; for outgoing queries."""
        result = Candidates.create_empty(len(batch.node_indices), count)
        popular = self._popularity.generate_candidates(batch, count).node_indices
        for start in range(0, len(batch.node_indices), self._chunk_size):
            matrix = self.compute_rows(batch.node_indices[start : start + self._chunk_size])
            for row in range(start, start + matrix.shape[0]):
                entries = slice(*matrix.indptr[row - start : row - start + 2])
                excluded = batch.excluded.indices[slice(*batch.excluded.indptr[row : row + 2])]
                nodes, scores = matrix.indices[entries], matrix.data[entries]
                keep_mask = batch.allowed.mask[nodes] & ~np.isin(nodes, excluded)
                nodes, scores = nodes[keep_mask], scores[keep_mask]
                top = np.argpartition(-scores, count)[:count] if len(nodes) > count else np.arange(len(nodes))
                top = top[np.argsort(-scores[top])]
                filler = popular[row][(popular[row] >= 0) & ~np.isin(popular[row], nodes[top])][: count - len(top)]
                length = len(top) + len(filler)
                result.node_indices[row, :length] = np.concatenate([nodes[top], filler])
                result.scores[row, :length] = np.pad(scores[top], (0, len(filler)))
        return result


def build_follow_back_rule(graph: Graph) -> SparseRule:
    """Return the rule that lists a node's own sources first, and orders by the undirected resource allocation index."""
    backward = to_matrix(graph.in_edges)
    undirected = backward.maximum(to_matrix(graph.out_edges))
    # A node's resource allocation index with any other is below its degree.
    reverse_edges = diags_array(undirected.sum(1, dtype=np.float64)) @ backward
    return SparseRule(graph, [[undirected, _normalize_rows(undirected)], [reverse_edges]])


def build_random_walk_rule(graph: Graph) -> SparseRule:
    """Return RP3β: a walk forward, backward and forward again, over the target's in-degree to the power β."""
    forward = _normalize_rows(to_matrix(graph.out_edges))
    penalties = np.diff(graph.in_edges.indptr).clip(1).astype(np.float32) ** -RANDOM_WALK_DEGREE_EXPONENT
    return SparseRule(graph, [[forward, _normalize_rows(to_matrix(graph.in_edges)), forward @ diags_array(penalties)]])


def build_item_cosine_rule(graph: Graph) -> SparseRule:
    """Return item-based collaborative filtering: the sum of a target's cosines with the source's own targets."""
    forward = to_matrix(graph.out_edges)
    scaled = forward @ diags_array(np.diff(graph.in_edges.indptr).clip(1).astype(np.float32) ** -0.5)
    return SparseRule(graph, [[scaled, to_matrix(graph.in_edges), scaled]])


def build_baselines(graph: Graph) -> dict[str, CandidateGenerator]:
    """Return the baselines of `evaluate` by name."""
    baselines: dict[str, CandidateGenerator] = {"popularity": Popularity(np.diff(graph.in_edges.indptr))}
    if graph.is_bipartite:  # A source and a target have neither a reverse edge nor a shared neighbor.
        baselines["item_cosine"] = build_item_cosine_rule(graph)
    else:
        baselines["follow_back"] = build_follow_back_rule(graph)
    baselines["random_walk"] = build_random_walk_rule(graph)
    if graph.events is not None:
        activities = sum_activities(compute_time_values(graph, graph.events), incoming=False)
        baselines["recent_popularity"] = Popularity(activities)
    return baselines


def to_matrix(edges: CSR[np.ndarray]) -> csr_array:
    """Return the float32 adjacency matrix of `edges`."""
    node_count = len(edges.indptr) - 1
    return csr_array((np.ones(len(edges.indices), np.float32), edges.indices, edges.indptr), (node_count, node_count))


def _normalize_rows(matrix: csr_array) -> csr_array:
    return diags_array(1 / matrix.sum(1).clip(1)) @ matrix
