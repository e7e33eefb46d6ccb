"""The bucket operations in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor

from dlsm.kernels.bucketize.types import MAX_CODE, MIN_MAGNITUDE, Buckets, get_scales


def bucketize(node_indices: Tensor, buckets: Buckets) -> None:
    """Fill each bucket in input order."""
    bucket_count, capacity = buckets.local_rows.shape
    buckets.slot_indices.fill_(-1)
    for bucket in range(bucket_count):
        members = ((node_indices >= 0) & (node_indices % bucket_count == bucket)).nonzero()[:, 0]
        buckets.sizes[bucket] = len(members)
        members = members[:capacity]
        slots = bucket * capacity + torch.arange(len(members), device=members.device)
        buckets.local_rows.view(-1)[slots] = node_indices[members] // bucket_count
        buckets.input_indices[slots] = members.int()
        buckets.slot_indices[members] = slots.int()


def pack_rows(table: Tensor, rows: Tensor, packed: Tensor) -> None:
    """Round each value to the nearest code."""
    values = torch.where(rows[:, None] >= 0, table[rows], 0)
    magnitudes = values.abs().amax(1, keepdim=True).clamp_min(MIN_MAGNITUDE)
    packed[:, : table.shape[1]] = (values * (MAX_CODE / magnitudes) + 0.5).floor().to(torch.int8)
    get_scales(packed)[:, -1:] = magnitudes / MAX_CODE


def unpack_rows(packed: Tensor, rows: Tensor, output: Tensor) -> None:
    """Multiply the codes by their scales."""
    values = packed[:, : output.shape[1]] * get_scales(packed)[:, -1:]
    output.copy_(torch.where(rows[:, None] >= 0, values[rows], 0))


def merge_rows(packed: Tensor, rows: Tensor, scratch: Tensor, merged_rows: Tensor, sums: Tensor) -> None:
    """Add every slot to the first slot of its table row."""
    rows = rows.view(-1)
    slots = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    values = torch.empty_like(sums)
    unpack_rows(packed, torch.where(rows >= 0, slots, -1), values)
    first_slots = slots.new_full((len(scratch) + 1,), len(rows)).scatter_reduce_(0, rows.long() + 1, slots, "amin")
    sums.zero_().index_add_(0, first_slots[rows + 1], values)
    merged_rows.copy_(torch.where(first_slots[rows + 1] == slots, rows, -1))
