"""The neighbor sampler."""

import math

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.graph.message_block import (
    MessageBlock,
    apply_mean_weights,
    compute_entry_rows,
    make_prefix_lists,
    make_ragged_indices,
)
from dlsm.engine.sampling.base import Sampler, Targets
from dlsm.engine.sampling.batch import Subgraph, spread_padding
from dlsm.engine.sampling.focus import EdgeFocus
from dlsm.engine.sampling.pyg_lib import PygLibNeighborSampler
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.sampling import (
    EdgeMask,
    EdgeOrder,
    SampledNeighbors,
    allocate_relabel_scratch,
    find_edge_weights,
    relabel,
    sample_edges,
    sample_neighbors,
    sample_nodes,
)
from dlsm.kernels.types import CSR

MIN_WINDOW_COUNT = 16
EDGES_PER_UNIFORM_NODE = 16
MIN_UNIFORM_NODE_COUNT = 16
CAPACITY_STANDARD_DEVIATIONS = 4
CAPACITY_ALIGNMENT = 256


class NeighborSampler(Sampler):
    """Samples windows of consecutive edges, a few uniform nodes, and `fanout` neighbors per direction and hop."""

    def __init__(self, graph: DeviceGraph, config: TrainingConfig, focus_nodes: np.ndarray | None = None) -> None:
        super().__init__(graph, config)
        mask_fraction = config.sampler.edge_mask_fraction
        self.sample_neighbors = (
            PygLibNeighborSampler(graph) if config.sampler.backend == "pyg-lib" else sample_neighbors
        )
        candidate_count = min(config.sampler.batch_edge_count / mask_fraction, graph.edge_count)
        max_window_length = int(candidate_count) // MIN_WINDOW_COUNT
        window_length = round(config.sampler.window_edge_count / mask_fraction) if self.is_clustered else 1
        self.window_length = max(1, min(window_length, max_window_length))
        self.window_count = math.ceil(candidate_count / self.window_length)
        self.batches_per_epoch = max(1, graph.edge_count // (self.window_count * self.window_length))
        self.expected_edge_count = self.window_count * self.window_length * mask_fraction
        uniform_node_count = max(MIN_UNIFORM_NODE_COUNT, config.sampler.batch_edge_count // EDGES_PER_UNIFORM_NODE)
        self.uniform_node_count = min(graph.node_count, uniform_node_count)
        self.focus = None
        if focus_nodes is not None and len(focus_nodes) and self.window_count > 1:
            self.focus = EdgeFocus(graph, focus_nodes, self.edge_order.nodes, self.window_count, self.window_length)

        # A node's occurrences in a batch, divided by their expectation, are an unbiased inclusion weight.
        degrees = self.focus.weighted_degrees if self.focus else graph.degrees.sum(1)
        expected_occurrences = degrees * (self.expected_edge_count / graph.edge_count)
        expected_occurrences += self.uniform_node_count / graph.node_count
        self.occurrence_weights = 1 / (expected_occurrences * graph.node_count)
        self.relabel_scratch = allocate_relabel_scratch(graph.node_count, graph.device)

        # The maximum number of encoded nodes, and then of the nodes that each hop adds.
        self.node_capacities = [graph.node_count] * (len(config.encoder.hidden_dims) + 1)
        self.last_slots: Tensor | None = None
        if graph.device.type == "cuda":
            self.calibrate_capacities()

    def calibrate_capacities(self) -> None:
        """Set static capacities from the mean and the deviation of the node counts of a few batches."""
        node_counts = []
        for subgraph in self.sample_calibration_subgraphs():
            hop_starts = [block.row_count for block in reversed(subgraph.blocks)]
            node_counts.append([int((hop >= 0).sum()) for hop in subgraph.node_indices.tensor_split(hop_starts)])
        bounds = np.mean(node_counts, 0) + CAPACITY_STANDARD_DEVIATIONS * np.std(node_counts, 0, ddof=1)
        self.node_capacities = [(int(bound) // CAPACITY_ALIGNMENT + 1) * CAPACITY_ALIGNMENT for bound in bounds]
        seeds = self.derive_seeds(0).to(self.graph.device)
        subgraph = self._sample_subgraph(self._sample_targets(seeds).node_indices, seeds)
        hop_stops = [*(block.row_count for block in subgraph.blocks), len(subgraph.node_indices)]
        self.last_slots = torch.tensor(hop_stops, device=self.graph.device) - 1

    def sample_inference_subgraph(self, node_indices: Tensor) -> tuple[Subgraph, Tensor]:
        """Sample twice the training fanout, without a capacity."""
        distinct_nodes, rows = relabel(node_indices[:0], node_indices, self.graph.node_count, self.relabel_scratch)
        seeds = self.derive_seeds(0).to(node_indices.device)
        capacities = [self.graph.node_count] * len(self.config.encoder.hidden_dims)
        return self._expand(distinct_nodes, seeds, self.empty_mask, 2 * self.config.sampler.fanout, capacities), rows

    def _sample_targets(self, seeds: Tensor) -> Targets:
        graph = self.graph
        edges, importance_weights = self._sample_edges(seeds)
        occurrences = torch.cat([sample_nodes(graph.node_count, seeds, self.uniform_node_count), edges.view(-1)])
        node_indices, rows = relabel(occurrences[:0], occurrences, self.node_capacities[0], self.relabel_scratch)
        occurrence_counts = self.occurrence_weights.new_zeros(len(node_indices))
        valid_rows = spread_padding(rows, len(node_indices))
        occurrence_counts.index_add_(0, valid_rows, (rows >= 0).float())
        node_weights = occurrence_counts * self.occurrence_weights.index_select(0, node_indices.clamp_min(0))
        local_edges = rows[self.uniform_node_count :].view_as(edges)
        local_edges = torch.where(local_edges[:, 1:] >= 0, local_edges, -1)
        return Targets(node_indices, node_weights, edges, local_edges, importance_weights)

    def _sample_edges(self, seeds: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the target edges `[pair_count, 2]`, and with a focus their importance weights."""

        def sample_windows(order: EdgeOrder, window_count: int) -> Tensor:
            return sample_edges(self.graph.out_edges, order, seeds, self.target_mask, window_count, self.window_length)

        if self.focus is None:
            return sample_windows(self.edge_order, self.window_count), None
        uniform_edges = sample_windows(self.edge_order, self.window_count - self.focus.window_count)
        edges = torch.cat([uniform_edges, sample_windows(self.focus.edge_order, self.focus.window_count)])
        return edges, 1 / self.focus.frequencies.index_select(0, edges[:, 0].clamp_min(0))

    def _sample_subgraph(self, node_indices: Tensor, seeds: Tensor) -> Subgraph:
        fanout = self.config.sampler.fanout
        return self._expand(node_indices, seeds, self.message_mask, fanout, self.node_capacities[1:])

    def _expand(
        self, node_indices: Tensor, seeds: Tensor, mask: EdgeMask, fanout: int, capacities: list[int]
    ) -> Subgraph:
        blocks: list[MessageBlock] = []
        for capacity in capacities:
            outgoing = self.sample_neighbors(self.graph.out_edges, node_indices, seeds, mask, fanout)
            incoming = self.sample_neighbors(self.graph.in_edges, node_indices, seeds, mask, fanout)
            self_lists = make_prefix_lists(len(node_indices), node_indices.device)
            neighbors = torch.cat([outgoing.nodes, incoming.nodes])
            receivers = node_indices
            node_indices, rows = relabel(receivers, neighbors, capacity, self.relabel_scratch)
            out_lists = _build_lists(self.graph.out_edges, receivers, outgoing, rows[: len(outgoing.nodes)])
            in_lists = _build_lists(self.graph.in_edges, receivers, incoming, rows[len(outgoing.nodes) :])
            degrees = torch.stack([outgoing.degrees, incoming.degrees], 1)
            blocks.insert(0, MessageBlock(self_lists, out_lists, in_lists, degrees))
        return Subgraph(node_indices, tuple(blocks))

    def _detect_overflow(self, subgraph: Subgraph) -> Tensor:
        if self.last_slots is None:
            return super()._detect_overflow(subgraph)
        return (subgraph.node_indices.index_select(0, self.last_slots).max() >= 0).float()


def _build_lists(
    adjacency: CSR[Tensor], receivers: Tensor, sampled: SampledNeighbors, local_indices: Tensor
) -> RaggedIndices:
    """Return the lists of the `sampled` neighbors of `receivers`, as `local_indices` and with their edges' weights."""
    lists = make_ragged_indices(sampled.indptr, local_indices)
    if adjacency.weights is None:
        return lists
    entry_rows = compute_entry_rows(sampled.indptr, len(local_indices))
    weights = find_edge_weights(adjacency, receivers.index_select(0, entry_rows), sampled.nodes)
    return apply_mean_weights(lists, entry_rows, weights)
