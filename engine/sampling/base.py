"""What the samplers share. A batch is a pure function of the seed, the step and the rank, on every device.

Each step masks a random fraction of all edges in message passing and samples its targets among those, so that a
node's neighborhood does not reveal whether it has a target edge.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.sampling.batch import Batch, Subgraph
from dlsm.engine.sampling.negatives import build_negative_block, build_weighted_pairs, compute_negative_weights
from dlsm.engine.sampling.softmax_terms import SoftmaxWeights, count_competitors
from dlsm.kernels.random import RandomStream, derive_seed
from dlsm.kernels.sampling import EdgeMask, EdgeOrder, find_edge_weights
from dlsm.kernels.types import SeedIndex

GOLDEN_RATIO_32 = 0x9E3779B9
MASK_THRESHOLD_SCALE = 2**24
CALIBRATION_BATCH_COUNT = 16


class Targets(NamedTuple):
    """The supervised part of a batch."""

    node_indices: Tensor  # int32: the nodes to encode
    node_weights: Tensor  # float32: their inclusion weights
    edges: Tensor  # int32 [pair_count, 2] graph indices
    local_edges: Tensor  # int32 [pair_count, 2] indices into `node_indices`
    importance_weights: Tensor | None = None  # float32 [pair_count], unless every edge is equally likely


def build_edge_order(graph: DeviceGraph, nodes: Tensor) -> EdgeOrder:
    """Return the order of the out-edges of the int32 `nodes`."""
    return EdgeOrder(nodes, pad(graph.out_edges.indptr.diff()[nodes].cumsum(0), (1, 0)))


class Sampler(ABC):
    """Samples training batches, and the subgraphs on which validation encodes its nodes.

    Args:
        focus_nodes: The sources whose out-edges are sampled more often, by a sampler that does not take every edge.
    """

    is_clustered = False  # Whether consecutive nodes of a batch are close in the graph.

    def __init__(self, graph: DeviceGraph, config: TrainingConfig, focus_nodes: np.ndarray | None = None) -> None:
        self.graph = graph
        self.config = config
        mask_fraction = config.sampler.edge_mask_fraction
        masked_target_fraction = 1 - config.sampler.visible_target_fraction if config.sampler.mask_targets else 0
        is_symmetric = graph.undirected or config.sampler.mask_reverse_edges
        # A mask with a lower threshold is a subset of one with a higher threshold.
        self.target_mask, self.message_mask, self.empty_mask = (
            EdgeMask(round(fraction * MASK_THRESHOLD_SCALE), is_symmetric)
            for fraction in (mask_fraction, mask_fraction * masked_target_fraction, 0)
        )
        self.expected_edge_count = mask_fraction * graph.edge_count
        self.batches_per_epoch = 1
        self.negative_weights = compute_negative_weights(graph, config.loss)
        self.softmax_weights = SoftmaxWeights(graph, config.loss) if config.loss.softmax_fraction else None
        self.edge_order = build_edge_order(graph, self._order_nodes())

    def derive_seeds(self, step: int, rank: int = 0, world_size: int = 1) -> Tensor:
        """Return the int64 CPU tensor that determines one rank's batch at `step`, indexed by `SeedIndex`."""
        seed = self.config.seed
        batch_index = step * world_size + rank
        return torch.tensor(
            [
                derive_seed(seed, RandomStream.EDGE_MASK, batch_index),
                derive_seed(seed, RandomStream.SAMPLING, batch_index),
                derive_seed(seed, RandomStream.NOISE, batch_index),
                derive_seed(seed, RandomStream.EPOCH, batch_index // self.batches_per_epoch),
                batch_index * GOLDEN_RATIO_32 % 2**32,
            ]
        )

    def sample_batch(self, seeds: Tensor) -> Batch:
        """Return the batch for `seeds`, which must be on the graph's device. On a GPU this never waits for it."""
        graph = self.graph
        targets = self._sample_targets(seeds)
        subgraph = self._sample_subgraph(targets.node_indices, seeds)
        loss = self.config.loss
        has_reverses = not (graph.undirected or graph.graph.is_bipartite)
        reverse_weight = (
            loss.reverse_weight if has_reverses and (loss.reverse_weight or loss.reciprocal_weight) else None
        )
        pairs = build_weighted_pairs(
            graph.out_edges, targets.edges, targets.local_edges, 1 / self.expected_edge_count, reverse_weight
        )
        if targets.importance_weights is not None:
            pairs = pairs._replace(weights=pairs.weights * targets.importance_weights)
        if graph.out_edges.weights is not None:
            pairs = pairs._replace(weights=pairs.weights * self._compute_relative_weights(targets.edges))
        valid_indices = targets.node_indices.clamp_min(0)
        source_weights, target_weights = (
            weights.index_select(0, valid_indices) * targets.node_weights for weights in self.negative_weights
        )
        hard_weights = None
        if self.softmax_weights and self.is_clustered:  # A hard negative stands for itself alone.
            hard_weights = (targets.node_indices >= graph.graph.target_range.start) / count_competitors(graph)
        negatives = build_negative_block(
            graph.out_edges,
            targets.node_indices,
            source_weights,
            target_weights,
            self.config.sampler.negative_count,
            seeds[SeedIndex.SAMPLING],
            exclude_same_block=self.is_clustered,
            hard_weights=hard_weights,
        )
        counts = torch.stack([(pairs.sources[0] >= 0).sum(dtype=torch.float32), self._detect_overflow(subgraph)])
        softmax = self.softmax_weights.build_terms(pairs, targets.edges, negatives) if self.softmax_weights else None
        return Batch(subgraph, pairs, negatives, targets.node_weights, seeds, counts, softmax)

    def sample_calibration_subgraphs(self) -> list[Subgraph]:
        """Return the subgraphs of the first batches, from which static capacities are estimated."""
        seeds = (self.derive_seeds(step).to(self.graph.device) for step in range(CALIBRATION_BATCH_COUNT))
        return [self._sample_subgraph(self._sample_targets(each).node_indices, each) for each in seeds]

    @abstractmethod
    def sample_inference_subgraph(self, node_indices: Tensor) -> tuple[Subgraph, Tensor]:
        """Return a subgraph that encodes `node_indices` with no edge masked, and the row of each of them in it."""

    @abstractmethod
    def _sample_targets(self, seeds: Tensor) -> Targets: ...

    @abstractmethod
    def _sample_subgraph(self, node_indices: Tensor, seeds: Tensor) -> Subgraph: ...

    def _compute_relative_weights(self, edges: Tensor) -> Tensor:
        """Return the weight of each of the `[pair_count, 2]` edges over the mean weight of its source's edges."""
        sources, targets = edges.T
        out_degrees = self.graph.degrees[:, 0].index_select(0, sources.clamp_min(0))
        return find_edge_weights(self.graph.out_edges, sources, targets) * out_degrees

    def _order_nodes(self) -> Tensor:
        """Return the order of sources in which consecutive edges are sampled."""
        return self.graph.node_indices

    def _detect_overflow(self, subgraph: Subgraph) -> Tensor:
        """Return a float32 scalar: 1 if nodes may have been dropped for lack of capacity, and otherwise 0."""
        return torch.zeros((), device=self.graph.device)
