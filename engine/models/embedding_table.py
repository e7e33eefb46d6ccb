"""The embedding table: one learned vector per node, with the state of its row-wise optimizer."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.engine.runtime.device import MemoryPlacement
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.kernels.bucketize import bucketize, count_packed_bytes, merge_rows, pack_rows, unpack_rows
from dlsm.kernels.embedding import gather_rows, update_rows

SQUARED_GRADIENT_DECAY = 0.8  # Per update of a row.
SMOOTHING_DEGREE_EXPONENT = 0.4
CAPACITY_STANDARD_DEVIATIONS = 5
CAPACITY_ALIGNMENT = 16


class LookupPlan(NamedTuple):
    """Where a batch's rows come from. It is computed from the batch alone, so it can overlap the previous step."""

    slot_indices: Tensor  # int32 [node_count]: each node's table row, or its slot in the flattened buckets; or -1
    requested_rows: Tensor | None = None  # int32 [world_size, bucket_capacity]: each slot's row at its owner, or -1
    batch_rows: Tensor | None = None  # int32 [world_size * bucket_capacity]: the inverse of `slot_indices`
    is_complete: Tensor | None = None  # float32 scalar: 1 if every node has a slot, and otherwise 0


class EmbeddingTable:
    """A table that one process holds whole. Its step methods have static shapes and never wait for the device."""

    def __init__(self, sharding: RowSharding, dim: int, placement: MemoryPlacement) -> None:
        self.sharding = sharding
        self.values = placement.allocate_tensor(sharding.row_count, dim)
        self.best_values = placement.allocate_tensor(sharding.row_count, dim)
        self.squared_gradient_sums = placement.allocate_tensor(sharding.row_count)
        self.bytes_per_step = 0.0  # Sent to other ranks, with padding.

    def plan_lookup(self, node_indices: Tensor) -> LookupPlan:
        """Return the plan for distinct int32 `node_indices`, where -1 is padding. This is no collective."""
        return LookupPlan(node_indices)

    def lookup(self, plan: LookupPlan) -> Tensor:
        """Return float32 rows [node_count, dim], with zeros for padding."""
        return gather_rows(self.values, plan.slot_indices)

    def apply_gradients(self, plan: LookupPlan, gradients: Tensor, learning_rate: Tensor) -> None:
        """Update the rows of the latest `lookup` by their `gradients` [node_count, dim]."""
        self._update_rows(plan.slot_indices, gradients, learning_rate)

    def get_state(self) -> dict[str, Tensor]:
        """Return this rank's arrays, under their names in a checkpoint."""
        return {"values": self.values, "squares": self.squared_gradient_sums, "best": self.best_values}

    def reset_optimizer(self, is_frozen: Tensor) -> None:
        """Clear the optimizer's state, and fix the rows in the boolean mask `is_frozen` [row_count] at zero."""
        is_frozen = is_frozen.to(self.values.device)
        self.values[is_frozen] = 0
        self.squared_gradient_sums.copy_(torch.where(is_frozen, torch.inf, 0))

    def _update_rows(self, rows: Tensor, gradients: Tensor, learning_rate: Tensor) -> None:
        update_rows(self.values, self.squared_gradient_sums, rows, gradients, learning_rate, SQUARED_GRADIENT_DECAY)


class ShardedEmbeddingTable(EmbeddingTable):
    """One rank's rows. A step makes three all-to-all exchanges of equal splits: indices, rows and gradients.

    Rows and gradients travel as int8 with one scale per row; the table stays float32. A row that several ranks use
    takes one step, on the sum of their gradients.
    """

    def __init__(self, sharding: RowSharding, dim: int, placement: MemoryPlacement, bucket_capacity: int) -> None:
        super().__init__(sharding, dim, placement)
        self.dim = dim
        self.distributed = sharding.distributed
        self.bucket_capacity = bucket_capacity
        world_size = self.distributed.world_size
        self.bytes_per_step = (world_size - 1) * bucket_capacity * (4 + 2 * count_packed_bytes(dim))
        self._served_rows = torch.empty(0)
        self._merge_scratch = torch.zeros(sharding.row_count, world_size, dtype=torch.int32, device=sharding.device)

    def plan_lookup(self, node_indices: Tensor) -> LookupPlan:
        """Assign each node a slot in its owner's bucket."""
        buckets = bucketize(node_indices, self.distributed.world_size, self.bucket_capacity)
        is_complete = (buckets.sizes.max() <= self.bucket_capacity).float()
        return LookupPlan(buckets.slot_indices, buckets.local_rows, buckets.input_indices, is_complete)

    def lookup(self, plan: LookupPlan) -> Tensor:
        """Fetch the rows from their owners. This is a collective."""
        assert plan.requested_rows is not None
        self._served_rows = self.distributed.all_to_all(plan.requested_rows)
        received = self._exchange_rows(self.values, self._served_rows.view(-1))
        return unpack_rows(received, plan.slot_indices, self.dim)

    def apply_gradients(self, plan: LookupPlan, gradients: Tensor, learning_rate: Tensor) -> None:
        """Send the gradients to the rows' owners, which merge and apply them. This is a collective."""
        assert plan.batch_rows is not None
        received = self._exchange_rows(gradients.contiguous(), plan.batch_rows)
        self._update_rows(*merge_rows(received, self._served_rows, self.dim, self._merge_scratch), learning_rate)

    def _exchange_rows(self, rows: Tensor, row_indices: Tensor) -> Tensor:
        packed = pack_rows(rows, row_indices)
        return self.distributed.all_to_all(packed.view(self.distributed.world_size, -1)).view_as(packed)


def estimate_bucket_capacity(sample_batches: list[Tensor], node_count: int, world_size: int) -> int:
    """Return a bucket size that batches like the node indices in `sample_batches` almost never exceed."""
    sizes = torch.stack([(nodes[nodes >= 0] % world_size).bincount(minlength=world_size) for nodes in sample_batches])
    variances, means = torch.var_mean(sizes.double(), 0)
    # The deviation of few samples can be too low by chance, so it is raised to that of independent nodes.
    independent_variance = float(means.max() * (1 - means.max() * world_size / node_count).clamp_min(0))
    deviation = math.sqrt(max(float(variances.mean()), independent_variance))
    bound = float(means.max()) + CAPACITY_STANDARD_DEVIATIONS * deviation
    return min(math.ceil(node_count / world_size), (int(bound) // CAPACITY_ALIGNMENT + 1) * CAPACITY_ALIGNMENT)


def list_table_array_bytes(row_count: int, dim: int) -> list[int]:
    """Return the size in bytes of each of a table's arrays."""
    return [4 * row_count * dim, 4 * row_count * dim, 4 * row_count]


def compute_smoothing_weights(degrees: Tensor) -> Tensor:
    """Return each node's weight [node_count] when rows are averaged over neighbors: a hub says less about each."""
    return degrees.sum(1).clamp_min(1) ** -SMOOTHING_DEGREE_EXPONENT
