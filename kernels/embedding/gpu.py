"""The embedding operations in Triton. See `ops` for the arguments."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.embedding import formulas

update_squared_sum = translate(formulas.update_squared_sum)
compute_step_size = translate(formulas.compute_step_size)
TILE_ELEMENT_COUNT = 1024


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, with zeros for padding."""
    dim = table.shape[1]
    output = table.new_empty(len(rows), dim, device=rows.device)
    tile_columns = min(256, triton.next_power_of_2(dim))
    tile_rows = TILE_ELEMENT_COUNT // tile_columns
    grid = (triton.cdiv(len(rows), tile_rows), triton.cdiv(dim, tile_columns))
    launch_kernel(_gather_rows_kernel, grid, table, rows, output, len(rows), dim, tile_columns, tile_rows)
    return output


def update_rows(
    table: Tensor, squared_sums: Tensor, rows: Tensor, gradients: Tensor, learning_rate: Tensor, decay: float
) -> None:
    """Update the rows that are not padding."""
    dim = table.shape[1]
    tile_columns = triton.next_power_of_2(dim)
    tile_rows = max(1, TILE_ELEMENT_COUNT // tile_columns)
    launch_kernel(
        _update_rows_kernel, (triton.cdiv(len(rows), tile_rows),), table, squared_sums, rows, gradients, learning_rate,
        decay, len(rows), dim, tile_columns, tile_rows,
    )  # fmt: skip


@triton.jit
def _load_tile_indices(
    rows: tl.tensor, row_count: tl.tensor, TILE_COLUMNS: tl.constexpr, TILE_ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    index = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    row = tl.load(rows + index, index < row_count, -1).to(tl.int64)
    column = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    return index, row, column


@triton.jit
def _gather_rows_kernel(
    table: tl.tensor, rows: tl.tensor, output: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr,
    TILE_COLUMNS: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index, row, column = _load_tile_indices(rows, row_count, TILE_COLUMNS, TILE_ROWS)
    values = tl.load(table + row[:, None] * DIM + column, (row >= 0)[:, None] & (column < DIM), 0.0)
    tl.store(output + index[:, None] * DIM + column, values, (index < row_count)[:, None] & (column < DIM))


@triton.jit
def _update_rows_kernel(
    table: tl.tensor, squared_sums: tl.tensor, rows: tl.tensor, gradients: tl.tensor, learning_rate: tl.tensor,
    decay: tl.tensor, row_count: tl.tensor, DIM: tl.constexpr, TILE_COLUMNS: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    index, row, column = _load_tile_indices(rows, row_count, TILE_COLUMNS, TILE_ROWS)
    mask = (row >= 0)[:, None] & (column < DIM)
    pointers = table + row[:, None] * DIM + column
    gradient = tl.load(gradients + index[:, None] * DIM + column, mask, 0.0)
    previous_sum = tl.load(squared_sums + row, row >= 0, 1.0)
    squared_sum = update_squared_sum(previous_sum, tl.sum(gradient * gradient, 1), DIM, decay)
    step_size = compute_step_size(squared_sum, tl.load(learning_rate))
    tl.store(pointers, tl.load(pointers, mask, 0.0) - step_size[:, None] * gradient, mask)
    tl.debug_barrier()  # Every thread must have read its row's previous sum.
    tl.store(squared_sums + row, squared_sum, row >= 0)
