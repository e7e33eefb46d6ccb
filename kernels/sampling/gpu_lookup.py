"""Relabeling and edge lookup in Triton, with fixed shapes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.csr.gpu import contains_value, find_lower_bound, has_edge
from dlsm.kernels.sampling import types
from dlsm.kernels.types import CSR

TILE_SIZE = tl.constexpr(256)
MASK_TILE_ROWS = tl.constexpr(16)
MASK_TILE_WORDS = tl.constexpr(4)
UNSEEN = tl.constexpr(types.UNSEEN)


def get_grid(element_count: int) -> tuple[int]:
    """Return the grid of a kernel that calls `get_tile_indices`."""
    return (triton.cdiv(element_count, TILE_SIZE.value),)


@triton.jit
def get_tile_indices() -> tl.tensor:
    """Return the indices of this program's `TILE_SIZE` elements."""
    return tl.program_id(0).to(tl.int64) * TILE_SIZE + tl.arange(0, TILE_SIZE)


def relabel(existing_nodes: Tensor, nodes: Tensor, capacity: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unique nodes, padded to the capacity, and the local index of each of the flat `nodes`.

    An atomic minimum finds each node's first occurrence, and a prefix sum over those gives the local indices.
    """
    all_nodes = torch.cat([existing_nodes, nodes])
    total_count = len(all_nodes)
    unique_nodes = nodes.new_full((len(existing_nodes) + min(capacity, len(nodes)),), -1)
    indices = torch.empty_like(all_nodes)
    is_first = torch.empty_like(all_nodes)
    grid = get_grid(total_count)
    launch_kernel(_find_first_kernel, grid, all_nodes, scratch, total_count)
    launch_kernel(_mark_first_kernel, grid, all_nodes, scratch, indices, is_first, len(existing_nodes), total_count)
    prefix_sums = is_first.cumsum(0, dtype=torch.int32)
    launch_kernel(
        _assign_indices_kernel, grid, all_nodes, scratch, indices, prefix_sums, unique_nodes, len(unique_nodes),
        total_count,
    )  # fmt: skip
    return unique_nodes, indices[len(existing_nodes) :]


@triton.jit
def _find_first_kernel(nodes: tl.tensor, scratch: tl.tensor, total_count: tl.tensor) -> None:
    index = get_tile_indices()
    node = tl.load(nodes + index, index < total_count, -1)
    tl.atomic_min(scratch + node, index.to(tl.int32), node >= 0, sem="relaxed")


@triton.jit
def _mark_first_kernel(
    nodes: tl.tensor, scratch: tl.tensor, first_indices: tl.tensor, is_first: tl.tensor, existing_count: tl.tensor,
    total_count: tl.tensor,
) -> None:  # fmt: skip
    index = get_tile_indices()
    node = tl.load(nodes + index, index < total_count, -1)
    first_index = tl.load(scratch + node, node >= 0, -1)
    tl.store(first_indices + index, first_index, index < total_count)
    tl.store(is_first + index, (first_index == index) | (index < existing_count), index < total_count)


@triton.jit
def _assign_indices_kernel(
    nodes: tl.tensor, scratch: tl.tensor, indices: tl.tensor, prefix_sums: tl.tensor, unique_nodes: tl.tensor,
    capacity: tl.tensor, total_count: tl.tensor,
) -> None:  # fmt: skip
    """Replace the first occurrences in `indices` with local indices, and restore `scratch`."""
    index = get_tile_indices()
    node = tl.load(nodes + index, index < total_count, -1)
    first_index = tl.load(indices + index, index < total_count, -1)
    local_index = tl.load(prefix_sums + first_index, first_index >= 0, 0) - 1
    tl.store(unique_nodes + local_index, node, (first_index == index) & (local_index < capacity))
    tl.store(scratch + node, UNSEEN, first_index == index)
    tl.store(indices + index, tl.where(local_index < capacity, local_index, -1), index < total_count)


def find_edges(out_edges: CSR[Tensor], sources: Tensor, targets: Tensor) -> Tensor:
    """Return whether each pair is an edge."""
    is_edge = torch.empty_like(sources, dtype=torch.bool)
    grid = get_grid(len(sources))
    launch_kernel(
        _find_edges_kernel, grid, out_edges.indptr, out_edges.indices, sources, targets, is_edge, len(sources)
    )
    return is_edge


@triton.jit
def _find_edges_kernel(
    indptr: tl.tensor, indices: tl.tensor, sources: tl.tensor, targets: tl.tensor, is_edge: tl.tensor,
    pair_count: tl.tensor,
) -> None:  # fmt: skip
    pair = get_tile_indices()
    source = tl.load(sources + pair, pair < pair_count, -1)
    target = tl.load(targets + pair, pair < pair_count, -1)
    tl.store(is_edge + pair, has_edge(indptr, indices, source, target), pair < pair_count)


def find_edge_weights(adjacency: CSR[Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """Return the weight of each entry, or 0."""
    output = torch.empty_like(rows, dtype=torch.float32)
    launch_kernel(
        _find_edge_weights_kernel, get_grid(len(rows)), adjacency.indptr, adjacency.indices, adjacency.weights, rows,
        columns, output, len(rows),
    )  # fmt: skip
    return output


@triton.jit
def _find_edge_weights_kernel(
    indptr: tl.tensor, indices: tl.tensor, weights: tl.tensor, rows: tl.tensor, columns: tl.tensor, output: tl.tensor,
    pair_count: tl.tensor,
) -> None:  # fmt: skip
    pair = get_tile_indices()
    row = tl.load(rows + pair, pair < pair_count, -1)
    column = tl.load(columns + pair, pair < pair_count, -1)
    is_valid = (row >= 0) & (column >= 0)
    stop = tl.load(indptr + row + 1, is_valid, 0)
    offset = find_lower_bound(indices, tl.load(indptr + row, is_valid, 0), stop, column)
    is_edge = (offset < stop) & (tl.load(indices + offset, offset < stop, 0) == column)
    tl.store(output + pair, tl.load(weights + offset, is_edge, 0.0), pair < pair_count)


def build_exclusion_mask(out_edges: CSR[Tensor], nodes: Tensor, row_count: int, columns: Tensor) -> Tensor:
    """Return the bits of the edges and self-loops."""
    column_count = columns.shape[1]
    mask = nodes.new_empty(len(nodes), triton.cdiv(column_count, 32))
    grid = (triton.cdiv(len(nodes), MASK_TILE_ROWS.value), triton.cdiv(mask.shape[1], MASK_TILE_WORDS.value))
    launch_kernel(
        _exclusion_mask_kernel, grid, out_edges.indptr, out_edges.indices, nodes, columns, mask, len(nodes), row_count,
        column_count, num_warps=8,
    )  # fmt: skip
    return mask


@triton.jit
def _exclusion_mask_kernel(
    indptr: tl.tensor, indices: tl.tensor, nodes: tl.tensor, columns: tl.tensor, mask: tl.tensor, node_count: tl.tensor,
    row_count: tl.tensor, column_count: tl.tensor,
) -> None:  # fmt: skip
    """A tile has one row for each word of the mask, and one column for each bit."""
    tile_index = tl.arange(0, MASK_TILE_ROWS * MASK_TILE_WORDS)[:, None]
    row = tl.program_id(0) * MASK_TILE_ROWS + tile_index // MASK_TILE_WORDS
    word = tl.program_id(1) * MASK_TILE_WORDS + tile_index % MASK_TILE_WORDS
    bit = tl.arange(0, 32)[None, :]
    column = word * 32 + bit
    is_pair = (row < node_count) & (column < column_count)
    local_index = tl.load(columns + (row // row_count).to(tl.int64) * column_count + column, is_pair, -1)
    source = tl.load(nodes + row, row < node_count, -1)
    target = tl.load(nodes + local_index, local_index >= 0, -1)
    start = tl.load(indptr + source, source >= 0, 0)
    stop = tl.load(indptr + source + 1, source >= 0, 0)
    zeros = tl.zeros(target.shape, tl.int32)  # Offsets within the row, so that the search uses 32-bit arithmetic.
    is_edge = contains_value(indices + start, zeros, zeros + (stop - start).to(tl.int32), target)
    is_excluded = (target >= 0) & ((target == source) | is_edge)
    word_count = tl.cdiv(column_count, 32)
    words = tl.sum(is_excluded.to(tl.int32) << bit, 1)[:, None]
    tl.store(mask + row.to(tl.int64) * word_count + word, words, (row < node_count) & (word < word_count))
