"""Checked entry points of sampling. Nodes are int32 indices, and -1 is padding.

`seeds` is an int64 tensor indexed by `SeedIndex`, and every backend samples the same entries from it. The Triton
backend pads its results to fixed shapes, and the others omit the padding. With `seeds` on a GPU, the graph is on that
GPU or in pinned host memory.
"""

from typing import Protocol

import torch
from torch import Tensor

from dlsm.kernels.checks import check_minimum
from dlsm.kernels.dispatch import INDEX_DTYPES, INT32, INT64, check_array, check_csr, load_kernels
from dlsm.kernels.sampling.types import UNSEEN, EdgeMask, EdgeOrder, SampledNeighbors
from dlsm.kernels.types import CSR, SeedIndex


class SamplingKernels(Protocol):
    """The functions of a backend module that depend on seeds."""

    def sample_edges(
        self, out_edges: CSR[Tensor], order: EdgeOrder, seeds: Tensor, edge_mask: EdgeMask, window_count: int,
        window_length: int,
    ) -> Tensor: ...  # fmt: skip

    def sample_nodes(self, node_count: int, seeds: Tensor, sample_count: int) -> Tensor: ...

    def find_masked_edges(self, sources: Tensor, targets: Tensor, seeds: Tensor, edge_mask: EdgeMask) -> Tensor: ...

    def sample_neighbors(
        self, adjacency: CSR[Tensor], nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
    ) -> SampledNeighbors: ...


class LookupKernels(Protocol):
    """The deterministic functions of a backend module."""

    def relabel(
        self, existing_nodes: Tensor, nodes: Tensor, capacity: int, scratch: Tensor
    ) -> tuple[Tensor, Tensor]: ...

    def find_edges(self, out_edges: CSR[Tensor], sources: Tensor, targets: Tensor) -> Tensor: ...

    def find_edge_weights(self, adjacency: CSR[Tensor], rows: Tensor, columns: Tensor) -> Tensor: ...

    def build_exclusion_mask(
        self, out_edges: CSR[Tensor], nodes: Tensor, row_count: int, columns: Tensor
    ) -> Tensor: ...


def _select_sampling_kernels(seeds: Tensor) -> SamplingKernels:
    check_array("seeds", seeds, INT64, (len(SeedIndex),))
    return load_kernels(__package__, seeds.device)


def _select_lookup_kernels(device: torch.device) -> LookupKernels:
    return load_kernels(__package__, device, suffix="_lookup")


def sample_edges(
    out_edges: CSR[Tensor], order: EdgeOrder, seeds: Tensor, edge_mask: EdgeMask, window_count: int, window_length: int
) -> Tensor:
    """Sample `window_count` ranges of `window_length` consecutive edges in `order`, and keep the masked edges.

    Returns:
        int32 `[edge_count, 2]` sources and targets.
    """
    check_csr("out_edges", out_edges)
    check_array("order.nodes", order.nodes, INT32, (None,))
    check_array("order.offsets", order.offsets, INT64, (len(order.nodes) + 1,))
    return _select_sampling_kernels(seeds).sample_edges(out_edges, order, seeds, edge_mask, window_count, window_length)


def sample_nodes(node_count: int, seeds: Tensor, sample_count: int) -> Tensor:
    """Return a stratified uniform sample of `range(node_count)`, as int32 `[sample_count]`."""
    check_minimum("node_count", node_count, 1)
    return _select_sampling_kernels(seeds).sample_nodes(node_count, seeds, sample_count)


def find_masked_edges(sources: Tensor, targets: Tensor, seeds: Tensor, edge_mask: EdgeMask) -> Tensor:
    """Return whether `edge_mask` selects each of the `[edge_count]` edges."""
    _check_pairs(sources, targets)
    kernels = _select_sampling_kernels(seeds)
    return kernels.find_masked_edges(sources.contiguous(), targets.contiguous(), seeds, edge_mask)


