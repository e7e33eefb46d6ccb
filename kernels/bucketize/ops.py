"""Checked entry points of the bucket operations. Their output shapes do not depend on the data."""

from typing import Protocol

import torch
from torch import Tensor

from dlsm.kernels.bucketize.types import Buckets, count_packed_bytes
from dlsm.kernels.dispatch import INT32, check_array, load_kernels


class BucketKernels(Protocol):
    """The functions of a backend module. They fill the outputs that they are given."""

    def bucketize(self, node_indices: Tensor, buckets: Buckets) -> None: ...

    def pack_rows(self, table: Tensor, rows: Tensor, packed: Tensor) -> None: ...

    def unpack_rows(self, packed: Tensor, rows: Tensor, output: Tensor) -> None: ...

    def merge_rows(self, packed: Tensor, rows: Tensor, scratch: Tensor, merged_rows: Tensor, sums: Tensor) -> None: ...


def _select_kernels(device: torch.device) -> BucketKernels:
    return load_kernels(__package__, device)


def bucketize(node_indices: Tensor, bucket_count: int, capacity: int) -> Buckets:
    """Distribute int32 `node_indices` [input_count], where -1 is padding, over buckets of `capacity` slots."""
    check_array("node_indices", node_indices, INT32, (None,))
    local_rows, input_indices = node_indices.new_full((2, bucket_count * capacity), -1)
    buckets = Buckets(
        local_rows.view(bucket_count, capacity),
        input_indices,
        node_indices.new_empty(len(node_indices)),
        node_indices.new_zeros(bucket_count),
    )
    _select_kernels(node_indices.device).bucketize(node_indices.contiguous(), buckets)
    return buckets


def pack_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]` as int8 `[len(rows), count_packed_bytes(dim)]`, with zeros for a row of -1.

    The error of a value is at most 1/254 of its row's largest magnitude. A NaN makes its whole row NaN.
    """
    check_array("table", table, (torch.float32,), (None, None))
    check_array("rows", rows, INT32, (None,))
    packed = rows.new_empty(len(rows), count_packed_bytes(table.shape[1]), dtype=torch.int8)
    _select_kernels(rows.device).pack_rows(table.contiguous(), rows.contiguous(), packed)
    return packed


def unpack_rows(packed: Tensor, rows: Tensor, dim: int) -> Tensor:
    """Return the values of `packed[rows]` as float32 `[len(rows), dim]`, with zeros for a row of -1."""
    check_array("packed", packed, (torch.int8,), (None, count_packed_bytes(dim)))
    check_array("rows", rows, INT32, (None,))
    output = rows.new_empty(len(rows), dim, dtype=torch.float32)
    _select_kernels(rows.device).unpack_rows(packed.contiguous(), rows.contiguous(), output)
    return output


def merge_rows(packed: Tensor, rows: Tensor, dim: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """Sum the packed values that belong to the same table row, in the order of their senders.

    Args:
        packed: int8 `[sender_count * capacity, count_packed_bytes(dim)]`.
        rows: int32 `[sender_count, capacity]`: the table row of each slot, distinct within a sender, or -1.
        dim: The number of values in a row.
        scratch: Contiguous int32 `[table_row_count, sender_count]`, zero at first. It needs no reset between calls
            with the same capacity.

    Returns:
        int32 `[sender_count * capacity]` with each table row at its first slot and -1 elsewhere, and float32
        `[sender_count * capacity, dim]` with the sums in those slots. The other slots are unspecified.
    """
    check_array("rows", rows, INT32, (None, None))
    check_array("packed", packed, (torch.int8,), (rows.numel(), count_packed_bytes(dim)))
    check_array("scratch", scratch, INT32, (None, rows.shape[0]))
    merged_rows = rows.new_empty(rows.numel())
    sums = rows.new_empty(rows.numel(), dim, dtype=torch.float32)
    _select_kernels(rows.device).merge_rows(packed.contiguous(), rows.contiguous(), scratch, merged_rows, sums)
    return merged_rows, sums
