"""The bucket operations in Triton. See `ops` for the arguments. Packed rows are accessed as int32 words."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.bucketize import types
from dlsm.kernels.bucketize.types import Buckets
from dlsm.kernels.compiler.triton_launch import launch_kernel

MAX_CODE = tl.constexpr(types.MAX_CODE)
MIN_MAGNITUDE = tl.constexpr(types.MIN_MAGNITUDE)
MAGNITUDE_MASK = tl.constexpr(types.MAGNITUDE_MASK)
NO_SLOT = tl.constexpr(2**31 - 1)
TILE_SIZE = tl.constexpr(1024)


def bucketize(node_indices: Tensor, buckets: Buckets) -> None:
    """Each program reserves its slots in one bucket with one atomic add."""
    bucket_count, capacity = buckets.local_rows.shape
    grid = (triton.cdiv(len(node_indices), TILE_SIZE.value), bucket_count)
    launch_kernel(_bucketize_kernel, grid, node_indices, *buckets, len(node_indices), capacity, bucket_count)


def pack_rows(table: Tensor, rows: Tensor, packed: Tensor) -> None:
    """Round each value to the nearest code."""
    grid, tiling = _plan_tiles(len(rows), table.shape[1])
    launch_kernel(_pack_rows_kernel, grid, table, rows, packed.view(torch.int32), len(rows), *tiling)


def unpack_rows(packed: Tensor, rows: Tensor, output: Tensor) -> None:
    """Multiply the codes by their scales."""
    grid, tiling = _plan_tiles(*output.shape)
    launch_kernel(_unpack_rows_kernel, grid, packed.view(torch.int32), rows, output, len(rows), *tiling)


def merge_rows(packed: Tensor, rows: Tensor, scratch: Tensor, merged_rows: Tensor, sums: Tensor) -> None:
    """Record each row's slot per sender. The first sender's slot then gathers the others, without atomics."""
    sender_count, capacity = rows.shape
    grid = (triton.cdiv(rows.numel(), TILE_SIZE.value),)
    launch_kernel(_record_slots_kernel, grid, rows, scratch, capacity, sender_count)
    grid, tiling = _plan_tiles(*sums.shape)
    launch_kernel(
        _merge_rows_kernel, grid, packed.view(torch.int32), rows, scratch, merged_rows, sums, capacity, sender_count,
        triton.next_power_of_2(sender_count), *tiling,
    )  # fmt: skip


def _plan_tiles(row_count: int, dim: int) -> tuple[tuple[int], tuple[int, int, int]]:
    tile_words = triton.next_power_of_2(triton.cdiv(dim, 4))
    tile_rows = max(1, min(32, 512 // tile_words))
    return (triton.cdiv(row_count, tile_rows),), (dim, tile_words, tile_rows)


@triton.jit
def _bucketize_kernel(
    node_indices: tl.tensor, local_rows: tl.tensor, input_indices: tl.tensor, slot_indices: tl.tensor, sizes: tl.tensor,
    input_count: tl.tensor, capacity: tl.tensor, BUCKET_COUNT: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * TILE_SIZE + tl.arange(0, TILE_SIZE)
    bucket = tl.program_id(1)
    node = tl.load(node_indices + index, index < input_count, -1)
    is_member = (node >= 0) & (node % BUCKET_COUNT == bucket)
    first_position = tl.atomic_add(sizes + bucket, tl.sum(is_member.to(tl.int32)), sem="relaxed")
    position = first_position + tl.cumsum(is_member.to(tl.int32), 0) - 1
    has_slot = is_member & (position < capacity)
    slot = bucket * capacity + position
    tl.store(local_rows + slot, node // BUCKET_COUNT, has_slot)
    tl.store(input_indices + slot, index, has_slot)
    writes_padding = (node < 0) & (index < tl.where(bucket == 0, input_count, 0))
    tl.store(slot_indices + index, tl.where(has_slot, slot, -1), is_member | writes_padding)


@triton.jit
def _load_packed(packed: tl.tensor, row: tl.tensor, DIM: tl.constexpr, TILE_WORDS: tl.constexpr) -> tl.tensor:
    """Return float32 [rows, TILE_WORDS, 4], with zeros for a row of -1."""
    WORD_COUNT: tl.constexpr = (DIM + 3) // 4
    word = tl.arange(0, TILE_WORDS)[None, :]
    row_start = packed + row.to(tl.int64)[:, None] * (WORD_COUNT + 1)
    is_valid = (row >= 0)[:, None]
    words = tl.load(row_start + word, is_valid & (word < WORD_COUNT), 0)
    scale = tl.load(row_start + WORD_COUNT, is_valid, 0).to(tl.float32, bitcast=True)
    codes = (words[:, :, None] << (24 - 8 * tl.arange(0, 4))[None, None, :]) >> 24
    return codes.to(tl.float32) * scale[:, :, None]


@triton.jit
def _locate_values(row: tl.tensor, DIM: tl.constexpr, TILE_WORDS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return the offsets [rows, TILE_WORDS * 4] of float32 rows, and their mask."""
    column = tl.arange(0, 4 * TILE_WORDS)[None, :]
    return row.to(tl.int64)[:, None] * DIM + column, (row >= 0)[:, None] & (column < DIM)


