"""A finished run as a PyG `Data` object."""

import numpy as np
import torch
from torch_geometric.data import Data

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.graph.graph_index import build_side_column
from dlsm.kernels.types import CSR


def build_pyg_data(run: RunDirectory) -> Data:
    """Return every edge, with `node_id`, each stored vector, and any `side`, `x`, `y`, `label_names` and `beta`."""
    graph = run.graph
    store = EmbeddingStore(run)
    sources = np.repeat(np.arange(graph.node_count), np.diff(graph.out_edges.indptr))
    data = Data(edge_index=torch.from_numpy(np.stack([sources, graph.out_edges.indices])), num_nodes=graph.node_count)
    data.update(store.read_tensors(store.column_dims, slice(None), torch.device("cpu")))
    data.node_id = graph.node_ids.to_pylist()
    if graph.source_count is not None:
        data.side = build_side_column(np.arange(graph.node_count), graph.source_count).to_pylist()
    if isinstance(graph.features, CSR):
        data.x = torch.sparse_csr_tensor(
            torch.tensor(graph.features.indptr),
            torch.tensor(graph.features.indices).long(),
            torch.tensor(graph.features.weights),
            (graph.node_count, graph.feature_count),
            check_invariants=False,
        )
    elif graph.features is not None:
        data.x = torch.tensor(graph.features)
    if graph.labels is not None:
        data.y = torch.tensor(graph.labels).long()
        data.label_names = graph.label_names
    if "beta" in store.metadata:
        data.beta = torch.tensor(store.metadata["beta"])
    return data
