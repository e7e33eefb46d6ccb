"""Column normalization in numba. See `ops` for the arguments and the formulas."""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, add_to, load, store
from dlsm.kernels.dispatch import to_numpy_views

NO_WEIGHTS = np.empty(0, np.float32)


def run_forward(x: Tensor, weights: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output and the statistics."""
    weighted_sums = _sum_products(x, x, weights.numpy())
    scales = (np.exp(log_scales.numpy()) * weights.numpy().sum())[:, None] / weighted_sums
    output = _scale_and_shift(x, scales, weights, np.zeros_like(scales))
    return output, torch.from_numpy(np.stack([scales, weighted_sums]))


def run_backward(grad_output: Tensor, output: Tensor, weights: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x` and of `log_scales`."""
    scales, weighted_sums = statistics.numpy()
    products = _sum_products(grad_output, output, NO_WEIGHTS)
    return _scale_and_shift(grad_output, scales, weights, -products / weighted_sums), torch.from_numpy(products.sum(1))


def _sum_products(x: Tensor, factors: Tensor, weights: np.ndarray) -> np.ndarray:
    partial_sums = np.zeros((torch.get_num_threads(), len(x), x.shape[2]), np.float32)
    run_parallel(_sum_products_kernel, *to_numpy_views(x, factors), weights, partial_sums)
    return partial_sums.sum(0)


def _scale_and_shift(x: Tensor, scales: np.ndarray, weights: Tensor, shifts: np.ndarray) -> Tensor:
    output = torch.empty_like(x)
    run_parallel(_scale_and_shift_kernel, *to_numpy_views(x, weights, output), scales, shifts)
    return output


@kernel
def _sum_products_kernel(
    thread_index: int, thread_count: int, x: Array, factors: Array, weights: Array, partial_sums: Array
) -> None:
    """Sum the rows of `x` times `weights`, or times `factors` if there are no weights."""
    sums = partial_sums[thread_index].copy()  # The threads' rows could share a cache line.
    dim = x.shape[2]
    for matrix in range(len(x)):
        values = x[matrix]
        matrix_factors = factors[matrix]
        for row in range(*get_partition_range(x.shape[1], thread_index, thread_count)):
            for column in range(0, dim, LANES):
                products = load(values, row, column, dim - column)
                if len(weights):
                    products *= weights[row]
                else:
                    products *= load(matrix_factors, row, column, dim - column)
                add_to(sums, matrix, column, dim - column, products)
    for matrix in range(len(x)):
        for column in range(dim):
            partial_sums[thread_index, matrix, column] = sums[matrix, column]


@kernel
def _scale_and_shift_kernel(
    thread_index: int, thread_count: int, x: Array, weights: Array, output: Array, scales: Array, shifts: Array
) -> None:
    dim = x.shape[2]
    for matrix in range(len(x)):
        values = x[matrix]
        results = output[matrix]
        for row in range(*get_partition_range(x.shape[1], thread_index, thread_count)):
            for column in range(0, dim, LANES):
                lane_count = dim - column
                scaled = load(values, row, column, lane_count) * load(scales, matrix, column, lane_count)
                store(
                    results, row, column, lane_count, scaled + weights[row] * load(shifts, matrix, column, lane_count)
                )
