"""The bucket operations in numba. See `ops` for the arguments."""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.bucketize.types import MAGNITUDE_MASK, MAX_CODE, MIN_MAGNITUDE, Buckets, get_scales
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import CACHE_LINE_FLOATS, prefetch
from dlsm.kernels.dispatch import to_numpy_views

PREFETCH_DISTANCE = 12  # In rows.
MIN_MAGNITUDE_BITS = int(np.float32(MIN_MAGNITUDE).view(np.int32))


def bucketize(node_indices: Tensor, buckets: Buckets) -> None:
    """Fill each bucket in input order, on one thread, since this runs beside the training step."""
    _bucketize_kernel(*to_numpy_views(node_indices, *buckets))


def pack_rows(table: Tensor, rows: Tensor, packed: Tensor) -> None:
    """Round each value to the nearest code."""
    run_parallel(_pack_rows_kernel, *to_numpy_views(table, table.view(torch.int32), rows, packed, get_scales(packed)))


def unpack_rows(packed: Tensor, rows: Tensor, output: Tensor) -> None:
    """Multiply the codes by their scales."""
    run_parallel(_unpack_rows_kernel, *to_numpy_views(packed, get_scales(packed), rows, output))


def merge_rows(packed: Tensor, rows: Tensor, scratch: Tensor, merged_rows: Tensor, sums: Tensor) -> None:
    """Add every slot to the first slot of its table row."""
    run_parallel(_merge_rows_kernel, *to_numpy_views(packed, get_scales(packed), rows, scratch, merged_rows, sums))


@kernel
def _bucketize_kernel(
    node_indices: Array, local_rows: Array, input_indices: Array, slot_indices: Array, sizes: Array
) -> None:
    bucket_count, capacity = local_rows.shape
    for index, node in enumerate(node_indices):
        slot_indices[index] = -1
        if node >= 0:
            local_row, bucket = divmod(np.uint32(node), np.uint32(bucket_count))
            position = sizes[bucket]
            sizes[bucket] += 1
            if position < capacity:
                local_rows[bucket, position] = local_row
                slot_indices[index] = bucket * capacity + position
                input_indices[slot_indices[index]] = index


@kernel
def _pack_rows_kernel(
    thread_index: int, thread_count: int, table: Array, table_bits: Array, rows: Array, packed: Array, scales: Array
) -> None:
    dim = table.shape[1]
    for index in range(*get_partition_range(len(rows), thread_index, thread_count)):
        next_row = max(rows[min(index + PREFETCH_DISTANCE, len(rows) - 1)], 0)
        for column in range(0, dim, CACHE_LINE_FLOATS):
            prefetch(table, (next_row, column))
        if rows[index] < 0:
            packed[index] = 0
            continue
        row = np.uint64(rows[index])
        magnitude_bits = np.int32(MIN_MAGNITUDE_BITS)
        for column in range(dim):
            magnitude_bits = max(magnitude_bits, np.int32(table_bits[row, column] & MAGNITUDE_MASK))
        magnitude = np.int32(magnitude_bits).view(np.float32)
        inverse_scale = np.float32(MAX_CODE) / magnitude
        for column in range(dim):
            packed[index, column] = np.int32(np.floor(table[row, column] * inverse_scale + np.float32(0.5)))
        scales[index, -1] = magnitude / np.float32(MAX_CODE)


@kernel
def _unpack_rows_kernel(
    thread_index: int, thread_count: int, packed: Array, scales: Array, rows: Array, output: Array
) -> None:
    for index in range(*get_partition_range(len(rows), thread_index, thread_count)):
        row = np.uint64(max(rows[index], 0))
        scale = scales[row, -1] if rows[index] >= 0 else np.float32(0)
        for column in range(output.shape[1]):
            output[index, column] = np.float32(packed[row, column]) * scale


@kernel
def _merge_rows_kernel(
    thread_index: int, thread_count: int, packed: Array, scales: Array, rows: Array, scratch: Array,
    merged_rows: Array, sums: Array,
) -> None:  # fmt: skip
    """A thread merges only its own range of table rows, so there is no race and the order of sums is fixed."""
    first_row, stop_row = get_partition_range(len(scratch), thread_index, thread_count)
    flat_rows = rows.ravel()
    first_slots = scratch.ravel()  # One entry per table row is enough here.
    for slot, row in enumerate(flat_rows):
        if row < 0 and thread_index == 0:
            merged_rows[slot] = -1
        if not first_row <= row < stop_row:
            continue
        scale = scales[slot, -1]
        first_slot = first_slots[row]
        # An entry of an earlier call either names a later slot or another row, or happens to be right.
        if first_slot < slot and flat_rows[first_slot] == row:
            merged_rows[slot] = -1
            for column in range(sums.shape[1]):
                sums[np.uint64(first_slot), column] += np.float32(packed[slot, column]) * scale
        else:
            first_slots[row] = slot
            merged_rows[slot] = row
            for column in range(sums.shape[1]):
                sums[slot, column] = np.float32(packed[slot, column]) * scale
