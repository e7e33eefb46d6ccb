"""A batch's part of the sampled softmax, which ranks each target edge among non-edges of the same source."""

import torch
from torch import Tensor

from dlsm.engine.config.schema import LossConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.sampling.batch import SoftmaxTerms, WeightedPairs, spread_padding
from dlsm.kernels.decoder import NegativeBlock
from dlsm.kernels.sampling import find_edges

MAX_COMPETITOR_COUNT = 100_000
PRIOR_EDGE_COUNT = 2  # A node's reciprocity is shrunk toward the graph's by this many edges.
MAX_RECIPROCITY_ODDS = 2.0
CHUNK_EDGE_COUNT = 2**22


class SoftmaxWeights:
    """Weighs the target edges and, as likely future edges, the reverses of the one-way ones."""

    def __init__(self, graph: DeviceGraph, config: LossConfig) -> None:
        self.config = config
        out_degrees = graph.degrees[:, 0]
        # Recall is a mean over sources, so an edge of a source with few edges counts more.
        weights = out_degrees.clamp_min(1) ** -config.source_degree_exponent
        self.source_weights = weights * (config.softmax_fraction * graph.edge_count / (weights @ out_degrees))
        if config.reciprocal_weight:
            self.receiver_factors, self.sender_factors = _compute_reciprocity_factors(graph)
            self.receiver_factors *= config.reciprocal_weight * self.source_weights

    def build_terms(self, pairs: WeightedPairs, edges: Tensor, negatives: NegativeBlock) -> SoftmaxTerms:
        """Return a batch's terms. `edges` [pair_count, 2] are the graph indices of row 0 of `pairs`."""
        sources, targets = edges.clamp_min(0).T
        weights = [pairs.weights[0] * self.source_weights.index_select(0, sources)]
        if self.config.reciprocal_weight and len(pairs.sources) == 2:
            factors = self.receiver_factors.index_select(0, targets) * self.sender_factors.index_select(0, sources)
            weights.append(pairs.weights[0] * (pairs.sources[1] >= 0) * factors)
        source_rows = spread_padding(pairs.sources[: len(weights)].flatten(), len(negatives.row_weights))
        weights.append(negatives.row_weights * ((1 - self.config.softmax_fraction) / self.config.calibration_count))
        return SoftmaxTerms(source_rows, torch.cat(weights)[None])


def count_competitors(graph: DeviceGraph) -> int:
    """Return the number of targets that a node's random negatives stand for in its partition."""
    return min(MAX_COMPETITOR_COUNT, len(graph.graph.target_range))


def count_reciprocated_edges(graph: DeviceGraph) -> Tensor:
    """Return float32 [node_count]: each node's number of out-edges whose reverse is an edge."""
    edges = graph.out_edges
    counts = torch.zeros(graph.node_count, device=graph.device)
    for start in range(0, graph.edge_count, CHUNK_EDGE_COUNT):
        targets = edges.indices[start : start + CHUNK_EDGE_COUNT].to(graph.device)
        row_lengths = edges.indptr.clamp(start, start + len(targets)).diff()
        sources = graph.node_indices.repeat_interleave(row_lengths, output_size=len(targets))
        counts.index_add_(0, sources, find_edges(edges, targets, sources).float())
    return counts


def _compute_reciprocity_factors(graph: DeviceGraph) -> tuple[Tensor, Tensor]:
    """Return a and b [node_count], such that a[j] * b[i] estimates the odds that j reciprocates an edge i → j."""
    counts = count_reciprocated_edges(graph)
    reciprocity = counts.sum().clamp_min(1) / graph.edge_count
    lifts = (counts[:, None] / reciprocity + PRIOR_EDGE_COUNT) / (graph.degrees + PRIOR_EDGE_COUNT)
    odds = (reciprocity / (1 - reciprocity)).clamp_max(MAX_RECIPROCITY_ODDS)
    return lifts[:, 1] * odds, lifts[:, 0].contiguous()
