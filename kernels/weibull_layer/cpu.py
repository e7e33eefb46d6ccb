"""A Weibull layer in numba. `heads` is `[2 * node_count, dim]`."""

from dlsm.kernels.compiler.elementwise import Value, inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range
from dlsm.kernels.compiler.simd import LANES, lane_indices, load, reduce_sum, splat, store, to_float, where
from dlsm.kernels.stochastic.cpu import NumbaLayerKernels
from dlsm.kernels.weibull_layer.formulas import compute_element


@inlined
def _compute_vector(
    heads: Array, prior_shape: Array, key: int, node: int, column: int, grad_z: Value, grad_kl: Value, params: Value,
    is_sampling: bool,
) -> Value:  # fmt: skip
    dim = prior_shape.shape[1]
    shape_head = load(heads, 2 * node, column, dim - column)
    size_head = load(heads, 2 * node + 1, column, dim - column)
    element = lane_indices() + (node * dim + column)
    prior = load(prior_shape, node, column, dim - column)
    return compute_element(shape_head, size_head, prior, key, element, grad_z, grad_kl, params, is_sampling)


@kernel
def _mean_kernel(
    thread_index: int, thread_count: int, params: Value, heads: Array, prior_shape: Array, z: Array
) -> None:
    zero = splat(0.0)
    dim = prior_shape.shape[1]
    unused_key = thread_index
    for node in range(*get_partition_range(len(z), thread_index, thread_count)):
        for column in range(0, dim, LANES):
            result = _compute_vector(heads, prior_shape, unused_key, node, column, zero, zero, params, False)
            store(z, node, column, dim - column, result[0])


@kernel
def _forward_kernel(
    thread_index: int, thread_count: int, key: int, params: Value, heads: Array, prior_shape: Array, z: Array, kl: Array
) -> None:
    zero = splat(0.0)
    dim = prior_shape.shape[1]
    for node in range(*get_partition_range(len(z), thread_index, thread_count)):
        kl_sums = zero
        for column in range(0, dim, LANES):
            result = _compute_vector(heads, prior_shape, key, node, column, zero, zero, params, True)
            store(z, node, column, dim - column, result[0])
            kl_sums += where(to_float(lane_indices()) < dim - column, result[1], 0.0)
        kl[node] = reduce_sum(kl_sums)


@kernel
def _backward_kernel(
    thread_index: int, thread_count: int, key: int, params: Value, heads: Array, prior_shape: Array, grad_z: Array,
    grad_heads: Array, grad_prior_shape: Array, grad_kl: Array,
) -> None:  # fmt: skip
    dim = prior_shape.shape[1]
    for node in range(*get_partition_range(len(grad_z), thread_index, thread_count)):
        for column in range(0, dim, LANES):
            lane_count = dim - column
            grad_output = load(grad_z, node, column, lane_count)
            result = _compute_vector(
                heads, prior_shape, key, node, column, grad_output, splat(grad_kl[node]), params, True
            )
            store(grad_heads, 2 * node, column, lane_count, result[2])
            store(grad_heads, 2 * node + 1, column, lane_count, result[3])
            store(grad_prior_shape, node, column, lane_count, result[4])


KERNELS = NumbaLayerKernels(_mean_kernel, _forward_kernel, _backward_kernel)