@triton.jit
def _pack_rows_kernel(
    table: tl.tensor, rows: tl.tensor, packed: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr,
    TILE_WORDS: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    WORD_COUNT: tl.constexpr = (DIM + 3) // 4
    index = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    offsets, mask = _locate_values(tl.load(rows + index, index < row_count, -1), DIM, TILE_WORDS)
    values = tl.load(table + offsets, mask, 0.0)
    magnitude = tl.max(values.to(tl.int32, bitcast=True) & MAGNITUDE_MASK, 1).to(tl.float32, bitcast=True)
    scale = tl.where(magnitude < MIN_MAGNITUDE, MIN_MAGNITUDE, magnitude) / MAX_CODE
    codes = tl.floor(values * (1.0 / scale)[:, None] + 0.5).to(tl.int32) & 0xFF
    words = tl.sum(tl.reshape(codes, [TILE_ROWS, TILE_WORDS, 4]) << (8 * tl.arange(0, 4))[None, None, :], 2)
    word = tl.arange(0, TILE_WORDS)[None, :]
    row_start = packed + index * (WORD_COUNT + 1)
    tl.store(row_start[:, None] + word, words, (index < row_count)[:, None] & (word < WORD_COUNT))
    tl.store(row_start + WORD_COUNT, scale.to(tl.int32, bitcast=True), index < row_count)


@triton.jit
def _unpack_rows_kernel(
    packed: tl.tensor, rows: tl.tensor, output: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr,
    TILE_WORDS: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    values = _load_packed(packed, tl.load(rows + index, index < row_count, -1), DIM, TILE_WORDS)
    offsets, mask = _locate_values(tl.where(index < row_count, index, -1), DIM, TILE_WORDS)
    tl.store(output + offsets, tl.reshape(values, [TILE_ROWS, 4 * TILE_WORDS]), mask)


@triton.jit
def _record_slots_kernel(rows: tl.tensor, scratch: tl.tensor, capacity: tl.tensor, SENDER_COUNT: tl.constexpr) -> None:
    slot = tl.program_id(0) * TILE_SIZE + tl.arange(0, TILE_SIZE)
    row = tl.load(rows + slot, slot < SENDER_COUNT * capacity, -1)
    tl.store(scratch + row.to(tl.int64) * SENDER_COUNT + slot // capacity, slot % capacity, row >= 0)


@triton.jit
def _merge_rows_kernel(
    packed: tl.tensor, rows: tl.tensor, scratch: tl.tensor, merged_rows: tl.tensor, sums: tl.tensor,
    capacity: tl.tensor, SENDER_COUNT: tl.constexpr, TILE_SENDERS: tl.constexpr, DIM: tl.constexpr,
    TILE_WORDS: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    slot = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    row = tl.load(rows + slot, slot < SENDER_COUNT * capacity, -1)
    sender = tl.arange(0, TILE_SENDERS)[None, :]
    mask = (row >= 0)[:, None] & (sender < SENDER_COUNT)
    candidates = sender * capacity + tl.load(scratch + row.to(tl.int64)[:, None] * SENDER_COUNT + sender, mask, 0)
    # An entry of an earlier call names a slot that now holds another row.
    is_duplicate = mask & (tl.load(rows + candidates, mask, -1) == row[:, None])
    duplicates = tl.where(is_duplicate, candidates, NO_SLOT)
    is_first = tl.min(duplicates, 1) == slot
    next_slot = tl.where(is_first, slot, NO_SLOT)
    total = tl.zeros([TILE_ROWS, TILE_WORDS, 4], tl.float32)
    while tl.min(next_slot) < NO_SLOT:
        total += _load_packed(packed, tl.where(next_slot < NO_SLOT, next_slot, -1), DIM, TILE_WORDS)
        next_slot = tl.min(tl.where(duplicates > next_slot[:, None], duplicates, NO_SLOT), 1)
    offsets, value_mask = _locate_values(tl.where(is_first, slot, -1), DIM, TILE_WORDS)
    tl.store(sums + offsets, tl.reshape(total, [TILE_ROWS, 4 * TILE_WORDS]), value_mask)
    tl.store(merged_rows + slot, tl.where(is_first, row, -1), slot < SENDER_COUNT * capacity)
