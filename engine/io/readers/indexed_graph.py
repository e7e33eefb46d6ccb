"""Graphs in memory whose edges are indices into a list of nodes, and their division into two sides."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import pack_pairs
from dlsm.engine.graph.graph_index import NodeKeys, build_side_column
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.readers.edges import EdgeList, IndexedEdges, read_indexed_edges
from dlsm.engine.io.readers.features import FeatureRows
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sides import choose_bipartite

log = logging.getLogger("dlsm")


@dataclass
class IndexedGraph:
    """A graph as a file or an object declares it."""

    name: str
    node_ids: pa.Array
    sources: np.ndarray  # [edge_count] indices into `node_ids`
    targets: np.ndarray  # [edge_count]
    undirected: bool = False
    is_mirrored: np.ndarray | bool = False  # bool [edge_count]: the undirected edges of a directed graph
    attributes: Mapping[str, DataSource] = field(default_factory=dict)  # Columns with a value per edge.
    is_target: np.ndarray | None = None  # bool [node_count], if the input declares two sides
    side_evidence: str | None = None  # How it declares them, for the log.
    features: FeatureRows | None = None  # With a row per node, and without keys.
    classes: np.ndarray | None = None  # A class per node; negative or NaN if it is unknown.


def read_indexed_graph(graph: IndexedGraph, request: EdgeRequest) -> EdgeList:
    """Return the edges, features and labels of `graph`. On a bipartite graph, edges are turned toward the targets.

    Raises:
        DlsmError: An attribute is invalid, or the graph is to be bipartite and an edge lies within one side.
    """
    node_count = len(graph.node_ids)
    rows = np.arange(len(graph.sources))
    sources = graph.sources
    targets = graph.targets
    nodes = np.arange(node_count)
    keys = NodeKeys(graph.node_ids)
    source_count = None
    if choose_bipartite(graph.name, request.bipartite, graph.side_evidence):
        is_source, is_target = _find_sides(graph)
        is_reversed = ~(is_source[sources] & is_target[targets])
        if not graph.undirected and _is_symmetric(graph):  # Such a graph lists each of its edges twice.
            rows = rows[~is_reversed]
        sources = np.where(is_reversed, graph.targets, graph.sources)[rows]
        targets = np.where(is_reversed, graph.sources, graph.targets)[rows]
        nodes = np.concatenate([nodes[is_source], nodes[is_target]])
        source_count = int(is_source.sum())
        keys = NodeKeys(graph.node_ids.take(nodes), np.arange(len(nodes)) >= source_count)
    elif not graph.undirected:
        is_mirrored = graph.is_mirrored & (sources != targets)
        rows = np.concatenate([rows, rows[is_mirrored]])
        sources = np.concatenate([graph.sources, graph.targets[is_mirrored]])
        targets = np.concatenate([graph.targets, graph.sources[is_mirrored]])

    indexed = IndexedEdges(graph.node_ids, graph.node_ids, sources, targets, graph.attributes, rows)
    edges = read_indexed_edges(graph.name, indexed, request)
    edges.undirected = graph.undirected
    edges.node_ids = keys.ids[:source_count]
    edges.is_user_order = len(nodes) == node_count
    if source_count is not None:
        edges.bipartite = True
        edges.target_ids = keys.ids[source_count:]
        edges.row_keys = NodeKeys(graph.node_ids, is_target) if edges.is_user_order else None
    if graph.features is not None and edges.is_user_order:
        edges.features = graph.features._replace(keys=edges.row_keys or keys)
    elif graph.features is not None:
        edges.features = graph.features._replace(matrix=graph.features.matrix[nodes], keys=keys)
    if graph.classes is not None and graph.classes.shape in ((node_count,), (node_count, 1)):
        edges.labels = _build_label_table(keys.ids, graph.classes.ravel()[nodes], source_count)
    return edges


def _find_sides(graph: IndexedGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return bool `[node_count]` masks of the sources and the targets. In a directed graph a node may be both."""
    is_target = graph.is_target
    if is_target is None:
        has_out_edge, is_target = (
            np.bincount(endpoints, minlength=len(graph.node_ids)) > 0 for endpoints in (graph.sources, graph.targets)
        )
        is_undirected = graph.undirected or np.all(graph.is_mirrored) or _is_symmetric(graph)
        if not is_undirected or not (has_out_edge & is_target).any():
            return has_out_edge | ~is_target, is_target
        is_target = _color_nodes(graph)
    if (is_within_side := is_target[graph.sources] == is_target[graph.targets]).any():
        row = is_within_side.argmax()
        source, target = (format_value(graph.node_ids[endpoints[row]]) for endpoints in (graph.sources, graph.targets))
        raise DlsmError(
            f"{graph.name} is not bipartite: the edge from {source} to {target} lies within one side; "
            "pass `bipartite=False`."
        )
    return ~is_target, is_target


def _color_nodes(graph: IndexedGraph) -> np.ndarray:
    """Return bool `[node_count]`: whether a node's distance from the first node of its component is odd."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    shape = (len(graph.node_ids),) * 2
    adjacency = coo_array((np.ones(len(graph.sources)), (graph.sources, graph.targets)), shape=shape).tocsr()
    _, first_nodes = np.unique(connected_components(adjacency, directed=False)[1], return_index=True)
    log.info("%s does not give its sides; the first node of each connected component is a source.", graph.name)
    return dijkstra(adjacency, directed=False, indices=first_nodes, unweighted=True, min_only=True) % 2 == 1


def _is_symmetric(graph: IndexedGraph) -> bool:
    reverse_keys = np.sort(pack_pairs(graph.targets, graph.sources))
    return np.array_equal(np.sort(pack_pairs(graph.sources, graph.targets)), reverse_keys)


def _build_label_table(node_ids: pa.Array, classes: np.ndarray, source_count: int | None) -> pa.Table | None:
    """Return labels if the known `classes` are integers."""
    nodes = np.flatnonzero(classes >= 0)
    if not len(nodes) or (classes[nodes] % 1).any():
        return None
    labels = pa.table({"id": node_ids.take(nodes), "label": classes[nodes].astype(np.int64)})
    return labels if source_count is None else labels.append_column("side", build_side_column(nodes, source_count))
