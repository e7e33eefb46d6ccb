"""Path sums in plain torch."""

from functools import partial

import torch
from torch import Tensor

from dlsm.kernels.pair_features import sparse
from dlsm.kernels.pair_features.records import MAX_NODE_INDEX


def list_edges(hop: sparse.Hop) -> sparse.VisitedEdges:
    """See `sparse.HopKernels`."""
    indptr, indices = hop.edges.indptr, hop.edges.indices
    edge_keys = torch.arange(len(indptr) - 1, device=indptr.device).repeat_interleave(indptr.diff()) << 32 | indices
    nodes = hop.keys & MAX_NODE_INDEX
    starts = indptr[nodes]
    degrees = indptr[nodes + 1] - starts
    centers = torch.searchsorted(edge_keys, nodes << 32 | hop.sources) - starts
    entries = torch.repeat_interleave(hop.counts)
    steps = torch.arange(len(entries), device=entries.device) - (hop.counts.cumsum(0) - hop.counts)[entries]
    offsets = starts[entries] + ((centers - hop.counts // 2)[entries] + steps) % degrees[entries]
    weights = (
        torch.ones(len(offsets), device=offsets.device) if hop.edges.weights is None else hop.edges.weights[offsets]
    )
    return sparse.VisitedEdges((hop.keys - nodes)[entries] + indices[offsets], weights)


def add_weights(
    counts: Tensor, weights: Tensor, edge_weights: Tensor, rows: Tensor, sums: Tensor, first_channel: int
) -> None:
    """See `sparse.HopKernels`."""
    path_weights = weights.repeat_interleave(counts, 0) * edge_weights[:, None]
    sums.narrow(1, first_channel, weights.shape[1]).index_add_(0, rows, path_weights)


compute_path_sums = partial(sparse.compute_path_sums, sparse.HopKernels(list_edges, add_weights))
