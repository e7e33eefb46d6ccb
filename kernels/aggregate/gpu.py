"""Aggregation in Triton, with one warp per list."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.aggregate.types import RaggedIndices
from dlsm.kernels.compiler.triton_launch import launch_kernel

TILE_ENTRIES = tl.constexpr(16)


def run_forward(x: Tensor, lists: RaggedIndices, output: Tensor, offset: int, scales: Tensor) -> None:
    """Write each list's result to `output`, and the factor that its sum was multiplied by to `scales`."""
    _launch_aggregation(x, lists, output, offset, scales, is_backward=False)


def run_backward(grad_input: Tensor, lists: RaggedIndices, grad_output: Tensor, offset: int, scales: Tensor) -> None:
    """Add each list's gradient to its rows of `grad_input`."""
    _launch_aggregation(grad_input, lists, grad_output, offset, scales, is_backward=True)


def _launch_aggregation(
    x: Tensor, lists: RaggedIndices, output: Tensor, offset: int, scales: Tensor, is_backward: bool
) -> None:
    dim = x.shape[1]
    tile_columns = min(64, triton.next_power_of_2(dim))
    launch_kernel(
        _aggregate_kernel, (len(output), triton.cdiv(dim, tile_columns)), lists.starts, lists.stops, lists.indices,
        lists.weights, x, output, scales, offset, output.shape[1], dim, tile_columns, is_backward, num_warps=1,
    )  # fmt: skip


@triton.jit
def _aggregate_kernel(
    starts: tl.tensor, stops: tl.tensor, indices: tl.tensor, weights: tl.tensor, x: tl.tensor, output: tl.tensor,
    scales: tl.tensor, OFFSET: tl.constexpr, OUTPUT_STRIDE: tl.constexpr, DIM: tl.constexpr,
    TILE_COLUMNS: tl.constexpr, IS_BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """In the backward pass, `x` and `output` point to their gradients."""
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    start = tl.load(starts + row)
    stop = tl.load(stops + row)
    output += row * OUTPUT_STRIDE + OFFSET + column
    sums = tl.zeros([TILE_ENTRIES, TILE_COLUMNS], tl.float32)
    valid_counts = tl.zeros([TILE_ENTRIES], tl.int32)
    if IS_BACKWARD:
        sums += (tl.load(output, column < DIM, 0.0) * tl.load(scales + row))[None, :]
    while start < stop:
        entry = start + tl.arange(0, TILE_ENTRIES)
        node = tl.load(indices + entry, entry < stop, -1).to(tl.int64)
        pointers = x + node[:, None] * DIM + column[None, :]
        mask = (node >= 0)[:, None] & (column < DIM)[None, :]
        weight = 1.0 if weights is None else tl.load(weights + entry, entry < stop, 0.0)[:, None]
        if IS_BACKWARD:
            tl.atomic_add(pointers, sums * weight, mask, sem="relaxed")
        else:
            sums += tl.load(pointers, mask, 0.0) * weight
            valid_counts += (node >= 0).to(tl.int32)
        start += TILE_ENTRIES
    if not IS_BACKWARD:
        scale = 1.0 / tl.maximum(tl.sum(valid_counts), 1) if weights is None else 1.0
        tl.store(output, tl.sum(sums, 0) * scale, column < DIM)
        tl.store(scales + row, scale)
