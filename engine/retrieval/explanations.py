"""The evidence for recommended pairs, as columns beside their scores."""

import numpy as np
import pyarrow as pa

from dlsm.engine.graph.csr_builder import build_rows
from dlsm.engine.graph.graph import Graph
from dlsm.engine.inference.pair_scores import PairScorer
from dlsm.engine.retrieval.filters import list_entry_rows, select_rows

SHARED_NEIGHBOR_COLUMN_COUNT = 3
CHUNK_EDGE_COUNT = 2**22  # Neighbors that are tested at a time, apart from those of a single pair.


def explain_pairs(
    graph: Graph, embedding_scorer: PairScorer, sources: np.ndarray, targets: np.ndarray
) -> dict[str, pa.Array]:
    """Return columns for the int32 pairs.

    `shared_neighbor_count` ignores the directions of edges. `shared_neighbor_<n>` are the ids of the shared neighbors
    of lowest degree, which are the strongest evidence, or null.
    """
    is_source_smaller = _get_degrees(graph, sources) <= _get_degrees(graph, targets)
    expanded = np.where(is_source_smaller, sources, targets)
    tested = np.where(is_source_smaller, targets, sources)
    counts = np.zeros(len(sources), np.int64)
    strongest = np.full((SHARED_NEIGHBOR_COLUMN_COUNT, len(sources)), -1, np.int32)
    chunk_numbers = _get_degrees(graph, expanded).cumsum() // CHUNK_EDGE_COUNT
    for pair_rows in np.split(np.arange(len(sources)), np.flatnonzero(np.diff(chunk_numbers)) + 1):
        rows, neighbors = _find_shared_neighbors(graph, expanded[pair_rows], tested[pair_rows])
        counts[pair_rows] = np.bincount(rows, minlength=len(pair_rows))
        neighbors = neighbors[np.lexsort([_get_degrees(graph, neighbors), rows])]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        is_listed = ranks < SHARED_NEIGHBOR_COLUMN_COUNT
        strongest[ranks[is_listed], pair_rows[rows[is_listed]]] = neighbors[is_listed]
    return {
        "embedding_score": pa.array(embedding_scorer.score_pairs(sources, targets)),
        "reverse_edge": pa.array(graph.has_edges(targets, sources)),
        "target_in_degree": pa.array(graph.in_edges.indptr[targets + 1] - graph.in_edges.indptr[targets]),
        "shared_neighbor_count": pa.array(counts),
        **{
            f"shared_neighbor_{number}": graph.node_ids.take(pa.array(nodes, mask=nodes < 0))
            for number, nodes in enumerate(strongest, 1)
        },
    }


def _get_degrees(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    out_degrees, in_degrees = (
        edges.indptr[nodes + 1] - edges.indptr[nodes] for edges in (graph.out_edges, graph.in_edges)
    )
    return out_degrees + in_degrees


def _find_shared_neighbors(graph: Graph, expanded: np.ndarray, tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of the pair, in ascending order, and the node of each neighbor of both `expanded` and `tested`."""
    parts = [select_rows(edges, expanded) for edges in (graph.out_edges, graph.in_edges)]
    neighbors = build_rows(
        np.concatenate([list_entry_rows(part) for part in parts]),
        np.concatenate([part.indices for part in parts]),
        len(expanded),
    )
    rows = list_entry_rows(neighbors)
    is_shared = graph.has_edges(tested[rows], neighbors.indices) | graph.has_edges(neighbors.indices, tested[rows])
    return rows[is_shared], neighbors.indices[is_shared]
