"""The layer output in numba. See `ops` for the arguments."""

import numpy as np
from torch import Tensor

from dlsm.kernels.compiler.elementwise import inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, load, store
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.layer_output.formulas import compute_leaky_slope

NO_SKIP_WEIGHTS = np.empty((0, 2), np.float32)


def to_skip_array(skip_weights: Tensor | None) -> Array:
    """Return the kernels' form of `skip_weights`, which is empty without a skip connection."""
    return NO_SKIP_WEIGHTS if skip_weights is None else skip_weights.numpy()


def run_forward(
    aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, output: Tensor, input_dim: int
) -> None:
    """Fill `output`."""
    weights = to_skip_array(skip_weights)
    run_parallel(combine_rows, weights, *to_numpy_views(aggregated, hidden, output), input_dim)


def run_backward(
    grad_output: Tensor, hidden: Tensor, skip_weights: Tensor | None, grad_aggregated: Tensor, grad_hidden: Tensor,
    input_dim: int,
) -> None:  # fmt: skip
    """Fill both gradients."""
    weights = to_skip_array(skip_weights)
    run_parallel(
        backpropagate_rows, weights, *to_numpy_views(grad_output, hidden, grad_aggregated, grad_hidden), input_dim
    )


@inlined
def _copy_scaled(
    source: Array, start: int, target: Array, target_start: int, row: int, count: int, scale: float
) -> None:
    """A scale of 0 writes zeros without reading."""
    for column in range(0, count, LANES):
        values = load(source, row, start + column, count - column if scale != 0 else 0)
        store(target, row, target_start + column, count - column, values * scale)


@kernel
def combine_rows(
    thread_index: int, thread_count: int, skip_weights: Array, aggregated: Array, hidden: Array, output: Array,
    input_dim: int,
) -> None:  # fmt: skip
    """Fill this thread's rows of `output`."""
    hidden_dim = hidden.shape[1]
    extra_dim = aggregated.shape[1] - 3 * input_dim
    for row in range(*get_partition_range(len(hidden), thread_index, thread_count)):
        _copy_scaled(aggregated, 0, output, 0, row, input_dim, 1.0)
        for column in range(0, hidden_dim, LANES):
            lane_count = hidden_dim - column
            values = load(hidden, row, column, lane_count)
            values *= compute_leaky_slope(values)
            if len(skip_weights):
                values += skip_weights[row, 0] * load(aggregated, row, input_dim + column, lane_count)
                values += skip_weights[row, 1] * load(aggregated, row, 2 * input_dim + column, lane_count)
            store(output, row, input_dim + column, lane_count, values)
        _copy_scaled(aggregated, 3 * input_dim, output, input_dim + hidden_dim, row, extra_dim, 1.0)


@kernel
def backpropagate_rows(
    thread_index: int, thread_count: int, skip_weights: Array, grad_output: Array, hidden: Array,
    grad_aggregated: Array, grad_hidden: Array, input_dim: int,
) -> None:  # fmt: skip
    """Fill this thread's rows of both gradients."""
    hidden_dim = hidden.shape[1]
    extra_dim = grad_aggregated.shape[1] - 3 * input_dim
    for row in range(*get_partition_range(len(hidden), thread_index, thread_count)):
        _copy_scaled(grad_output, 0, grad_aggregated, 0, row, input_dim, 1.0)
        for direction in range(2):
            weight = np.float64(skip_weights[row, direction]) if len(skip_weights) else 0.0
            _copy_scaled(grad_output, input_dim, grad_aggregated, (direction + 1) * input_dim, row, input_dim, weight)
        _copy_scaled(grad_output, 0, grad_aggregated, 3 * input_dim, row, extra_dim, 0.0)
        for column in range(0, hidden_dim, LANES):
            lane_count = hidden_dim - column
            slopes = compute_leaky_slope(load(hidden, row, column, lane_count))
            store(grad_hidden, row, column, lane_count, slopes * load(grad_output, row, input_dim + column, lane_count))
