"""A DLSM layer in numba. `heads` is `[5 * node_count, dim]`; `parent` and `output` are `[4 * node_count, dim]`."""

from dlsm.kernels.compiler.elementwise import Value, inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range
from dlsm.kernels.compiler.simd import LANES, lane_indices, load, prefetch, reduce_sum, splat, store, to_float, where
from dlsm.kernels.dlsm_layer.formulas import compute_element
from dlsm.kernels.stochastic.cpu import NumbaLayerKernels

PREFETCH_DISTANCE = 3  # In nodes. One element has too many instructions for out-of-order execution to reach the next.


@inlined
def load_four_rows(matrix: Array, row: int, row_stride: int, column: int) -> Value:
    """Return the vectors at `column` of four rows that are `row_stride` apart."""
    lane_count = matrix.shape[1] - column
    return (
        load(matrix, row, column, lane_count),
        load(matrix, row + row_stride, column, lane_count),
        load(matrix, row + 2 * row_stride, column, lane_count),
        load(matrix, row + 3 * row_stride, column, lane_count),
    )


@inlined
def load_heads(heads: Array, node: int, column: int) -> Value:
    """Return the vectors at `column` of a node's five heads."""
    log_odds, position, activity, popularity = load_four_rows(heads, 5 * node, 1, column)
    return log_odds, position, activity, popularity, load(heads, 5 * node + 4, column, heads.shape[1] - column)


@inlined
def store_rows(matrix: Array, row: int, row_stride: int, column: int, values: Value) -> None:
    """Write a tuple of vectors at `column` of rows that are `row_stride` apart."""
    for index in range(len(values)):
        store(matrix, row + index * row_stride, column, matrix.shape[1] - column, values[index])


@inlined
def prefetch_rows(matrix: Array, row: int, row_stride: int, column: int, row_count: int) -> None:
    """Prefetch `column` of `row_count` rows that are `row_stride` apart."""
    for index in range(row_count):
        prefetch(matrix, (row + index * row_stride, column))


@inlined
def _compute_vector(
    heads: Array, parent: Array, prior_log_odds: Array, key: int, node: int, column: int, grad_outputs: Value,
    grad_kl: Value, params: Value, is_sampling: bool,
) -> Value:  # fmt: skip
    node_count = len(parent) // 4
    dim = parent.shape[1]
    prefetch_rows(heads, 5 * (node + PREFETCH_DISTANCE), 1, column, 5)
    prefetch_rows(parent, node + PREFETCH_DISTANCE, node_count, column, 4)
    head_values = load_heads(heads, node, column)
    element = lane_indices() + (node * dim + column)
    prior = load(prior_log_odds, 0, column, dim - column)
    parent_values = load_four_rows(parent, node, node_count, column)
    return compute_element(head_values, parent_values, prior, key, element, grad_outputs, grad_kl, params, is_sampling)


@kernel
def _mean_kernel(
    thread_index: int, thread_count: int, params: Value, heads: Array, parent: Array, prior_log_odds: Array,
    output: Array,
) -> None:  # fmt: skip
    zero = splat(0.0)
    zeros = (zero, zero, zero, zero)
    node_count = len(parent) // 4
    unused_key = thread_index
    for node in range(*get_partition_range(node_count, thread_index, thread_count)):
        for column in range(0, parent.shape[1], LANES):
            result = _compute_vector(
                heads, parent, prior_log_odds, unused_key, node, column, zeros, zero, params, False
            )
            store_rows(output, node, node_count, column, result[0])


@kernel
def _forward_kernel(
    thread_index: int, thread_count: int, key: int, params: Value, heads: Array, parent: Array, prior_log_odds: Array,
    output: Array, kl: Array,
) -> None:  # fmt: skip
    zero = splat(0.0)
    zeros = (zero, zero, zero, zero)
    dim = parent.shape[1]
    for node in range(*get_partition_range(len(kl), thread_index, thread_count)):
        kl_sums = zero
        for column in range(0, dim, LANES):
            prefetch_rows(output, node + PREFETCH_DISTANCE, len(kl), column, 4)
            result = _compute_vector(heads, parent, prior_log_odds, key, node, column, zeros, zero, params, True)
            store_rows(output, node, len(kl), column, result[0])
            kl_sums += where(to_float(lane_indices()) < dim - column, result[1], 0.0)
        kl[node] = reduce_sum(kl_sums)


@kernel
def _backward_kernel(
    thread_index: int, thread_count: int, key: int, params: Value, heads: Array, parent: Array, prior_log_odds: Array,
    grad_output: Array, grad_heads: Array, grad_parent: Array, grad_kl: Array,
) -> None:  # fmt: skip
    node_count = len(grad_kl)
    for node in range(*get_partition_range(node_count, thread_index, thread_count)):
        for column in range(0, parent.shape[1], LANES):
            prefetch_rows(grad_output, node + PREFETCH_DISTANCE, node_count, column, 4)
            prefetch_rows(grad_heads, 5 * (node + PREFETCH_DISTANCE), 1, column, 5)
            prefetch_rows(grad_parent, node + PREFETCH_DISTANCE, node_count, column, 4)
            grad_outputs = load_four_rows(grad_output, node, node_count, column)
            result = _compute_vector(
                heads, parent, prior_log_odds, key, node, column, grad_outputs, splat(grad_kl[node]), params, True
            )
            store_rows(grad_heads, 5 * node, 1, column, result[2])
            store_rows(grad_parent, node, node_count, column, result[3])


KERNELS = NumbaLayerKernels(_mean_kernel, _forward_kernel, _backward_kernel)
