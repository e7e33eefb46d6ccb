"""The differences between a parent graph and the graph that an update has made of it.

Every node of the parent keeps its position within its side, and new nodes follow those of their side.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlsm.engine.graph.csr_builder import get_entry_pairs
from dlsm.engine.graph.graph import Graph
from dlsm.engine.storage.arrays import CHUNK_ROW_COUNT
from dlsm.kernels.csr import find_edge_offsets


class GraphChanges(NamedTuple):
    """What an update has to learn."""

    sources: np.ndarray  # int32, sorted: the nodes with an out-edge that is new or has another weight
    fraction: float  # Such edges among all edges. An edge whose weight rose counts by the share of the rise.


def map_parent_nodes(parent: Graph, graph: Graph) -> np.ndarray:
    """Return int32 `[parent.node_count]`: the ascending index in `graph` of each node of `parent`."""
    node_indices = np.arange(parent.node_count, dtype=np.int32)
    node_indices[parent.target_range.start :] += graph.target_range.start - parent.target_range.start
    return node_indices


def find_parent_entries(parent: Graph, graph: Graph, include_reverses: bool) -> np.ndarray:
    """Return a bool for each entry of `graph.out_edges`: whether `parent` has that edge, or optionally its reverse."""
    is_shared = np.zeros(len(graph.out_edges.indices), bool)
    for is_reversed in (False, True) if include_reverses else (False,):
        for _, offsets in _match_entries(parent, graph, is_reversed):
            is_shared[offsets] = True
    return is_shared


def find_changes(parent: Graph, graph: Graph) -> GraphChanges:
    """Compare the edges of `graph` with those of `parent`."""
    is_changed = np.ones(len(graph.out_edges.indices), bool)
    unchanged_count = 0.0
    for parent_offsets, offsets in _match_entries(parent, graph, is_reversed=False):
        old_shares = np.ones(len(offsets))
        if parent.edge_weights and graph.edge_weights:
            old_shares = (parent.edge_weights.outgoing[parent_offsets] / graph.edge_weights.outgoing[offsets]).clip(
                0, 1
            )
        is_changed[offsets] = old_shares < 1
        unchanged_count += float(old_shares.sum(dtype=np.float64))
    sources = np.unique(get_entry_pairs(graph.out_edges, np.flatnonzero(is_changed)).sources)
    return GraphChanges(sources, 1 - unchanged_count / len(is_changed))


def _match_entries(parent: Graph, graph: Graph, is_reversed: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the offsets of shared edges into the `out_edges` of `parent` and of `graph`, in chunks."""
    node_indices = map_parent_nodes(parent, graph)
    entry_count = len(parent.out_edges.indices)
    for start in range(0, entry_count, CHUNK_ROW_COUNT):
        parent_offsets = np.arange(start, min(start + CHUNK_ROW_COUNT, entry_count))
        edges = get_entry_pairs(parent.out_edges, parent_offsets)
        endpoints = [node_indices[edges.sources], node_indices[edges.targets]]
        offsets = find_edge_offsets(graph.out_edges, *(reversed(endpoints) if is_reversed else endpoints))
        yield parent_offsets[offsets >= 0], offsets[offsets >= 0]
