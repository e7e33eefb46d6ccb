"""A batch's negative pairs: shared blocks, and reversed one-way edges. Neither holds a training edge or a self-loop."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.engine.config.schema import LossConfig
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.sampling.batch import WeightedPairs
from dlsm.kernels.decoder import NegativeBlock
from dlsm.kernels.sampling import build_exclusion_mask, find_edges
from dlsm.kernels.types import CSR

BLOCK_ROW_COUNT = 256
HARD_BLOCK_ROW_COUNT = 128
MIN_BLOCKS_FOR_EXCLUSION = 4


def compute_negative_weights(graph: DeviceGraph, config: LossConfig) -> tuple[Tensor, Tensor]:
    """Return each node's weight [node_count] as the source and as the target of a non-edge.

    Ranking improves if sources are weighted by the edges that they rank, and hubs, the hardest negatives, weigh more.
    A node has no weight in a role that its side of a bipartite graph lacks.
    """
    out_degrees, in_degrees = graph.degrees.T
    source_range = graph.graph.source_range
    fraction = config.source_degree_fraction
    source_weights = (1 - fraction) * (
        graph.node_count / len(source_range)
    ) + fraction * out_degrees / out_degrees.mean()
    source_weights[source_range.stop :] = 0
    target_weights = (in_degrees + 1) ** config.target_degree_exponent
    target_weights[: graph.graph.target_range.start] = 0
    return config.negative_weight * source_weights, target_weights / target_weights.mean()


def build_negative_block(
    out_edges: CSR[Tensor],
    node_indices: Tensor,
    source_weights: Tensor,
    target_weights: Tensor,
    negative_count: int,
    seed: Tensor,
    exclude_same_block: bool,
    hard_weights: Tensor | None = None,
) -> NegativeBlock:
    """Divide the nodes into interleaved groups, and assign one group as the targets of each block of source rows.

    Args:
        out_edges: The training edges.
        node_indices: int32 [node_count] graph indices of the encoded nodes; -1 is trailing padding.
        source_weights: float32 [node_count].
        target_weights: float32 [node_count].
        negative_count: The maximum number of targets per block.
        seed: A non-negative int64 scalar that rotates the assignment.
        exclude_same_block: Skip targets in the source's own block. Its nodes came from the same clusters, so they
            are not random pairs. Batches of at most `MIN_BLOCKS_FOR_EXCLUSION` blocks keep them.
        hard_weights: float32 [node_count]. If given, a block's own nodes follow its targets, with these weights.
    """
    device = node_indices.device
    row_count = BLOCK_ROW_COUNT if hard_weights is None else HARD_BLOCK_ROW_COUNT
    valid_count = (node_indices >= 0).sum()
    column_count = min(negative_count, len(node_indices))
    group_count = (valid_count + (column_count - 1)) // column_count
    block_indices = torch.arange(math.ceil(len(node_indices) / row_count), device=device)[:, None]
    columns = (block_indices + seed) % group_count + group_count * torch.arange(column_count, device=device)
    is_valid = columns < valid_count
    if exclude_same_block:
        is_small_batch = valid_count <= MIN_BLOCKS_FOR_EXCLUSION * row_count
        is_valid &= (columns // row_count != block_indices) | is_small_batch
    columns = torch.where(is_valid, columns, -1).int()
    column_weights = torch.where(is_valid, target_weights[columns] * group_count, 0)
    if hard_weights is not None:
        own_weights = pad(hard_weights, (0, -len(hard_weights) % row_count)).view(-1, row_count)
        own_rows = torch.arange(own_weights.numel(), dtype=torch.int32, device=device).view_as(own_weights)
        columns = torch.cat([columns, torch.where(own_weights > 0, own_rows, -1)], 1)
        column_weights = torch.cat([column_weights, own_weights], 1)
    exclusion_mask = build_exclusion_mask(out_edges, node_indices, row_count, columns)
    return NegativeBlock(row_count, source_weights, columns, column_weights, exclusion_mask)


def build_weighted_pairs(
    out_edges: CSR[Tensor], edges: Tensor, local_edges: Tensor, edge_weight: float, reverse_weight: float | None
) -> WeightedPairs:
    """Return the target edges and, unless `reverse_weight` is None, the one-way ones reversed.

    `edges` [pair_count, 2] holds graph indices, and `local_edges` the same edges as indices into the batch's nodes.
    """
    endpoints = local_edges.T.contiguous()
    is_valid = endpoints[0] >= 0
    if reverse_weight is None:
        return WeightedPairs(endpoints[:1], endpoints[1:], torch.where(is_valid[None], edge_weight, 0.0))
    is_one_way = is_valid & ~find_edges(out_edges, edges[:, 1], edges[:, 0])
    mask = torch.stack([is_valid, is_one_way])
    weights = torch.where(mask, edge_weight, 0.0)
    weights[1] *= reverse_weight
    return WeightedPairs(torch.where(mask, endpoints, -1), endpoints.flip(0), weights)
