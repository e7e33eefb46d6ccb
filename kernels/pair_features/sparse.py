"""Path sums for a batch of sources as one sparse table, sorted by the key `query << 32 | node`.

The reference and Triton backends share these steps. Each supplies the function that expands one hop.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.kernels.pair_features.records import (
    ALLOCATION,
    CHANNEL_COUNT,
    COUNT,
    IGNORED_BIT_COUNT,
    IN_OUT,
    MAX_NODE_INDEX,
    OUT_IN,
    OUT_OUT,
    SECOND_HOP_WIDTH,
    THIRD_HOP,
    THIRD_HOP_WIDTH,
    WALK,
    CandidateRequest,
    PathGraph,
    PathLimits,
    PathSums,
)
from dlsm.kernels.types import CSR


class Hop(NamedTuple):
    """One hop from a frontier, with a row for each (query, node) entry."""

    edges: CSR[Tensor]
    keys: Tensor  # int64 [entry_count]
    sources: Tensor  # int32 [entry_count]: the node on which the entry's window is centered
    counts: Tensor  # int64 [entry_count]: the length of that window


class VisitedEdges(NamedTuple):
    """The edges in the windows of a hop, entry by entry."""

    keys: Tensor  # int64 [edge_count]: the query and the edge's endpoint
    weights: Tensor  # float32 [edge_count]; ones on a graph without weights


class HopKernels(NamedTuple):
    """What a backend implements."""

    list_edges: Callable[[Hop], VisitedEdges]
    # In place, from (counts, weights [entry_count, width], each visited edge's weight, its row, sums, first_channel).
    add_weights: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, int], None]


class PathTable:
    """The sums of the (query, node) pairs that the hops have reached so far."""

    def __init__(self, kernels: HopKernels, sources: Tensor) -> None:
        self.kernels = kernels
        self.sources = sources
        self.keys = sources.new_empty(0, dtype=torch.int64)
        self.sums = sources.new_empty(0, CHANNEL_COUNT, dtype=torch.float32)

    def plan_hop(self, edges: CSR[Tensor], keys: Tensor, edge_budget: int) -> Hop:
        """Halve each query's fanout from `edge_budget` until its entries' windows fit that budget."""
        queries = keys >> 32
        fanouts = edge_budget >> torch.arange(edge_budget.bit_length(), device=keys.device)
        nodes = keys & MAX_NODE_INDEX
        counts = torch.minimum((edges.indptr[nodes + 1] - edges.indptr[nodes])[:, None], fanouts)
        totals = counts.new_zeros(len(self.sources), len(fanouts)).index_add_(0, queries, counts)
        halving_counts = (totals[:, :-1] > edge_budget).sum(1)
        return Hop(edges, keys, self.sources[queries], counts.gather(1, halving_counts[queries, None])[:, 0])

    def add_hops(self, hops: list[tuple[Hop, Tensor, int]]) -> None:
        """Add each hop's weights `[entry_count, width]`, from its first channel on, to the nodes that it reaches."""
        visited = [self.kernels.list_edges(hop) for hop, _, _ in hops]
        key_parts = [self.keys, *(edges.keys for edges in visited)]
        self.keys, rows = torch.cat(key_parts).unique(return_inverse=True)
        previous_rows, *hop_rows = rows.split([len(part) for part in key_parts])
        self.sums = self.sums.new_zeros(len(self.keys), CHANNEL_COUNT).index_copy_(0, previous_rows, self.sums)
        for (hop, weights, first_channel), edges, edge_rows in zip(hops, visited, hop_rows, strict=True):
            self.kernels.add_weights(
                hop.counts, weights.contiguous(), edges.weights, edge_rows, self.sums, first_channel
            )

    def read_sums(self, keys: Tensor) -> Tensor:
        """Return `[*keys.shape, CHANNEL_COUNT]`, with zeros for a key that is not in the table."""
        if not len(self.keys):
            return self.sums.new_zeros(*keys.shape, CHANNEL_COUNT)
        rows = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        return torch.where((self.keys[rows] == keys)[..., None], self.sums[rows], 0)

    def select_rows(self, priorities: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return each query's at most `count` rows of highest positive priority, and their ranks from 0."""
        rows = (priorities > 0).nonzero()[:, 0]
        rounded = (priorities[rows].view(torch.int32).long() + (1 << (IGNORED_BIT_COUNT - 1))) >> IGNORED_BIT_COUNT
        queries = self.keys[rows] >> 32
        rows = rows[((queries << 32) - rounded).argsort(stable=True)]
        ranks = torch.arange(len(rows), device=rows.device) - torch.searchsorted(queries, queries)
        return rows[ranks < count], ranks[ranks < count]


def get_degrees(graph: PathGraph, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the float32 out- and in-degree of each key's node."""
    nodes = keys & MAX_NODE_INDEX
    return graph.out_degrees[nodes], graph.in_degrees[nodes]


def compute_path_sums(
    kernels: HopKernels,
    graph: PathGraph,
    sources: Tensor,
    listed: CSR[Tensor],
    request: CandidateRequest,
    limits: PathLimits,
) -> PathSums:
    """See `ops.compute_path_sums`."""
    table = PathTable(kernels, sources)
    query_keys = torch.arange(len(sources), device=sources.device) << 32
    source_keys = query_keys + sources
    _add_two_hops(table, graph, source_keys, limits)
    third_hop_totals = _add_third_hop(table, graph, source_keys, limits)
    listed_keys, excluded_keys = (
        query_keys.repeat_interleave(rows.indptr.diff()) + rows.indices for rows in (listed, request.excluded)
    )
    candidates = _select_candidates(table, request, torch.cat([listed_keys, excluded_keys]))
    return PathSums(
        listed_sums=table.read_sums(listed_keys),
        candidates=candidates,
        candidate_sums=table.read_sums(query_keys[:, None] + candidates),
        source_sums=table.read_sums(source_keys),
        third_hop_totals=third_hop_totals,
    )


def _add_two_hops(table: PathTable, graph: PathGraph, source_keys: Tensor, limits: PathLimits) -> None:
    directions = graph.out_edges, graph.in_edges
    first_hops = [table.plan_hop(edges, source_keys, limits.neighbor_count) for edges in directions]
    hops = [(first_hops[1], torch.ones(len(source_keys), 1, device=source_keys.device), 0)]
    first_channel = OUT_OUT
    for first_hop in first_hops:
        keys, first_weights = table.kernels.list_edges(first_hop)
        out_degrees, in_degrees = get_degrees(graph, keys)
        for edges, degrees in zip(directions, (out_degrees, in_degrees), strict=True):
            divisors = torch.stack([torch.ones_like(degrees), degrees, out_degrees + in_degrees], 1).clamp_min(1)
            hop = table.plan_hop(edges, keys, limits.edge_budget)
            hops.append((hop, first_weights[:, None] / divisors, first_channel))
            first_channel += SECOND_HOP_WIDTH
    table.add_hops(hops)


def _add_third_hop(table: PathTable, graph: PathGraph, source_keys: Tensor, limits: PathLimits) -> Tensor:
    """Return `PathSums.third_hop_totals`."""
    own_source_keys = source_keys[table.keys >> 32]
    out_degrees, in_degrees = get_degrees(graph, table.keys)
    source_out_degrees, source_in_degrees = get_degrees(graph, own_source_keys)
    degrees = out_degrees + in_degrees
    undirected_sums = table.sums[:, OUT_OUT:THIRD_HOP].unflatten(1, (4, SECOND_HOP_WIDTH)).sum(1)
    out_cosines = table.sums[:, OUT_IN + COUNT] / (source_out_degrees * out_degrees).clamp_min(1).sqrt()
    in_cosines = table.sums[:, IN_OUT + COUNT] / (source_in_degrees * in_degrees).clamp_min(1).sqrt()
    cosines = undirected_sums[:, COUNT] / ((source_out_degrees + source_in_degrees) * degrees).clamp_min(1).sqrt()
    priorities = torch.where(table.keys == own_source_keys, 0, out_cosines + cosines)
    rows, _ = table.select_rows(priorities, limits.similar_count)
    keys = table.keys[rows]
    hops = []
    for direction, (edges, hop_degrees) in enumerate([(graph.out_edges, out_degrees), (graph.in_edges, in_degrees)]):
        weights = [
            table.sums[rows, OUT_IN + WALK] / hop_degrees[rows].clamp_min(1),
            undirected_sums[rows, ALLOCATION] / degrees[rows].clamp_min(1),
            *(values[rows] ** power for values in (out_cosines, in_cosines) for power in (2, 8)),
        ]
        hop = table.plan_hop(edges, keys, limits.edge_budget)
        hops.append((hop, torch.stack(weights, 1), THIRD_HOP + direction * THIRD_HOP_WIDTH))
    table.add_hops(hops)
    return table.sums.new_zeros(len(source_keys), THIRD_HOP_WIDTH).index_add_(0, keys >> 32, hops[0][1])


def _select_candidates(table: PathTable, request: CandidateRequest, ineligible_keys: Tensor) -> Tensor:
    candidates = table.sources.new_full((len(table.sources), request.candidate_count), -1)
    if not request.candidate_count:
        return candidates
    queries = table.keys >> 32
    nodes = table.keys & MAX_NODE_INDEX
    is_eligible = ~torch.isin(table.keys, ineligible_keys)
    if request.allowed_mask is not None:
        is_eligible &= request.allowed_mask[nodes]
    sums = torch.where(is_eligible[:, None], table.sums, 0)
    maxima = sums.new_zeros(len(candidates), CHANNEL_COUNT)
    maxima.scatter_reduce_(0, queries[:, None].expand_as(sums), sums, "amax")
    scales = request.channel_weights / maxima.clamp_min(1e-30)
    rows, ranks = table.select_rows((sums * scales[queries]).sum(1), request.candidate_count)
    candidates[queries[rows], ranks] = nodes[rows].int()
    return candidates
