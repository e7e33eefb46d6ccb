"""The perceptron in numba, one cache-sized chunk of rows at a time. The backward pass recomputes the hidden layers."""

import torch
from torch import Tensor

from dlsm.kernels.compiler.elementwise import maximum, where
from dlsm.kernels.compiler.gemm import allocate_tile, copy_rows, multiply_matrices, transpose_tile
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, add_to, load, reduce_sum, splat, store
from dlsm.kernels.dispatch import to_numpy_views

CHUNK_ROW_COUNT = 96
BIAS, OUTPUT_WEIGHT = range(2)  # The rows of `vectors` and of its gradient.


def run_forward(features: Tensor, list_biases: Tensor, *weights: Tensor) -> Tensor:
    """Return the outputs."""
    output = features.new_empty(features.shape[:2])
    empty = features.new_empty(0, 0, 0)
    _run_kernel(features, list_biases, weights, output, (list_biases[:0], empty, empty, empty))
    return output


def run_backward(grad_output: Tensor, features: Tensor, list_biases: Tensor, *weights: Tensor) -> list[Tensor]:
    """Return the gradients of `list_biases` and of each of `weights`."""
    first_weight, second_weight, second_bias, _ = weights
    grad_biases = torch.zeros_like(list_biases)
    shapes = (first_weight.shape, second_weight.shape, (2, len(second_bias)))
    partial_sums = [features.new_zeros(torch.get_num_threads(), *shape) for shape in shapes]
    _run_kernel(features, list_biases, weights, grad_output, (grad_biases, *partial_sums))
    grad_first, grad_second, grad_vectors = (sums.sum(0) for sums in partial_sums)
    return [grad_biases, grad_first, grad_second, *grad_vectors]


def _run_kernel(
    features: Tensor, list_biases: Tensor, weights: tuple[Tensor, ...], output: Tensor, gradients: tuple[Tensor, ...]
) -> None:
    inputs = (features.flatten(0, 1), list_biases, *weights[:2], torch.stack(weights[2:]))
    run_parallel(_perceptron_kernel, features.shape[1], *to_numpy_views(*inputs, output.view(-1), *gradients))


@kernel
def _activate_first_layer(hidden: Array, list_biases: Array, first_row: int, list_length: int) -> None:
    dim = hidden.shape[1]
    for row in range(len(hidden)):
        list_index = (first_row + row) // list_length
        for column in range(0, dim, LANES):
            values = load(hidden, row, column, dim - column) + load(list_biases, list_index, column, dim - column)
            store(hidden, row, column, dim - column, maximum(values, 0.0))


@kernel
def _apply_output_layer(hidden: Array, vectors: Array, output: Array, grad_vectors: Array) -> None:
    """Write `output`. With `grad_vectors`, read it as a gradient, and replace `hidden` with its own gradient."""
    dim = hidden.shape[1]
    for row in range(len(hidden)):
        sums = splat(0.0)
        for column in range(0, dim, LANES):
            lane_count = dim - column
            values = maximum(load(hidden, row, column, lane_count) + load(vectors, BIAS, column, lane_count), 0.0)
            weights = load(vectors, OUTPUT_WEIGHT, column, lane_count)
            sums += values * weights
            if len(grad_vectors):
                gradient = where(values > 0.0, weights * output[row], 0.0)
                store(hidden, row, column, lane_count, gradient)
                add_to(grad_vectors, BIAS, column, lane_count, gradient)
                add_to(grad_vectors, OUTPUT_WEIGHT, column, lane_count, values * output[row])
        if not len(grad_vectors):
            output[row] = reduce_sum(sums)


@kernel
def _backpropagate_activation(
    hidden: Array, grad_hidden: Array, grad_biases: Array, first_row: int, list_length: int
) -> None:
    dim = hidden.shape[1]
    for row in range(len(hidden)):
        list_index = (first_row + row) // list_length
        for column in range(0, dim, LANES):
            lane_count = dim - column
            is_active = load(hidden, row, column, lane_count) > 0.0
            gradient = where(is_active, load(grad_hidden, row, column, lane_count), 0.0)
            store(grad_hidden, row, column, lane_count, gradient)
            add_to(grad_biases, list_index, column, lane_count, gradient)


@kernel
def _perceptron_kernel(
    thread_index: int, thread_count: int, list_length: int, features: Array, list_biases: Array, first_weight: Array,
    second_weight: Array, vectors: Array, output: Array, grad_biases: Array, grad_first: Array, grad_second: Array,
    grad_vectors: Array,
) -> None:  # fmt: skip
    """If the gradient arrays are empty, write `output`. Otherwise read it as a gradient, and add to them."""
    has_gradients = len(grad_vectors) > 0
    first_list, last_list = get_partition_range(len(list_biases), thread_index, thread_count)
    first_dim, second_dim = second_weight.shape
    first_buffer = allocate_tile(CHUNK_ROW_COUNT, first_dim)
    second_buffer = allocate_tile(CHUNK_ROW_COUNT, second_dim)
    grad_buffer = allocate_tile(CHUNK_ROW_COUNT if has_gradients else 0, first_dim)
    second_transpose = transpose_tile(second_weight[: first_dim if has_gradients else 0, :])
    vector_sums = allocate_tile(2 if has_gradients else 0, second_dim)  # The threads' rows could share a cache line.
    no_arrays = (output[:0], output[:0])
    for start in range(first_list * list_length, last_list * list_length, CHUNK_ROW_COUNT):
        stop = min(start + CHUNK_ROW_COUNT, last_list * list_length)
        first_hidden = first_buffer[: stop - start]
        second_hidden = second_buffer[: stop - start]
        next_arrays = (features[stop : stop + CHUNK_ROW_COUNT].ravel(), output[:0])
        multiply_matrices(features[start:stop, :], first_weight[:, :], first_hidden, False, next_arrays)
        _activate_first_layer(first_hidden, list_biases, start, list_length)
        multiply_matrices(first_hidden, second_weight[:, :], second_hidden, False, no_arrays)
        _apply_output_layer(second_hidden, vectors, output[start:stop], vector_sums)
        if has_gradients:
            grad_hidden = grad_buffer[: stop - start]
            multiply_matrices(first_hidden.T, second_hidden, grad_second[thread_index][:, :], True, no_arrays)
            multiply_matrices(second_hidden, second_transpose, grad_hidden, False, no_arrays)
            _backpropagate_activation(first_hidden, grad_hidden, grad_biases, start, list_length)
            multiply_matrices(features[start:stop, :].T, grad_hidden, grad_first[thread_index][:, :], True, no_arrays)
    if has_gradients:
        copy_rows(vector_sums, grad_vectors[thread_index][:, :], False)
