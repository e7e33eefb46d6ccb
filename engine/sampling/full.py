"""The full-graph sampler."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.graph.message_block import MessageBlock, apply_mean_weights, make_ragged_indices, make_singleton_lists
from dlsm.engine.sampling.base import Sampler, Targets
from dlsm.engine.sampling.batch import Subgraph
from dlsm.kernels.sampling import find_masked_edges, sample_edges


class FullSampler(Sampler):
    """Every step encodes every node, and takes every masked edge as a target."""

    def __init__(self, graph: DeviceGraph, config: TrainingConfig, focus_nodes: np.ndarray | None = None) -> None:
        super().__init__(graph, config)
        # For each direction, the row, the neighbor and the weight of every entry.
        self.entries = [
            (
                graph.node_indices.repeat_interleave(edges.indptr.diff()),
                edges.indices.to(graph.device),
                None if edges.weights is None else edges.weights.to(graph.device),
            )
            for edges in (graph.out_edges, graph.in_edges)
        ]
        self.node_weights = torch.full((graph.node_count,), 1 / graph.node_count, device=graph.device)
        self.self_lists = make_singleton_lists(graph.node_indices)

    def sample_inference_subgraph(self, node_indices: Tensor) -> tuple[Subgraph, Tensor]:
        """Return the whole graph."""
        return self._repeat_block(self.graph.build_full_block(slice(None))), node_indices

    def _sample_targets(self, seeds: Tensor) -> Targets:
        edges = sample_edges(self.graph.out_edges, self.edge_order, seeds, self.target_mask, 1, self.graph.edge_count)
        return Targets(self.graph.node_indices, self.node_weights, edges, edges)

    def _sample_subgraph(self, node_indices: Tensor, seeds: Tensor) -> Subgraph:
        neighbor_lists = []
        degrees = []
        for edges, (rows, neighbors, weights) in zip(
            (self.graph.out_edges, self.graph.in_edges), self.entries, strict=True
        ):
            sources, targets = (neighbors, rows) if edges.incoming else (rows, neighbors)
            is_masked = find_masked_edges(sources, targets, seeds, self.message_mask)
            lists = make_ragged_indices(edges.indptr, torch.where(is_masked, -1, neighbors))
            neighbor_lists.append(lists if weights is None else apply_mean_weights(lists, rows, weights))
            degrees.append(pad((~is_masked).cumsum(0), (1, 0))[edges.indptr].diff())
        out_lists, in_lists = neighbor_lists
        return self._repeat_block(MessageBlock(self.self_lists, out_lists, in_lists, torch.stack(degrees, 1).float()))

    def _repeat_block(self, block: MessageBlock) -> Subgraph:
        return Subgraph(self.graph.node_indices, (block,) * len(self.config.encoder.hidden_dims))
