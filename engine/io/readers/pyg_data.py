"""PyTorch Geometric's `Data` and `HeteroData`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import check_node_count
from dlsm.engine.io.readers.edges import EdgeList
from dlsm.engine.io.readers.features import FeatureRows
from dlsm.engine.io.readers.indexed_graph import IndexedGraph, read_indexed_graph
from dlsm.engine.io.readers.matrices import Matrix, to_matrix
from dlsm.engine.io.readers.request import EdgeRequest


def read_pyg_data(data: DataSource, request: EdgeRequest) -> EdgeList:
    """Return the `edge_index` of a `Data`, with `x` as features and an integer `y` as labels."""
    name = "The Data object"
    graph = _read_edge_store(name, data, data.num_nodes, data.num_nodes)
    graph.node_ids = pa.array(np.arange(data.num_nodes))
    if data.x is not None:
        graph.features = FeatureRows(f"{name}'s x", to_matrix(data.x))
    if (classes := to_matrix(data.y)) is not None and classes.dtype.kind in "biu":
        graph.classes = classes
    return read_indexed_graph(graph, request)


def read_pyg_hetero_data(data: DataSource, request: EdgeRequest) -> EdgeList:
    """Return the bipartite graph of a `HeteroData` with two node types. Each type's `x` gets its own feature columns.

    Raises:
        DlsmError: Apart from the reverse that `ToUndirected` adds, it has several edge types, or one within a side.
    """
    name = "The HeteroData object"
    edge_types = [edge_type for edge_type in data.edge_types if not edge_type[1].startswith("rev_")]
    if len(edge_types) != 1 or edge_types[0][0] == edge_types[0][2] or request.bipartite is False:
        raise DlsmError(f"{name} is not one bipartite edge type between two node types; pass its to_homogeneous().")
    source_type, _, target_type = edge_types[0]
    stores = [data[source_type], data[target_type]]
    source_count, target_count = (store.num_nodes or 0 for store in stores)
    graph = _read_edge_store(name, data[edge_types[0]], source_count, target_count)
    graph = replace(
        graph,
        node_ids=pa.array(np.concatenate([np.arange(source_count), np.arange(target_count)])),
        targets=graph.targets + source_count,
        is_target=np.arange(source_count + target_count) >= source_count,
        side_evidence=f"it has the node types {source_type!r} and {target_type!r}",
    )
    if any("x" in store for store in stores):
        from scipy.sparse import block_diag, coo_array

        blocks: list[Matrix] = [
            to_matrix(store.x) if "x" in store else np.zeros((store.num_nodes, 0)) for store in stores
        ]
        matrix = block_diag([coo_array(block.reshape(block.shape[0], -1) if block.size else block) for block in blocks])
        is_dense = all(isinstance(block, np.ndarray) for block in blocks)
        graph.features = FeatureRows(f"{name}'s x", matrix.toarray() if is_dense else matrix)
    return read_indexed_graph(graph, request)


def _read_edge_store(name: str, store: DataSource, source_count: int, target_count: int) -> IndexedGraph:
    """Return the edges of `store` without node ids. Its attributes are the tensors with one value per edge."""
    edge_index = to_matrix(getattr(store, "edge_index", None))
    if edge_index is None or edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype.kind not in "iu":
        raise DlsmError(f"{name} needs an edge_index of integers with shape [2, edge_count].")
    for endpoints, node_count in zip(edge_index, (source_count, target_count), strict=True):
        check_node_count(name, node_count)
        if len(endpoints) and not 0 <= endpoints.min() <= endpoints.max() < node_count:
            raise DlsmError(f"{name} has {node_count} nodes and an edge_index beyond them; correct its num_nodes or x.")
    attributes = {}
    for key in store.edge_attrs():
        if key != "edge_index" and (values := store[key]) is not None:
            # `to_matrix` would round float64 times to float32.
            values = np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
            attributes[key] = values.ravel() if values.size == edge_index.shape[1] else [None] * edge_index.shape[1]
    return IndexedGraph(name, pa.array([]), edge_index[0], edge_index[1], attributes=attributes)
