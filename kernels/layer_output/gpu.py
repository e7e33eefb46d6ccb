"""The layer output in Triton. See `ops` for the arguments."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.layer_output import formulas

compute_leaky_slope = translate(formulas.compute_leaky_slope)
TILE_ROWS = tl.constexpr(16)
TILE_COLUMNS = tl.constexpr(64)


def run_forward(
    aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, output: Tensor, input_dim: int
) -> None:
    """Fill `output`."""
    grid, sizes = _plan_tiles(aggregated, hidden, input_dim)
    launch_kernel(_forward_kernel, grid, aggregated, hidden, skip_weights, output, *sizes)


def run_backward(
    grad_output: Tensor, hidden: Tensor, skip_weights: Tensor | None, grad_aggregated: Tensor, grad_hidden: Tensor,
    input_dim: int,
) -> None:  # fmt: skip
    """Fill both gradients."""
    grid, sizes = _plan_tiles(grad_aggregated, hidden, input_dim)
    launch_kernel(_backward_kernel, grid, grad_output, hidden, skip_weights, grad_aggregated, grad_hidden, *sizes)


def _plan_tiles(aggregated: Tensor, hidden: Tensor, input_dim: int) -> tuple[tuple[int, int], tuple[int, ...]]:
    dims = input_dim, hidden.shape[1], aggregated.shape[1] - 3 * input_dim
    grid = triton.cdiv(len(hidden), TILE_ROWS.value), triton.cdiv(max(dims), TILE_COLUMNS.value)
    return grid, (len(hidden), *dims)


@triton.jit
def _locate_tile(row_count: tl.tensor) -> tuple[tl.tensor, ...]:
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    return row, tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :], row < row_count


@triton.jit
def _forward_kernel(
    aggregated: tl.tensor, hidden: tl.tensor, skip_weights: tl.tensor, output: tl.tensor, row_count: tl.tensor,
    INPUT_DIM: tl.constexpr, HIDDEN_DIM: tl.constexpr, EXTRA_DIM: tl.constexpr,
) -> None:  # fmt: skip
    row, column, is_row = _locate_tile(row_count)
    aggregated += row * (3 * INPUT_DIM + EXTRA_DIM) + column
    output += row * (INPUT_DIM + HIDDEN_DIM + EXTRA_DIM) + column
    input_mask = is_row & (column < INPUT_DIM)
    hidden_mask = is_row & (column < HIDDEN_DIM)
    extra_mask = is_row & (column < EXTRA_DIM)
    values = tl.load(hidden + row * HIDDEN_DIM + column, hidden_mask, 0.0)
    values *= compute_leaky_slope(values)
    if skip_weights is not None:
        for direction in tl.static_range(2):
            means = tl.load(aggregated + (direction + 1) * INPUT_DIM, input_mask, 0.0)
            values += tl.load(skip_weights + 2 * row + direction, is_row, 0.0) * means
    tl.store(output, tl.load(aggregated, input_mask, 0.0), input_mask)
    tl.store(output + INPUT_DIM, values, hidden_mask)
    tl.store(output + (INPUT_DIM + HIDDEN_DIM), tl.load(aggregated + 3 * INPUT_DIM, extra_mask, 0.0), extra_mask)


@triton.jit
def _backward_kernel(
    grad_output: tl.tensor, hidden: tl.tensor, skip_weights: tl.tensor, grad_aggregated: tl.tensor,
    grad_hidden: tl.tensor, row_count: tl.tensor, INPUT_DIM: tl.constexpr, HIDDEN_DIM: tl.constexpr,
    EXTRA_DIM: tl.constexpr,
) -> None:  # fmt: skip
    row, column, is_row = _locate_tile(row_count)
    grad_aggregated += row * (3 * INPUT_DIM + EXTRA_DIM) + column
    grad_output += row * (INPUT_DIM + HIDDEN_DIM + EXTRA_DIM) + column
    input_mask = is_row & (column < INPUT_DIM)
    hidden_mask = is_row & (column < HIDDEN_DIM)
    grad_values = tl.load(grad_output + INPUT_DIM, hidden_mask, 0.0)
    slopes = compute_leaky_slope(tl.load(hidden + row * HIDDEN_DIM + column, hidden_mask, 0.0))
    tl.store(grad_hidden + row * HIDDEN_DIM + column, grad_values * slopes, hidden_mask)
    tl.store(grad_aggregated, tl.load(grad_output, input_mask, 0.0), input_mask)
    zeros = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    for direction in tl.static_range(2):
        grad_means = zeros
        if skip_weights is not None:
            grad_means = tl.load(skip_weights + 2 * row + direction, is_row, 0.0) * grad_values
        tl.store(grad_aggregated + (direction + 1) * INPUT_DIM, grad_means, input_mask)
    tl.store(grad_aggregated + 3 * INPUT_DIM, zeros, is_row & (column < EXTRA_DIM))
