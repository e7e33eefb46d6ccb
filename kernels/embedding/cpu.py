"""The embedding operations in numba. See `ops` for the arguments."""

from torch import Tensor

from dlsm.kernels.compiler.elementwise import inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import CACHE_LINE_FLOATS, LANES, add_to, load, prefetch, reduce_sum, splat, store
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.embedding.formulas import compute_step_size, update_squared_sum

PREFETCH_DISTANCE = 12  # In rows.


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, with zeros for padding."""
    output = table.new_empty(len(rows), table.shape[1])
    run_parallel(_gather_rows_kernel, *to_numpy_views(table, rows, output))
    return output


def update_rows(
    table: Tensor, squared_sums: Tensor, rows: Tensor, gradients: Tensor, learning_rate: Tensor, decay: float
) -> None:
    """Update the rows that are not padding."""
    run_parallel(
        _update_rows_kernel, *to_numpy_views(table, squared_sums, rows, gradients), float(learning_rate), decay
    )


@inlined
def _prefetch_row(table: Array, rows: Array, index: int) -> int:
    next_row = max(rows[min(index + PREFETCH_DISTANCE, len(rows) - 1)], 0)
    for column in range(0, table.shape[1], CACHE_LINE_FLOATS):
        prefetch(table, (next_row, column))
    return next_row


@kernel
def _gather_rows_kernel(thread_index: int, thread_count: int, table: Array, rows: Array, output: Array) -> None:
    dim = table.shape[1]
    for index in range(*get_partition_range(len(rows), thread_index, thread_count)):
        _prefetch_row(table, rows, index)
        for column in range(0, dim, LANES):
            values = load(table, max(rows[index], 0), column, dim - column if rows[index] >= 0 else 0)
            store(output, index, column, dim - column, values)


@kernel
def _update_rows_kernel(
    thread_index: int, thread_count: int, table: Array, squared_sums: Array, rows: Array, gradients: Array,
    learning_rate: float, decay: float,
) -> None:  # fmt: skip
    dim = table.shape[1]
    for index in range(*get_partition_range(len(rows), thread_index, thread_count)):
        prefetch(squared_sums, (_prefetch_row(table, rows, index),))
        row = rows[index]
        if row < 0:
            continue
        squares = splat(0.0)
        for column in range(0, dim, LANES):
            gradient = load(gradients, index, column, dim - column)
            squares += gradient * gradient
        squared_sums[row] = update_squared_sum(squared_sums[row], reduce_sum(squares), dim, decay)
        step = splat(-compute_step_size(squared_sums[row], learning_rate))
        for column in range(0, dim, LANES):
            add_to(table, row, column, dim - column, step * load(gradients, index, column, dim - column))
