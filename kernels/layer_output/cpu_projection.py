"""The layer output with its dense projection in numba, one cache-sized chunk of rows at a time."""

import torch
from torch import Tensor

from dlsm.kernels.compiler.gemm import allocate_buffer, allocate_tile, copy_rows, multiply_matrices, transpose_tile
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.layer_output import cpu

CHUNK_ROW_COUNT = 96


def run_forward(
    aggregated: Tensor, weight: Tensor, bias: Tensor, skip_weights: Tensor | None, input_dim: int
) -> tuple[Tensor, Tensor]:
    """Return the output, and the projection before its activation."""
    hidden = aggregated.new_empty(len(aggregated), len(bias))
    output = aggregated.new_empty(len(aggregated), aggregated.shape[1] - 2 * input_dim + len(bias))
    arrays = to_numpy_views(aggregated, weight, bias[None], hidden, output)
    run_parallel(_forward_kernel, cpu.to_skip_array(skip_weights), *arrays, input_dim)
    return output, hidden


def run_backward(
    grad_output: Tensor, aggregated: Tensor, weight: Tensor, hidden: Tensor, skip_weights: Tensor | None, input_dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `aggregated`, the weight and the bias."""
    grad_aggregated = torch.empty_like(aggregated)
    partial_sums = weight.new_empty(torch.get_num_threads(), len(weight) + 1, weight.shape[1])
    arrays = to_numpy_views(grad_output, aggregated, weight, hidden, grad_aggregated, partial_sums)
    run_parallel(_backward_kernel, cpu.to_skip_array(skip_weights), *arrays, input_dim)
    sums = partial_sums.sum(0)
    return grad_aggregated, sums[:-1], sums[-1]


@kernel
def _forward_kernel(
    thread_index: int, thread_count: int, skip_weights: Array, aggregated: Array, weight: Array, bias: Array,
    hidden: Array, output: Array, input_dim: int,
) -> None:  # fmt: skip
    start, stop = get_partition_range(len(hidden), thread_index, thread_count)
    aligned_weight = allocate_tile(weight.shape[0], weight.shape[1])
    copy_rows(weight[:, :], aligned_weight, False)
    for row_start in range(start, stop, CHUNK_ROW_COUNT):
        rows = slice(row_start, min(row_start + CHUNK_ROW_COUNT, stop))
        copy_rows(bias[:, :], hidden[rows, :], True)
        next_arrays = (aggregated[rows.stop : rows.stop + CHUNK_ROW_COUNT].ravel(), output[rows].ravel())
        multiply_matrices(aggregated[rows, :], aligned_weight, hidden[rows, :], True, next_arrays)
        cpu.combine_rows(0, 1, skip_weights[rows], aggregated[rows], hidden[rows], output[rows], input_dim)


@kernel
def _backward_kernel(
    thread_index: int, thread_count: int, skip_weights: Array, grad_output: Array, aggregated: Array, weight: Array,
    hidden: Array, grad_aggregated: Array, partial_sums: Array, input_dim: int,
) -> None:  # fmt: skip
    """Each thread sums over its own rows. The last row of its sums is the bias gradient."""
    start, stop = get_partition_range(len(hidden), thread_index, thread_count)
    hidden_dim = hidden.shape[1]
    transpose = transpose_tile(weight[: 3 * input_dim, :])  # The constant columns get no gradient.
    grad_hidden_buffer = allocate_buffer(CHUNK_ROW_COUNT * hidden_dim).reshape(CHUNK_ROW_COUNT, hidden_dim)
    sums = allocate_tile(len(weight) + 1, hidden_dim)
    ones = allocate_tile(1, CHUNK_ROW_COUNT)
    ones[:] = 1.0
    for row_start in range(start, stop, CHUNK_ROW_COUNT):
        rows = slice(row_start, min(row_start + CHUNK_ROW_COUNT, stop))
        next_rows = slice(rows.stop, rows.stop + CHUNK_ROW_COUNT)
        grad_hidden = grad_hidden_buffer[: rows.stop - row_start]
        cpu.backpropagate_rows(
            0, 1, skip_weights[rows], grad_output[rows], hidden[rows], grad_aggregated[rows], grad_hidden, input_dim
        )
        next_arrays = (aggregated[rows].ravel(), hidden[next_rows].ravel())
        multiply_matrices(grad_hidden[:, :], transpose, grad_aggregated[rows, : 3 * input_dim], True, next_arrays)
        next_arrays = (grad_output[next_rows].ravel(), grad_aggregated[next_rows].ravel())
        multiply_matrices(aggregated[rows, :].T, grad_hidden[:, :], sums[:-1], True, next_arrays)
        no_arrays = (hidden[:0].ravel(), hidden[:0].ravel())
        multiply_matrices(ones[:, : len(grad_hidden)], grad_hidden[:, :], sums[-1:], True, no_arrays)
    copy_rows(sums, partial_sums[thread_index][:, :], False)
