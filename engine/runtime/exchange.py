"""Per-node arrays that are sharded by row, and variable-size exchanges of their rows.

Node i is row `i // world_size` of rank `i % world_size`. Unlike contiguous ranges, this balances batches whose nodes
have nearby indices. The exchanges wait for the device, so they serve initialization, validation, checkpoints and
encoding; a training step uses the fixed-size exchange of the embedding table.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.embedding import gather_rows
from dlsm.kernels.sampling import allocate_relabel_scratch, relabel


def compact_lists(lists: RaggedIndices) -> tuple[Tensor, Tensor]:
    """Return the int64 offsets [list_count + 1] and the concatenated entries of `lists`, on the device of `starts`."""
    lengths = lists.stops - lists.starts
    offsets = pad(lengths.cumsum(0), (1, 0))
    positions = (lists.starts - offsets[:-1]).repeat_interleave(lengths)
    positions += torch.arange(len(positions), device=positions.device)
    return offsets, lists.indices.index_select(0, positions.to(lists.indices.device)).to(offsets.device)


def compact_weights(lists: RaggedIndices) -> Tensor:
    """Return the weights of `lists`, which must have some, in the order of the entries from `compact_lists`."""
    assert lists.weights is not None
    return compact_lists(lists._replace(indices=lists.weights))[1]


class _Route(NamedTuple):
    request_order: Tensor  # int32 positions in the list of nodes, grouped by owner and without padding
    request_counts: list[int]  # per owner
    served_rows: Tensor  # int32 local rows, grouped by requesting rank
    served_counts: list[int]  # per requesting rank


class RowSharding:
    """The ownership of `node_count` rows. With several ranks every method is a collective, possibly of no nodes."""

    def __init__(self, node_count: int, distributed: DistributedContext, device: torch.device) -> None:
        self.node_count = node_count
        self.distributed = distributed
        self.device = device
        self.owned_nodes = slice(distributed.rank, node_count, distributed.world_size)
        self.row_count = len(range(node_count)[self.owned_nodes])
        self._relabel_scratch: Tensor | None = None

    def gather_rows(self, shard: Tensor, node_indices: Tensor) -> Tensor:
        """Return the rows of int32 `node_indices` from float32 shards [row_count, dim], with zeros for -1."""
        if not self.distributed.is_distributed:
            return gather_rows(shard, node_indices)
        route = self._route(node_indices)
        served = gather_rows(shard, route.served_rows)
        received = self.distributed.all_to_all_variable(served, route.served_counts, route.request_counts)
        return received.new_zeros(len(node_indices), shard.shape[1]).index_copy_(
            0, route.request_order.long(), received
        )

    def scatter_rows(self, shard: Tensor, node_indices: Tensor, rows: Tensor) -> None:
        """Write `rows` [len(node_indices), dim] into the shards of the owners of `node_indices`."""
        if self.distributed.is_distributed:
            route = self._route(node_indices)
            sent = gather_rows(rows, route.request_order)
            rows = self.distributed.all_to_all_variable(sent, route.request_counts, route.served_counts)
            node_indices = route.served_rows
        shard[node_indices.to(shard.device)] = rows.to(shard.device)

    def localize_lists(self, shard: Tensor, node_lists: list[RaggedIndices]) -> tuple[Tensor, list[RaggedIndices]]:
        """Return the rows that `node_lists` name, each fetched once, and the same lists as indices into those rows."""
        if not self.distributed.is_distributed:
            return shard, node_lists
        if self._relabel_scratch is None:
            self._relabel_scratch = allocate_relabel_scratch(self.node_count, self.device)
        offsets, entries = zip(*map(compact_lists, node_lists), strict=True)
        all_entries = torch.cat(entries)
        node_indices, local_indices = relabel(all_entries[:0], all_entries, self.node_count, self._relabel_scratch)
        local_entries = local_indices.split([len(list_entries) for list_entries in entries])
        local_lists = [
            RaggedIndices(indptr[:-1], indptr[1:], indices, None if lists.weights is None else compact_weights(lists))
            for indptr, indices, lists in zip(offsets, local_entries, node_lists, strict=True)
        ]
        return self.gather_rows(shard, node_indices[node_indices >= 0]), local_lists

    def _route(self, node_indices: Tensor) -> _Route:
        world_size = self.distributed.world_size
        owners = torch.where(node_indices >= 0, node_indices % world_size, world_size)
        counts = owners.bincount(minlength=world_size + 1)[:world_size]
        request_counts, served_counts = torch.stack([counts, self.distributed.all_to_all(counts)]).tolist()
        request_order = owners.to(torch.int16).argsort(stable=True)[: sum(request_counts)]
        requests = node_indices[request_order] // world_size
        served_rows = self.distributed.all_to_all_variable(requests, request_counts, served_counts)
        return _Route(request_order.int(), request_counts, served_rows, served_counts)

    def split_nodes(self, nodes: slice, chunk_node_count: int) -> list[slice]:
        """Split one rank's share of the nodes into chunks. The number of chunks is positive and equal on all ranks."""
        chunk_count = max(1, math.ceil(self.node_count / (self.distributed.world_size * chunk_node_count)))
        indices = range(self.node_count)[nodes]
        bounds = [len(indices) * chunk // chunk_count for chunk in range(chunk_count + 1)]
        chunks = (indices[start:stop] for start, stop in pairwise(bounds))
        return [slice(chunk.start, chunk.stop, chunk.step) for chunk in chunks]

    def get_local_rows(self, owned_nodes: slice) -> slice:
        """Return the shard rows of a chunk of this rank's own nodes."""
        start = owned_nodes.start // self.distributed.world_size
        return slice(start, start + len(range(self.node_count)[owned_nodes]))
