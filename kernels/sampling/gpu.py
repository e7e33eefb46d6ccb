"""Sampling in Triton. Shapes are fixed and nothing is copied to the host, so a CUDA graph can capture it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels import random
from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.csr.gpu import find_lower_bound
from dlsm.kernels.sampling import formulas
from dlsm.kernels.sampling.gpu_lookup import get_grid, get_tile_indices
from dlsm.kernels.sampling.types import EdgeMask, EdgeOrder, SampledNeighbors
from dlsm.kernels.types import CSR, SeedIndex

generate_random_bits = translate(random.generate_random_bits)
is_masked_edge = translate(formulas.is_masked_edge)
sample_stratified_index = translate(formulas.sample_stratified_index)
compute_window_start = translate(formulas.compute_window_start)
estimate_unmasked_degree = translate(formulas.estimate_unmasked_degree)
EDGE_MASK_SEED = tl.constexpr(SeedIndex.EDGE_MASK.value)
SAMPLING_SEED = tl.constexpr(SeedIndex.SAMPLING.value)
EPOCH_SEED = tl.constexpr(SeedIndex.EPOCH.value)
PHASE_SEED = tl.constexpr(SeedIndex.PHASE.value)


def sample_edges(
    out_edges: CSR[Tensor], order: EdgeOrder, seeds: Tensor, edge_mask: EdgeMask, window_count: int, window_length: int
) -> Tensor:
    """Return every edge of each window, with -1 in place of the unmasked ones."""
    endpoints = seeds.new_empty(window_count * window_length, 2, dtype=torch.int32)
    launch_kernel(
        _sample_edges_kernel, get_grid(len(endpoints)), out_edges.indptr, out_edges.indices, order.nodes, order.offsets,
        seeds, endpoints, len(order.nodes), window_count, window_length, *map(int, edge_mask),
    )  # fmt: skip
    return endpoints


@triton.jit
def _sample_edges_kernel(
    indptr: tl.tensor, indices: tl.tensor, nodes: tl.tensor, offsets: tl.tensor, seeds: tl.tensor,
    endpoints: tl.tensor, node_count: tl.tensor, window_count: tl.tensor, window_length: tl.tensor,
    threshold: tl.tensor, UNDIRECTED: tl.constexpr,
) -> None:  # fmt: skip
    slot = get_tile_indices()
    edge_count = tl.load(offsets + node_count)
    epoch_key = tl.load(seeds + EPOCH_SEED)
    phase = tl.load(seeds + PHASE_SEED)
    start = compute_window_start(epoch_key, phase, slot // window_length, window_count, edge_count)
    edge = (start + slot % window_length) % edge_count
    rank = find_lower_bound(offsets, slot * 0, slot * 0 + node_count, edge + 1) - 1
    source = tl.load(nodes + rank)
    target = tl.load(indices + tl.load(indptr + source) + edge - tl.load(offsets + rank))
    is_masked = is_masked_edge(tl.load(seeds + EDGE_MASK_SEED), source, target, threshold, UNDIRECTED)
    tl.store(endpoints + 2 * slot, tl.where(is_masked, source, -1), slot < window_count * window_length)
    tl.store(endpoints + 2 * slot + 1, tl.where(is_masked, target, -1), slot < window_count * window_length)


def sample_nodes(node_count: int, seeds: Tensor, sample_count: int) -> Tensor:
    """Return one node from each stratum."""
    nodes = seeds.new_empty(sample_count, dtype=torch.int32)
    launch_kernel(_sample_nodes_kernel, get_grid(sample_count), node_count, seeds, nodes, sample_count)
    return nodes


@triton.jit
def _sample_nodes_kernel(node_count: tl.tensor, seeds: tl.tensor, nodes: tl.tensor, sample_count: tl.tensor) -> None:
    slot = get_tile_indices()
    word = generate_random_bits(tl.load(seeds + SAMPLING_SEED), -1 - slot)
    tl.store(nodes + slot, sample_stratified_index(word, slot, sample_count, node_count), slot < sample_count)


def find_masked_edges(sources: Tensor, targets: Tensor, seeds: Tensor, edge_mask: EdgeMask) -> Tensor:
    """Return whether each edge is masked."""
    is_masked = torch.empty_like(sources, dtype=torch.bool)
    grid = get_grid(len(sources))
    launch_kernel(
        _find_masked_edges_kernel, grid, sources, targets, seeds, is_masked, len(sources), *map(int, edge_mask)
    )
    return is_masked


@triton.jit
def _find_masked_edges_kernel(
    sources: tl.tensor, targets: tl.tensor, seeds: tl.tensor, output: tl.tensor, edge_count: tl.tensor,
    threshold: tl.tensor, UNDIRECTED: tl.constexpr,
) -> None:  # fmt: skip
    edge = get_tile_indices()
    source = tl.load(sources + edge, edge < edge_count, 0)
    target = tl.load(targets + edge, edge < edge_count, 0)
    is_masked = is_masked_edge(tl.load(seeds + EDGE_MASK_SEED), source, target, threshold, UNDIRECTED)
    tl.store(output + edge, is_masked, edge < edge_count)


def sample_neighbors(
    adjacency: CSR[Tensor], nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
) -> SampledNeighbors:
    """Return `fanout` entries for each node, with -1 in place of missing and masked neighbors."""
    neighbors = nodes.new_empty(len(nodes) * fanout)
    degrees = nodes.new_empty(len(nodes), dtype=torch.float32)
    padded_fanout = triton.next_power_of_2(fanout)
    tile_rows = max(1, 256 // padded_fanout)
    launch_kernel(
        _sample_neighbors_kernel, (triton.cdiv(len(nodes), tile_rows),), adjacency.indptr, adjacency.indices, nodes,
        seeds, neighbors, degrees, len(nodes), *map(int, edge_mask), INCOMING=int(adjacency.incoming), FANOUT=fanout,
        PADDED_FANOUT=padded_fanout, TILE_ROWS=tile_rows,
    )  # fmt: skip
    return SampledNeighbors(torch.arange(0, len(neighbors) + 1, fanout, device=nodes.device), neighbors, degrees)


@triton.jit
def _sample_neighbors_kernel(
    indptr: tl.tensor, indices: tl.tensor, nodes: tl.tensor, seeds: tl.tensor, neighbors: tl.tensor,
    degrees: tl.tensor, row_count: tl.tensor, threshold: tl.tensor, UNDIRECTED: tl.constexpr, INCOMING: tl.constexpr,
    FANOUT: tl.constexpr, PADDED_FANOUT: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    slot = tl.arange(0, PADDED_FANOUT)[None, :]
    node = tl.load(nodes + row, row < row_count, -1)
    start = tl.load(indptr + node, node >= 0, 0)
    degree = tl.load(indptr + node + 1, node >= 0, 0) - start
    word = generate_random_bits(tl.load(seeds + SAMPLING_SEED) + INCOMING, node)
    sample_count = tl.minimum(degree, FANOUT)
    offset = tl.where(degree > FANOUT, sample_stratified_index(word, slot, FANOUT, degree), slot)
    neighbor = tl.load(indices + start + offset, slot < sample_count, 0)
    if INCOMING:
        is_masked = is_masked_edge(tl.load(seeds + EDGE_MASK_SEED), neighbor, node, threshold, UNDIRECTED)
    else:
        is_masked = is_masked_edge(tl.load(seeds + EDGE_MASK_SEED), node, neighbor, threshold, UNDIRECTED)
    keep_mask = (slot < sample_count) & ~is_masked
    tl.store(neighbors + row * FANOUT + slot, tl.where(keep_mask, neighbor, -1), (row < row_count) & (slot < FANOUT))
    kept_count = tl.sum(keep_mask.to(tl.int32), 1, keep_dims=True)
    tl.store(degrees + row, estimate_unmasked_degree(kept_count, degree - sample_count, threshold), row < row_count)
