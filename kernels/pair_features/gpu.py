"""Path sums in Triton. Each lane takes one visited edge, so a hub and a leaf balance alike.

One kernel finds an edge's frontier entry, window and endpoint. After a sort has merged equal endpoints, another adds
the entry's weights to all of the endpoint's channels. No array of edges by channels is stored.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.csr.gpu import find_lower_bound
from dlsm.kernels.pair_features import sparse

TILE_EDGE_COUNT = 512


def list_edges(hop: sparse.Hop) -> sparse.VisitedEdges:
    """See `sparse.HopKernels`."""
    stops = hop.counts.cumsum(0)
    edge_count = int(hop.counts.sum())
    keys = torch.empty(edge_count, dtype=torch.int64, device=stops.device)
    edge_weights = torch.ones(edge_count, device=stops.device)
    has_weights = hop.edges.weights is not None
    if edge_count:
        launch_kernel(
            _list_edges_kernel, (triton.cdiv(edge_count, TILE_EDGE_COUNT),), hop.edges.indptr, hop.edges.indices,
            hop.edges.weights if has_weights else edge_weights, hop.keys, hop.sources, hop.counts.contiguous(), stops,
            keys, edge_weights, len(stops), edge_count, has_weights, TILE_EDGE_COUNT,
        )  # fmt: skip
    return sparse.VisitedEdges(keys, edge_weights)


def add_weights(
    counts: Tensor, weights: Tensor, edge_weights: Tensor, rows: Tensor, sums: Tensor, first_channel: int
) -> None:
    """See `sparse.HopKernels`."""
    width = weights.shape[1]
    if len(rows):
        launch_kernel(
            _add_weights_kernel, (triton.cdiv(len(rows), TILE_EDGE_COUNT),), counts.cumsum(0), weights, edge_weights,
            rows, sums, len(counts), len(rows), first_channel, sums.shape[1], width, triton.next_power_of_2(width),
            TILE_EDGE_COUNT,
        )  # fmt: skip


compute_path_sums = partial(sparse.compute_path_sums, sparse.HopKernels(list_edges, add_weights))


@triton.jit
def _find_entries(
    stops: tl.tensor, entry_count: tl.tensor, edge_count: tl.tensor, TILE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return this program's edges, their frontier entries and their mask. Lanes past the end repeat the last edge."""
    lane = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    edge = tl.minimum(lane, edge_count - 1)
    zeros = tl.zeros((TILE,), tl.int64)
    return edge, find_lower_bound(stops, zeros, zeros + entry_count, edge + 1), lane < edge_count


@triton.jit
def _list_edges_kernel(
    indptr: tl.tensor, indices: tl.tensor, weights: tl.tensor, entry_keys: tl.tensor, sources: tl.tensor,
    counts: tl.tensor, stops: tl.tensor, keys: tl.tensor, edge_weights: tl.tensor, entry_count: tl.tensor,
    edge_count: tl.tensor, HAS_WEIGHTS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    edge, entry, mask = _find_entries(stops, entry_count, edge_count, TILE)
    entry_key = tl.load(entry_keys + entry)
    query_key = (entry_key >> 32) << 32
    node = entry_key - query_key
    count = tl.load(counts + entry)
    step = edge - tl.load(stops + entry) + count
    start = tl.load(indptr + node)
    degree = tl.load(indptr + node + 1) - start
    # A row that is visited whole needs no search for its center.
    search_stop = tl.where(count < degree, start + degree, start)
    center = find_lower_bound(indices, start, search_stop, tl.load(sources + entry)) - start
    offset = start + (center + degree - count // 2 + step) % degree
    tl.store(keys + edge, query_key + tl.load(indices + offset), mask)
    if HAS_WEIGHTS:
        tl.store(edge_weights + edge, tl.load(weights + offset), mask)


@triton.jit
def _add_weights_kernel(
    stops: tl.tensor, weights: tl.tensor, edge_weights: tl.tensor, rows: tl.tensor, sums: tl.tensor,
    entry_count: tl.tensor, edge_count: tl.tensor, first_channel: tl.tensor, CHANNEL_COUNT: tl.constexpr,
    WIDTH: tl.constexpr, PADDED_WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    edge, entry, edge_mask = _find_entries(stops, entry_count, edge_count, TILE)
    column = tl.arange(0, PADDED_WIDTH)[None, :]
    mask = edge_mask[:, None] & (column < WIDTH)
    values = tl.load(weights + entry[:, None] * WIDTH + column, mask, 0.0) * tl.load(edge_weights + edge)[:, None]
    pointers = sums + tl.load(rows + edge)[:, None] * CHANNEL_COUNT + first_channel + column
    tl.atomic_add(pointers, values, mask, sem="relaxed")
