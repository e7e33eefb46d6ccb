"""A graph's arrays as tensors that the kernels of one device can read."""

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.message_block import MessageBlock, make_ragged_indices, make_singleton_lists
from dlsm.engine.runtime.device import MemoryPlacement
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.types import CSR


class DeviceGraph:
    """Per-node arrays are on the device. Per-edge and per-feature arrays are in `placement`.

    If the graph has weights, those of `out_edges` and `in_edges` are compressed, and each row's sum to 1.
    """

    def __init__(self, graph: Graph, placement: MemoryPlacement) -> None:
        self.graph = graph
        self.placement = placement
        self.device = placement.device
        self.node_count = graph.node_count
        self.edge_count = len(graph.out_edges.indices)  # An undirected edge counts twice.
        self.undirected = graph.undirected
        out_weights, in_weights = graph.edge_weights or (None, None)
        self.out_edges = self._copy_adjacency(graph.out_edges, out_weights)
        in_edges = self.out_edges if graph.undirected else self._copy_adjacency(graph.in_edges, in_weights)
        self.in_edges = in_edges._replace(incoming=True)
        self.degrees = torch.stack([self.out_edges.indptr.diff().float(), self.in_edges.indptr.diff().float()], 1)
        self.node_indices = torch.arange(self.node_count, dtype=torch.int32, device=self.device)
        self.features: Tensor | RaggedIndices | None = None
        if isinstance(graph.features, CSR):
            features = self._copy_csr(graph.features)
            self.features = make_ragged_indices(features.indptr, features.indices, features.weights)
        elif graph.features is not None:
            self.features = placement.copy_tensor(graph.features)

    def build_full_block(self, nodes: slice | Tensor) -> MessageBlock:
        """Return the block of all neighbors of `nodes`, for an input with one row per node of the graph."""
        out_lists, in_lists = (
            RaggedIndices(
                edges.indptr[:-1][nodes].contiguous(),
                edges.indptr[1:][nodes].contiguous(),
                edges.indices,
                edges.weights,
            )
            for edges in (self.out_edges, self.in_edges)
        )
        self_lists = make_singleton_lists(self.node_indices[nodes].contiguous())
        return MessageBlock(self_lists, out_lists, in_lists, self.degrees[nodes].contiguous())

    def _copy_adjacency(self, adjacency: CSR[np.ndarray], weights: np.ndarray | None) -> CSR[Tensor]:
        if weights is not None:
            compression = self.graph.weight_compression
            adjacency = adjacency._replace(weights=compression.compute_row_fractions(adjacency.indptr, weights))
        return self._copy_csr(adjacency)

    def _copy_csr(self, csr: CSR[np.ndarray]) -> CSR[Tensor]:
        weights = None if csr.weights is None else self.placement.copy_tensor(csr.weights)
        return CSR(torch.from_numpy(csr.indptr).to(self.device), self.placement.copy_tensor(csr.indices), weights)


def list_graph_array_bytes(graph: Graph) -> list[int]:
    """Return the size in bytes of each of a graph's edge and feature arrays."""
    structures = [graph.out_edges, None if graph.undirected else graph.in_edges, graph.features]
    out_weights, in_weights = graph.edge_weights or (None, None)
    arrays = [out_weights, None if graph.undirected else in_weights]
    for structure in structures:
        arrays += (
            [structure.indptr, structure.indices, structure.weights] if isinstance(structure, CSR) else [structure]
        )
    return [array.nbytes for array in arrays if array is not None]
