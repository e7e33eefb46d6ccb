"""Aggregation in numba."""

import numpy as np
from torch import Tensor

from dlsm.kernels.aggregate.types import RaggedIndices
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import CACHE_LINE_FLOATS, LANES, add_to, load, prefetch, splat, store
from dlsm.kernels.dispatch import to_numpy_views

PREFETCH_DISTANCE = 12  # In entries.
ROW_PREFETCH_DISTANCE = 6  # In lists.
NO_WEIGHTS = np.empty(0, np.float32)


def run_forward(x: Tensor, lists: RaggedIndices, output: Tensor, offset: int, scales: Tensor) -> None:
    """Write each list's result to `output`, and the factor that its sum was multiplied by to `scales`."""
    run_parallel(_forward_kernel, *_to_arrays(lists), *to_numpy_views(x, output, scales), offset)


def run_backward(grad_input: Tensor, lists: RaggedIndices, grad_output: Tensor, offset: int, scales: Tensor) -> None:
    """Add each list's gradient to its rows of `grad_input`."""
    run_parallel(_backward_kernel, *_to_arrays(lists), *to_numpy_views(grad_input, grad_output, scales), offset)


def _to_arrays(lists: RaggedIndices) -> list[Array]:
    weights = NO_WEIGHTS if lists.weights is None else lists.weights.numpy()
    return [*to_numpy_views(lists.starts, lists.stops, lists.indices), weights]


@kernel
def _forward_kernel(
    thread_index: int, thread_count: int, starts: Array, stops: Array, indices: Array, weights: Array, x: Array,
    output: Array, scales: Array, offset: int,
) -> None:  # fmt: skip
    dim = x.shape[1]
    for row in range(*get_partition_range(len(starts), thread_index, thread_count)):
        for column in range(0, dim + CACHE_LINE_FLOATS, CACHE_LINE_FLOATS):
            prefetch(output, (row + ROW_PREFETCH_DISTANCE, offset + column))
        for column in range(0, dim, 4 * LANES):
            sum_0 = sum_1 = sum_2 = sum_3 = splat(0.0)
            remaining_count = dim - column
            valid_count = 0
            for entry in range(starts[row], stops[row]):
                next_node = max(indices[min(entry + PREFETCH_DISTANCE, len(indices) - 1)], 0)
                for line in range(0, 4 * LANES, CACHE_LINE_FLOATS):
                    prefetch(x, (next_node, column + line))
                # Padding loads zero lanes, which is cheaper than an unpredictable branch.
                node = max(indices[entry], 0)
                weight = weights[entry] if len(weights) else np.float32(1)
                entry_count = int(indices[entry] >= 0)
                lane_count = remaining_count * entry_count
                sum_0 += weight * load(x, node, column, lane_count)
                sum_1 += weight * load(x, node, column + LANES, lane_count - LANES)
                sum_2 += weight * load(x, node, column + 2 * LANES, lane_count - 2 * LANES)
                sum_3 += weight * load(x, node, column + 3 * LANES, lane_count - 3 * LANES)
                valid_count += entry_count
            scale = np.float32(1) if len(weights) else np.float32(1) / np.float32(max(valid_count, 1))
            scales[row] = scale
            store(output, row, offset + column, remaining_count, sum_0 * scale)
            store(output, row, offset + column + LANES, remaining_count - LANES, sum_1 * scale)
            store(output, row, offset + column + 2 * LANES, remaining_count - 2 * LANES, sum_2 * scale)
            store(output, row, offset + column + 3 * LANES, remaining_count - 3 * LANES, sum_3 * scale)


@kernel
def _backward_kernel(
    thread_index: int, thread_count: int, starts: Array, stops: Array, indices: Array, weights: Array,
    grad_input: Array, grad_output: Array, scales: Array, offset: int,
) -> None:  # fmt: skip
    # A thread adds only to its own rows, so there is no race and the summation order is fixed.
    start, stop = get_partition_range(len(grad_input), thread_index, thread_count)
    dim = grad_input.shape[1]
    for row in range(len(starts)):
        for column in range(0, dim + CACHE_LINE_FLOATS, CACHE_LINE_FLOATS):
            prefetch(grad_output, (row + ROW_PREFETCH_DISTANCE, offset + column))
        for entry in range(starts[row], stops[row]):
            # Another thread's row is not prefetched, since that would take its cache lines away.
            next_node = indices[min(entry + PREFETCH_DISTANCE, len(indices) - 1)]
            next_node = next_node if start <= next_node < stop else start
            for column in range(0, dim, CACHE_LINE_FLOATS):
                prefetch(grad_input, (next_node, column))
            node = indices[entry]
            if start <= node < stop:
                weight = weights[entry] if len(weights) else scales[row]
                for column in range(0, dim, LANES):
                    gradient = weight * load(grad_output, row, offset + column, dim - column)
                    add_to(grad_input, node, column, dim - column, gradient)
