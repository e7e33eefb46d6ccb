"""Column normalization in Triton. See `ops` for the arguments and the formulas.

Each pass has two launches on one grid. The first writes each program's partial sums. In the second, every program
adds up those sums again, which costs less than a third launch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel

MAX_PROGRAM_COUNT = 128  # Per matrix.
PROGRAM_COUNT = tl.constexpr(MAX_PROGRAM_COUNT)
TILE_ELEMENT_COUNT = 4096


def run_forward(x: Tensor, weights: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output and the statistics."""
    grid, sizes, partial_sums = _plan_tiles(x)
    weight_sums = x.new_empty(len(x), grid[0])
    output = torch.empty_like(x)
    statistics = x.new_empty(2, len(x), x.shape[2])
    launch_kernel(_sum_products_kernel, grid, x, None, weights, partial_sums, weight_sums, *sizes, num_warps=8)
    launch_kernel(
        _forward_kernel, grid, x, partial_sums, weight_sums, log_scales, output, statistics, *sizes, num_warps=8
    )
    return output, statistics


def run_backward(grad_output: Tensor, output: Tensor, weights: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and of `log_scales`."""
    grid, sizes, partial_sums = _plan_tiles(output)
    gradients = torch.empty_like(output), output.new_empty(len(output))
    launch_kernel(_sum_products_kernel, grid, grad_output, output, None, partial_sums, None, *sizes, num_warps=8)
    launch_kernel(
        _backward_kernel, grid, grad_output, weights, partial_sums, statistics, *gradients, *sizes, num_warps=8
    )
    return gradients


def _plan_tiles(x: Tensor) -> tuple[tuple[int, int], tuple[int, ...], Tensor]:
    stack_size, row_count, dim = x.shape
    tile_columns = triton.next_power_of_2(dim)
    tile_rows = max(1, TILE_ELEMENT_COUNT // tile_columns)
    program_count = max(1, min(MAX_PROGRAM_COUNT, triton.cdiv(row_count, tile_rows)))
    partial_sums = x.new_empty(stack_size, program_count, dim)
    return (program_count, stack_size), (row_count, dim, tile_rows, tile_columns), partial_sums


@triton.jit
def _locate_tile(
    start: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    row = start + tl.arange(0, TILE_ROWS)[:, None]
    column = tl.arange(0, TILE_COLUMNS)[None, :]
    offsets = (tl.program_id(1).to(tl.int64) * row_count + row) * DIM + column
    return row, offsets, (row < row_count) & (column < DIM)


@triton.jit
def _sum_products_kernel(
    x: tl.tensor, factors: tl.tensor, weights: tl.tensor, partial_sums: tl.tensor, weight_sums: tl.tensor,
    row_count: tl.tensor, DIM: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the rows of `x` times `weights`, or times `factors` if there are no weights."""
    sums = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    weight_sum = tl.zeros([TILE_ROWS, 1], tl.float32)
    start = tl.program_id(0) * TILE_ROWS
    while start < row_count:
        row, offsets, mask = _locate_tile(start, row_count, DIM, TILE_ROWS, TILE_COLUMNS)
        if weights is None:
            sums += tl.load(x + offsets, mask, 0.0) * tl.load(factors + offsets, mask, 0.0)
        else:
            row_weights = tl.load(weights + row, row < row_count, 0.0)
            sums += tl.load(x + offsets, mask, 0.0) * row_weights
            weight_sum += row_weights
        start += tl.num_programs(0) * TILE_ROWS
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    column = tl.arange(0, TILE_COLUMNS)
    tl.store(partial_sums + program * DIM + column, tl.sum(sums, 0), column < DIM)
    if weights is not None:
        tl.store(weight_sums + program, tl.sum(weight_sum))


@triton.jit
def _add_partial_sums(
    partial_sums: tl.tensor, DIM: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr
) -> tl.tensor:
    sums = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    for start in range(0, PROGRAM_COUNT, TILE_ROWS):
        _, offsets, mask = _locate_tile(start, tl.num_programs(0), DIM, TILE_ROWS, TILE_COLUMNS)
        sums += tl.load(partial_sums + offsets, mask, 0.0)
    return tl.sum(sums, 0)


@triton.jit
def _forward_kernel(
    x: tl.tensor, partial_sums: tl.tensor, weight_sums: tl.tensor, log_scales: tl.tensor, output: tl.tensor,
    statistics: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr, TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    matrix = tl.program_id(1)
    program = tl.arange(0, PROGRAM_COUNT)
    weight_sum = tl.sum(tl.load(weight_sums + matrix * tl.num_programs(0) + program, program < tl.num_programs(0), 0.0))
    weighted_sums = _add_partial_sums(partial_sums, DIM, TILE_ROWS, TILE_COLUMNS)
    scales = tl.exp(tl.load(log_scales + matrix)) * weight_sum / weighted_sums
    if tl.program_id(0) == 0:
        column = tl.arange(0, TILE_COLUMNS)
        tl.store(statistics + matrix * DIM + column, scales, column < DIM)
        tl.store(statistics + (tl.num_programs(1) + matrix) * DIM + column, weighted_sums, column < DIM)
    start = tl.program_id(0) * TILE_ROWS
    while start < row_count:
        _, offsets, mask = _locate_tile(start, row_count, DIM, TILE_ROWS, TILE_COLUMNS)
        tl.store(output + offsets, tl.load(x + offsets, mask, 0.0) * scales[None, :], mask)
        start += tl.num_programs(0) * TILE_ROWS


@triton.jit
def _backward_kernel(
    grad_output: tl.tensor, weights: tl.tensor, partial_sums: tl.tensor, statistics: tl.tensor, grad_input: tl.tensor,
    grad_log_scales: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr, TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    matrix = tl.program_id(1)
    column = tl.arange(0, TILE_COLUMNS)
    products = _add_partial_sums(partial_sums, DIM, TILE_ROWS, TILE_COLUMNS)
    scales = tl.load(statistics + matrix * DIM + column, column < DIM, 0.0)
    shifts = products / tl.load(statistics + (tl.num_programs(1) + matrix) * DIM + column, column < DIM, 1.0)
    if tl.program_id(0) == 0:
        tl.store(grad_log_scales + matrix, tl.sum(products))
    start = tl.program_id(0) * TILE_ROWS
    while start < row_count:
        row, offsets, mask = _locate_tile(start, row_count, DIM, TILE_ROWS, TILE_COLUMNS)
        scaled = tl.load(grad_output + offsets, mask, 0.0) * scales[None, :]
        tl.store(grad_input + offsets, scaled - tl.load(weights + row, row < row_count, 0.0) * shifts[None, :], mask)
        start += tl.num_programs(0) * TILE_ROWS
