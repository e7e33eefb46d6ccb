"""Sampling in numba. The kernels use one thread, since they run concurrently with the training step.

Indices are cast to uint64 where numba's check for negative indices would prevent vectorization or add a branch.
"""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import LANES, load, prefetch, store
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.random import generate_random_bits
from dlsm.kernels.sampling.cpu_lookup import PREFETCH_DISTANCE, prefetch_neighbors
from dlsm.kernels.sampling.formulas import (
    compute_window_start,
    estimate_unmasked_degree,
    is_masked_edge,
    sample_stratified_index,
)
from dlsm.kernels.sampling.types import EdgeMask, EdgeOrder, SampledNeighbors
from dlsm.kernels.types import CSR, SeedIndex

CHUNK_ROW_COUNT = 256


def sample_edges(
    out_edges: CSR[Tensor], order: EdgeOrder, seeds: Tensor, edge_mask: EdgeMask, window_count: int, window_length: int
) -> Tensor:
    """Return the masked edges of each window, without padding."""
    endpoints = torch.empty(window_count * window_length, 2, dtype=torch.int32)
    arrays = to_numpy_views(out_edges.indptr, out_edges.indices, order.nodes, order.offsets, seeds, endpoints)
    return endpoints[: _sample_edges_kernel(*arrays, *edge_mask, window_count, window_length)]


@kernel
def _sample_edges_kernel(
    indptr: Array, indices: Array, nodes: Array, offsets: Array, seeds: Array, endpoints: Array, threshold: int,
    undirected: bool, window_count: int, window_length: int,
) -> int:  # fmt: skip
    # The loads within each pass are independent, so that their cache misses overlap.
    window_starts = np.empty(window_count, np.int64)
    epoch_key = seeds[SeedIndex.EPOCH.value]
    phase = seeds[SeedIndex.PHASE.value]
    for window in range(window_count):
        window_starts[window] = compute_window_start(epoch_key, phase, window, window_count, offsets[-1])
    # Branch-free binary searches for all windows' first sources, one level at a time.
    ranks = np.zeros(window_count, np.int64)
    search_size = len(nodes)
    while search_size > 1:
        half_size = search_size // 2
        for window in range(window_count):
            ranks[window] += half_size * (offsets[np.uint64(ranks[window] + half_size)] <= window_starts[window])
        search_size -= half_size
    sources = np.empty(len(endpoints), np.int32)
    targets = np.empty(len(endpoints), np.int32)
    edge_offsets = np.empty(len(endpoints), np.int64)
    is_masked = np.empty(len(endpoints), np.bool_)
    for window in range(window_count):
        edge = window_starts[window]
        rank = ranks[window]
        prefetch(nodes, (ranks[min(window + PREFETCH_DISTANCE, window_count - 1)],))
        for slot in range(window * window_length, (window + 1) * window_length):
            if edge == offsets[-1]:
                edge = rank = 0
            while offsets[rank + 1] <= edge:
                rank += 1
            sources[slot] = nodes[rank]
            edge_offsets[slot] = edge - offsets[rank]
            prefetch(indptr, (nodes[rank],))
            edge += 1
    for slot in range(len(endpoints)):
        edge_offsets[slot] += indptr[np.uint64(sources[slot])]
        prefetch(indices, (edge_offsets[slot],))
    for slot in range(len(endpoints)):
        targets[slot] = indices[np.uint64(edge_offsets[slot])]
    _find_masked_edges_kernel(sources, targets, seeds, is_masked, threshold, undirected)
    edge_count = 0
    for slot in range(len(endpoints)):  # Branch-free compaction.
        endpoints[edge_count, 0] = sources[slot]
        endpoints[edge_count, 1] = targets[slot]
        edge_count += int(is_masked[slot])
    return edge_count


def sample_nodes(node_count: int, seeds: Tensor, sample_count: int) -> Tensor:
    """Return one node from each stratum."""
    nodes = torch.empty(sample_count, dtype=torch.int32)
    _sample_nodes_kernel(node_count, *to_numpy_views(seeds, nodes))
    return nodes


@kernel
def _sample_nodes_kernel(node_count: int, seeds: Array, nodes: Array) -> None:
    for slot in range(len(nodes)):
        word = generate_random_bits(seeds[SeedIndex.SAMPLING.value], -1 - slot)
        nodes[slot] = sample_stratified_index(word, slot, len(nodes), node_count)


def find_masked_edges(sources: Tensor, targets: Tensor, seeds: Tensor, edge_mask: EdgeMask) -> Tensor:
    """Return whether each edge is masked."""
    is_masked = torch.empty_like(sources, dtype=torch.bool)
    _find_masked_edges_kernel(*to_numpy_views(sources, targets, seeds, is_masked), *edge_mask)
    return is_masked


