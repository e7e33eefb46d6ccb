"""Relabeling and edge lookup in numba, on one thread."""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.compiler.elementwise import inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import prefetch
from dlsm.kernels.csr.search import find_edge_offset, has_edge
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.sampling.types import UNSEEN
from dlsm.kernels.types import CSR

PREFETCH_DISTANCE = 16


@inlined
def prefetch_neighbors(indptr: Array, indices: Array, nodes: Array, row: int) -> None:
    """Prefetch the neighbors of a later entry of `nodes`, and the row offset of one twice as far ahead."""
    prefetch(indptr, (max(nodes[min(row + 2 * PREFETCH_DISTANCE, len(nodes) - 1)], 0),))
    prefetch(indices, (indptr[max(nodes[min(row + PREFETCH_DISTANCE, len(nodes) - 1)], 0)],))


def relabel(existing_nodes: Tensor, nodes: Tensor, capacity: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unique nodes without padding, and the local index of each of the flat `nodes`."""
    unique_nodes = nodes.new_empty(len(existing_nodes) + len(nodes) + 1)
    local_indices = torch.empty_like(nodes)
    unique_count = _relabel_kernel(*to_numpy_views(existing_nodes, nodes, unique_nodes, local_indices, scratch))
    if unique_count > len(existing_nodes) + capacity:
        unique_count = len(existing_nodes) + capacity
        local_indices[local_indices >= unique_count] = -1
    return unique_nodes[:unique_count], local_indices


@kernel
def _relabel_kernel(
    existing_nodes: Array, nodes: Array, unique_nodes: Array, local_indices: Array, scratch: Array
) -> int:
    """Branch-free, since whether a node is new is unpredictable. `scratch[v + 1]` is the local index of node v."""
    for index in range(len(existing_nodes)):
        unique_nodes[index] = existing_nodes[index]
        scratch[existing_nodes[index] + 1] = index
    unique_count = len(existing_nodes)
    scratch[0] = -1
    for index in range(len(nodes)):
        prefetch(scratch, (nodes[np.uint64(min(index + 4 * PREFETCH_DISTANCE, len(nodes) - 1))] + 1,))
        node = nodes[index]
        local_index = min(scratch[np.uint64(node + 1)], unique_count)
        scratch[np.uint64(node + 1)] = local_indices[index] = local_index
        unique_nodes[np.uint64(unique_count)] = node
        unique_count += int(local_index == unique_count)
    for index in range(unique_count):
        scratch[np.uint64(unique_nodes[index] + 1)] = UNSEEN
    scratch[0] = UNSEEN
    return unique_count


def find_edges(out_edges: CSR[Tensor], sources: Tensor, targets: Tensor) -> Tensor:
    """Return whether each pair is an edge."""
    is_edge = torch.empty_like(sources, dtype=torch.bool)
    _find_edges_kernel(*to_numpy_views(out_edges.indptr, out_edges.indices, sources, targets, is_edge))
    return is_edge


@kernel
def _find_edges_kernel(indptr: Array, indices: Array, sources: Array, targets: Array, is_edge: Array) -> None:
    for pair in range(len(sources)):
        prefetch_neighbors(indptr, indices, sources, pair)
        is_edge[pair] = sources[pair] >= 0 and has_edge(indptr, indices, sources[pair], targets[pair])


def find_edge_weights(adjacency: CSR[Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """Return the weight of each entry, or 0."""
    assert adjacency.weights is not None
    output = torch.empty_like(rows, dtype=torch.float32)
    arrays = to_numpy_views(adjacency.indptr, adjacency.indices, adjacency.weights, rows, columns, output)
    _find_edge_weights_kernel(*arrays)
    return output


@kernel
def _find_edge_weights_kernel(
    indptr: Array, indices: Array, weights: Array, rows: Array, columns: Array, output: Array
) -> None:
    for pair in range(len(rows)):
        prefetch_neighbors(indptr, indices, rows, pair)
        offset = find_edge_offset(indptr, indices, rows[pair], columns[pair]) if rows[pair] >= 0 else -1
        output[pair] = weights[offset] if offset >= 0 else 0


def build_exclusion_mask(out_edges: CSR[Tensor], nodes: Tensor, row_count: int, columns: Tensor) -> Tensor:
    """Return the bits of the edges and self-loops."""
    mask = nodes.new_zeros(len(nodes), (columns.shape[1] + 31) // 32)
    _exclusion_mask_kernel(*to_numpy_views(out_edges.indptr, out_edges.indices, nodes, columns, mask), row_count)
    return mask


@kernel
def _exclusion_mask_kernel(
    indptr: Array, indices: Array, nodes: Array, columns: Array, mask: Array, row_count: int
) -> None:
    column_count = columns.shape[1]
    bucket_count = 64
    while bucket_count < 16 * column_count:
        bucket_count *= 2
    # A hash table from nodes to a block's columns, with chaining through `next_columns`.
    buckets = np.empty(bucket_count, np.int32)
    next_columns = np.empty(column_count, np.int32)
    column_nodes = np.empty(column_count, np.int32)
    for block in range(len(columns)):
        buckets[:] = -1
        for column in range(column_count):
            column_nodes[column] = nodes[columns[block, column]] if columns[block, column] >= 0 else -1
            if column_nodes[column] >= 0:
                bucket = column_nodes[column] & (bucket_count - 1)
                next_columns[column] = buckets[bucket]
                buckets[bucket] = column
        for row in range(block * row_count, min((block + 1) * row_count, len(nodes))):
            prefetch_neighbors(indptr, indices, nodes, row)
            node = nodes[row]
            if node < 0:
                continue
            if row > block * row_count and node == nodes[row - 1]:  # A hub can be the source of most rows.
                for word in range(mask.shape[1]):
                    mask[row, word] = mask[row - 1, word]
                continue
            if indptr[node + 1] - indptr[node] > 16 * column_count:  # For a high degree, search for each column.
                for column in range(column_count):
                    if column_nodes[column] == node or has_edge(indptr, indices, node, column_nodes[column]):
                        mask[row, column >> 5] |= 1 << (column & 31)
                continue
            for offset in range(indptr[node] - 1, indptr[node + 1]):  # The extra first iteration is the self-loop.
                target = indices[offset] if offset >= indptr[node] else node
                column = buckets[target & (bucket_count - 1)]
                while column >= 0:
                    if column_nodes[column] == target:
                        mask[row, column >> 5] |= 1 << (column & 31)
                    column = next_columns[column]
