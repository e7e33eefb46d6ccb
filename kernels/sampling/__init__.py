"""Edge, node and neighbor sampling from a CSR graph, with relabeling and edge lookup."""

from dlsm.kernels.sampling.ops import (
    allocate_relabel_scratch,
    build_exclusion_mask,
    find_edge_weights,
    find_edges,
    find_masked_edges,
    relabel,
    sample_edges,
    sample_neighbors,
    sample_nodes,
)
from dlsm.kernels.sampling.types import EdgeMask, EdgeOrder, SampledNeighbors

__all__ = [
    "EdgeMask",
    "EdgeOrder",
    "SampledNeighbors",
    "allocate_relabel_scratch",
    "build_exclusion_mask",
    "find_edge_weights",
    "find_edges",
    "find_masked_edges",
    "relabel",
    "sample_edges",
    "sample_neighbors",
    "sample_nodes",
]