@kernel
def _find_masked_edges_kernel(
    sources: Array, targets: Array, seeds: Array, is_masked: Array, threshold: int, undirected: bool
) -> None:
    key = seeds[SeedIndex.EDGE_MASK.value]
    for edge in range(len(sources)):
        is_masked[edge] = is_masked_edge(key, sources[edge], targets[edge], threshold, undirected)


def sample_neighbors(
    adjacency: CSR[Tensor], nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
) -> SampledNeighbors:
    """Return each node's sampled, unmasked neighbors, without padding."""
    indptr = torch.empty(len(nodes) + 1, dtype=torch.int64)
    neighbors = nodes.new_empty(len(nodes) * fanout)
    degrees = torch.empty(len(nodes), dtype=torch.float32)
    arrays = to_numpy_views(adjacency.indptr, adjacency.indices.contiguous(), nodes, seeds, indptr, neighbors, degrees)
    neighbor_count = _sample_neighbors_kernel(*arrays, fanout, adjacency.incoming, *edge_mask)
    return SampledNeighbors(indptr, neighbors[:neighbor_count], degrees)


@kernel
def _sample_neighbors_kernel(
    indptr: Array, indices: Array, nodes: Array, seeds: Array, output_indptr: Array, neighbors: Array, degrees: Array,
    fanout: int, incoming: bool, threshold: int, undirected: bool,
) -> int:  # fmt: skip
    # Several passes over each chunk of rows: the scattered reads of long rows overlap, and the hashing is vectorized.
    capacity = CHUNK_ROW_COUNT * fanout
    key = seeds[SeedIndex.SAMPLING.value] + int(incoming)
    output_count = 0
    pending_copies = np.empty((capacity, 2), np.int64)  # Offsets in `indices` and in `neighbors`.
    compacted_offsets = np.empty(capacity + 1, np.int64)
    row_nodes = np.empty(capacity, np.int32)
    is_masked = np.empty(capacity, np.bool_)
    # The vector loads and stores below copy int32 values as float32 bits.
    input_matrix = indices.reshape(1, len(indices))
    output_matrix = neighbors.reshape(1, len(neighbors))
    output_indptr[0] = 0
    for first_row in range(0, len(nodes), CHUNK_ROW_COUNT):
        rows = range(first_row, min(first_row + CHUNK_ROW_COUNT, len(nodes)))
        chunk_start = output_count
        pending_count = 0
        for row in rows:
            prefetch_neighbors(indptr, indices, nodes, row)
            node = nodes[row]
            start = indptr[max(node, 0)]
            degree = indptr[node + 1] - start
            if degree > fanout:
                word = generate_random_bits(key, node)
                for slot in range(fanout):
                    offset = start + sample_stratified_index(word, slot, fanout, degree)
                    prefetch(indices, (offset,))
                    pending_copies[pending_count, 0] = offset
                    pending_copies[pending_count, 1] = output_count + slot
                    pending_count += 1
            else:
                for slot in range(0, max(degree, 1), LANES):
                    values = load(input_matrix, 0, start + slot, degree - slot)
                    store(output_matrix, 0, output_count + slot, degree - slot, values)
            if threshold:
                for slot in range(fanout):
                    row_nodes[np.uint64(output_count - chunk_start + slot)] = node
            output_count += min(degree, fanout)
            output_indptr[row + 1] = output_count
            degrees[row] = max(degree - fanout, 0)
        for index in range(pending_count):
            neighbors[np.uint64(pending_copies[index, 1])] = indices[np.uint64(pending_copies[index, 0])]
        if threshold:
            chunk_neighbors = neighbors[chunk_start:output_count]
            chunk_nodes = row_nodes[: output_count - chunk_start]
            sources = chunk_neighbors if incoming else chunk_nodes
            targets = chunk_nodes if incoming else chunk_neighbors
            _find_masked_edges_kernel(sources, targets, seeds, is_masked, threshold, undirected)
            compacted_offsets[0] = output_count = chunk_start
            for index in range(len(chunk_neighbors)):  # Branch-free compaction.
                neighbors[np.uint64(output_count)] = chunk_neighbors[index]
                output_count += int(not is_masked[index])
                compacted_offsets[index + 1] = output_count
            for row in rows:
                output_indptr[row + 1] = compacted_offsets[output_indptr[row + 1] - chunk_start]
        for row in rows:
            degrees[row] = estimate_unmasked_degree(
                output_indptr[row + 1] - output_indptr[row], degrees[row], threshold
            )
    return output_count