def sample_neighbors(
    adjacency: CSR[Tensor], nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
) -> SampledNeighbors:
    """Sample up to `fanout` distinct entries of each node's row of `adjacency`, and then drop the masked edges."""
    check_csr("adjacency", adjacency)
    check_array("nodes", nodes, INT32, (None,))
    check_minimum("fanout", fanout, 1)
    return _select_sampling_kernels(seeds).sample_neighbors(adjacency, nodes.contiguous(), seeds, edge_mask, fanout)


def allocate_relabel_scratch(node_count: int, device: torch.device) -> Tensor:
    """Allocate the workspace of `relabel` for nodes below `node_count`. Concurrent calls must not share one."""
    return torch.full((node_count + 1,), UNSEEN, dtype=torch.int32, device=device)


def relabel(existing_nodes: Tensor, nodes: Tensor, capacity: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """Assign consecutive local indices to nodes.

    Args:
        existing_nodes: `[existing_count]` distinct nodes, which keep their positions as local indices.
        nodes: Nodes in any shape.
        capacity: The maximum number of new nodes. Further ones are dropped, with the local index -1.
        scratch: From `allocate_relabel_scratch`. It is restored before returning.

    Returns:
        `existing_nodes` followed by the new nodes in order of first appearance, and the local index of each of `nodes`.
    """
    flat_nodes = nodes.flatten().contiguous()
    check_array("nodes", flat_nodes, INDEX_DTYPES, (None,))
    check_array("existing_nodes", existing_nodes, INDEX_DTYPES, (None,))
    check_array("scratch", scratch, INT32, (None,))
    check_minimum("capacity", capacity, 0)
    kernels = _select_lookup_kernels(nodes.device)
    unique_nodes, local_indices = kernels.relabel(existing_nodes.contiguous(), flat_nodes, capacity, scratch)
    return unique_nodes, local_indices.view(nodes.shape)


def find_edges(out_edges: CSR[Tensor], sources: Tensor, targets: Tensor) -> Tensor:
    """Return whether each of the `[pair_count]` pairs is an edge. Padding is not."""
    check_csr("out_edges", out_edges)
    _check_pairs(sources, targets)
    return _select_lookup_kernels(sources.device).find_edges(out_edges, sources.contiguous(), targets.contiguous())


def find_edge_weights(adjacency: CSR[Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """Return the float32 weight of each of the `[pair_count]` entries of `adjacency`; 0 for padding and non-edges."""
    check_csr("adjacency", adjacency)
    if adjacency.weights is None:
        raise ValueError("`adjacency.weights` is None; expected a weight for each entry.")
    check_array("adjacency.weights", adjacency.weights, (torch.float32,), adjacency.indices.shape)
    _check_pairs(rows, columns)
    return _select_lookup_kernels(rows.device).find_edge_weights(adjacency, rows.contiguous(), columns.contiguous())


def build_exclusion_mask(out_edges: CSR[Tensor], nodes: Tensor, row_count: int, columns: Tensor) -> Tensor:
    """Build a `NegativeBlock.exclusion_mask` that marks the edges and self-loops among the blocks' pairs.

    Args:
        out_edges: The graph.
        nodes: int32 `[node_count]`: the graph node of each row.
        row_count: The rows per block. The blocks must cover `nodes`.
        columns: `[block_count, column_count]` indices into `nodes`.

    Returns:
        int32 `[node_count, ⌈column_count / 32⌉]`.
    """
    check_csr("out_edges", out_edges)
    check_array("nodes", nodes, INT32, (None,))
    check_array("columns", columns, INDEX_DTYPES, (None, None))
    check_minimum("row_count * len(columns)", row_count * len(columns), len(nodes))
    kernels = _select_lookup_kernels(nodes.device)
    return kernels.build_exclusion_mask(out_edges, nodes.contiguous(), row_count, columns.contiguous())


def _check_pairs(sources: Tensor, targets: Tensor) -> None:
    check_array("sources", sources, INDEX_DTYPES, (None,))
    check_array("targets", targets, INDEX_DTYPES, sources.shape)
