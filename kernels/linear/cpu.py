"""The dense projection in numba, for contiguous stacks `[layer_count, row_count, dim]`."""

import torch
from torch import Tensor

from dlsm.kernels.compiler.gemm import allocate_tile, copy_rows, multiply_matrices
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.dispatch import to_numpy_views

CHUNK_ROW_COUNT = 96  # Rows that stay in the cache during one product.
MIN_ALIGNED_ROW_COUNT = 16  # For fewer rows, an aligned copy of the weight costs more than their products.


def project_stack(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x @ weight + bias`."""
    output = x.new_empty(*x.shape[:2], weight.shape[2])
    bias_row = x.new_empty(1, 0) if bias is None else bias.contiguous()[None]
    run_parallel(_project_kernel, *to_numpy_views(x, weight.contiguous(), bias_row, output))
    return output


def compute_parameter_gradients(x: Tensor, grad_output: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of each layer's weight and bias."""
    partial_sums = x.new_empty(torch.get_num_threads(), len(x), x.shape[2] + 1, grad_output.shape[2])
    run_parallel(_parameter_gradients_kernel, *to_numpy_views(x, grad_output, partial_sums))
    sums = partial_sums.sum(0)
    return sums[:, :-1], sums[:, -1]


@kernel
def _get_flat_chunks(first: Array, second: Array, layer: int, row_start: int) -> tuple[Array, Array]:
    row_stop = row_start + CHUNK_ROW_COUNT
    return first[layer, row_start:row_stop].ravel(), second[layer, row_start:row_stop].ravel()


@kernel
def _project_kernel(thread_index: int, thread_count: int, x: Array, weight: Array, bias: Array, output: Array) -> None:
    start, stop = get_partition_range(x.shape[1], thread_index, thread_count)
    for layer in range(len(x)):
        layer_weight = weight[layer][:, :]
        if stop - start >= MIN_ALIGNED_ROW_COUNT:
            layer_weight = allocate_tile(weight.shape[1], weight.shape[2])
            copy_rows(weight[layer][:, :], layer_weight, False)
        for row_start in range(start, stop, CHUNK_ROW_COUNT):
            row_stop = min(row_start + CHUNK_ROW_COUNT, stop)
            output_chunk = output[layer][row_start:row_stop, :]
            if bias.size:
                copy_rows(bias[:, :], output_chunk, True)
            next_chunks = _get_flat_chunks(x, output, layer, row_stop)
            multiply_matrices(x[layer][row_start:row_stop, :], layer_weight, output_chunk, bias.size > 0, next_chunks)


@kernel
def _parameter_gradients_kernel(
    thread_index: int, thread_count: int, x: Array, grad_output: Array, partial_sums: Array
) -> None:
    """Each thread sums over its own rows. The last row of its sums is the bias gradient."""
    start, stop = get_partition_range(x.shape[1], thread_index, thread_count)
    ones = allocate_tile(1, CHUNK_ROW_COUNT)
    ones[:] = 1.0
    for layer in range(len(x)):
        sums = allocate_tile(partial_sums.shape[2], partial_sums.shape[3])
        for row_start in range(start, stop, CHUNK_ROW_COUNT):
            row_stop = min(row_start + CHUNK_ROW_COUNT, stop)
            next_chunks = _get_flat_chunks(x, grad_output, layer, row_stop)
            grad_chunk = grad_output[layer][row_start:row_stop, :]
            multiply_matrices(x[layer][row_start:row_stop, :].T, grad_chunk, sums[:-1], True, next_chunks)
            multiply_matrices(ones[:, : row_stop - row_start], grad_chunk, sums[-1:], True)
        copy_rows(sums, partial_sums[thread_index, layer][:, :], False)
