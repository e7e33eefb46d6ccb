"""Sums over blocks of non-edges in numba."""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.compiler.elementwise import exp, maximum
from dlsm.kernels.compiler.gemm import allocate_tile, multiply_matrices, transpose_tile
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, add_to, lane_indices, load, reduce_sum, splat, store, where
from dlsm.kernels.decoder.cpu_operands import TILE_SIZE, pack_operands, unpack_gradients
from dlsm.kernels.decoder.formulas import (
    LOG_PARTITION,
    MAX_EXPONENT,
    MIN_LOG_PARTITION,
    MIN_PARTITION_SUM,
    complete_squared_distance,
    compute_masked_score,
    compute_non_edge_loss,
    is_distance_link,
)
from dlsm.kernels.decoder.types import BlockPass, DecoderInputs, NegativeBlock
from dlsm.kernels.dispatch import to_numpy_views

NORM, BIAS, WEIGHT = range(3)  # The rows of `column_terms`; the first two are also those of `grad_column_terms`.


def compute_block_loss(
    inputs: DecoderInputs, block: NegativeBlock, gradients: DecoderInputs, log_partitions: Tensor | None
) -> Tensor:
    """Return the cross-entropy or, with `log_partitions`, the exponential sum. Write to the zeroed `gradients`."""
    if log_partitions is None:
        block_pass = BlockPass.CROSS_ENTROPY
        log_partitions = torch.zeros_like(inputs.bias)
    else:
        block_pass = BlockPass.EXPONENTIAL
    column_gradients, losses = _run_pass(
        block_pass, inputs, block, log_partitions, gradients.position, gradients.sender
    )
    run_parallel(
        _add_column_gradients_kernel,
        *to_numpy_views(
            block.columns.contiguous(), column_gradients, gradients.position, gradients.receiver, gradients.bias
        ),
    )
    return losses.sum()


def compute_log_partitions(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    """Return each row's log-partition, from a running maximum and sum for each SIMD lane."""
    maxima = inputs.bias.new_full((len(inputs.bias), LANES), MIN_LOG_PARTITION)
    sums = torch.zeros_like(maxima)
    _run_pass(BlockPass.LOG_PARTITION, inputs, block, inputs.bias, maxima, sums)
    row_maxima = maxima.amax(1)
    scales = maxima.sub_(row_maxima[:, None]).clamp_min_(-MAX_EXPONENT).exp_()
    return sums.mul_(scales).sum(1).clamp_min_(MIN_PARTITION_SUM).log_().add_(row_maxima)


def _run_pass(
    block_pass: BlockPass, inputs: DecoderInputs, block: NegativeBlock, log_partitions: Tensor, *row_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each task's column gradients and loss."""
    block_count, column_count = block.columns.shape
    # With fewer blocks than threads, several threads take stripes of one block, each with its own column gradients.
    task_count = block_count * -(-torch.get_num_threads() // block_count)
    column_gradients = inputs.bias.new_empty(task_count, column_count, 2 * inputs.sender.shape[1] + 1)
    losses = inputs.bias.new_empty(task_count)
    exclusion_mask = torch.empty(0, 0, dtype=torch.int32) if block.exclusion_mask is None else block.exclusion_mask
    block_tensors = (block.columns, block.row_weights, block.column_weights, exclusion_mask, log_partitions)
    run_parallel(
        _block_pass_kernel,
        block_pass.value,
        inputs.link.value,
        block.row_count,
        *to_numpy_views(*inputs.tensors, *(tensor.contiguous() for tensor in block_tensors)),
        *to_numpy_views(*row_outputs, column_gradients, losses),
    )
    return column_gradients, losses


@kernel
def _compute_tile_terms(
    block_pass: int, link: int, p_tile: Array, q_tile: Array, row_norms: Array, row_weights: Array,
    log_partitions: Array, exclusion_mask: Array, column_terms: Array, column_start: int, grad_row_norms: Array,
    grad_column_terms: Array, maxima: Array, sums: Array,
) -> float:  # fmt: skip
    """Return a tile's loss and replace its inner products with their gradients, or update `maxima` and `sums`."""
    loss = splat(0.0)
    for row in range(p_tile.shape[0]):
        row_norm = splat(row_norms[row])
        row_weight = splat(row_weights[row])
        log_partition = splat(log_partitions[row])
        grad_row_norm = splat(0.0)
        for offset in range(0, p_tile.shape[1], LANES):
            column = column_start + offset
            weight = load(column_terms, WEIGHT, column, LANES)
            if exclusion_mask.size:
                bits = exclusion_mask[row, column >> 5] >> (column & 31)
                weight = where((bits >> lane_indices()) & 1 == 0, weight, 0.0)
            p = load(p_tile, row, offset, LANES)
            q = load(q_tile, row, offset, LANES)
            if is_distance_link(link):
                p = complete_squared_distance(p, row_norm)
                q = complete_squared_distance(q, load(column_terms, NORM, column, LANES))
            bias = load(column_terms, BIAS, column, LANES)
            if block_pass == LOG_PARTITION:
                score = compute_masked_score(link, p, q, bias, weight)
                previous_maximum = load(maxima, row, 0, LANES)
                running_maximum = maximum(score, previous_maximum)
                previous_sum = load(sums, row, 0, LANES) * exp(previous_maximum - running_maximum)
                store(sums, row, 0, LANES, previous_sum + weight * exp(score - running_maximum))
                store(maxima, row, 0, LANES, running_maximum)
                continue
            pair_loss, grad_p, grad_q, grad_bias = compute_non_edge_loss(
                block_pass, link, p, q, bias - log_partition, row_weight * weight
            )
            store(p_tile, row, offset, LANES, grad_p)
            store(q_tile, row, offset, LANES, grad_q)
            add_to(grad_column_terms, NORM, column, LANES, grad_q)
            add_to(grad_column_terms, BIAS, column, LANES, grad_bias)
            loss = loss + pair_loss
            grad_row_norm = grad_row_norm + grad_p
        grad_row_norms[row] += reduce_sum(grad_row_norm)
    return reduce_sum(loss)


@kernel
def _block_pass_kernel(
    thread_index: int, thread_count: int, block_pass: int, link: int, block_row_count: int, z: Array, sender: Array,
    receiver: Array, bias: Array, columns: Array, row_weights: Array, column_weights: Array, exclusion_mask: Array,
    log_partitions: Array, grad_z: Array, grad_sender: Array, column_gradients: Array, losses: Array,
) -> None:  # fmt: skip
    """A task is one stripe of one block. It writes its rows' gradients, and its own slice of `column_gradients`.

    For `LOG_PARTITION` it writes only its rows' running maxima to `grad_z`, and their sums to `grad_sender`.
    """
    has_gradients = block_pass != LOG_PARTITION
    block_count, column_count = columns.shape
    dim = sender.shape[1]
    uses_distance = is_distance_link(link)
    stripe_count = len(losses) // block_count
    operand_dim = 2 * dim if uses_distance else dim
    p_buffer = allocate_tile(TILE_SIZE, TILE_SIZE)
    q_buffer = allocate_tile(TILE_SIZE, TILE_SIZE)
    row_terms = allocate_tile(2, TILE_SIZE)
    row_norms = row_terms[0]
    grad_row_norms = row_terms[1]
    row_weighted = allocate_tile(TILE_SIZE, operand_dim)
    row_unweighted = allocate_tile(TILE_SIZE, operand_dim)
    grad_row_weighted = allocate_tile(TILE_SIZE, operand_dim)
    grad_row_unweighted = allocate_tile(TILE_SIZE, operand_dim)
    weighted = allocate_tile(column_count, operand_dim)
    unweighted = allocate_tile(column_count, operand_dim)
    column_terms = allocate_tile(3, column_count + LANES)
    first_task, last_task = get_partition_range(len(losses), thread_index, thread_count)
    for task in range(first_task, last_task):
        block = task // stripe_count
        pack_operands(uses_distance, z, receiver, columns[block], weighted, unweighted, column_terms[NORM])
        weighted_t = transpose_tile(weighted)
        unweighted_t = transpose_tile(unweighted)
        for column in range(column_count):
            column_terms[BIAS, column] = bias[max(columns[block, column], 0)]
            column_terms[WEIGHT, column] = column_weights[block, column]
        grad_weighted = allocate_tile(column_count, operand_dim)
        grad_unweighted = allocate_tile(column_count, operand_dim)
        grad_column_terms = allocate_tile(2, column_count + LANES)
        block_start = block * block_row_count
        valid_row_count = max(0, min(block_row_count, len(sender) - block_start))
        stripe_start, stripe_stop = get_partition_range(valid_row_count, task % stripe_count, stripe_count)
        loss = 0.0
        for row_start in range(block_start + stripe_start, block_start + stripe_stop, TILE_SIZE):
            rows = np.arange(row_start, min(row_start + TILE_SIZE, block_start + stripe_stop), dtype=np.int32)
            row_count = len(rows)
            pack_operands(uses_distance, z, sender, rows, row_weighted, row_unweighted, row_norms)
            grad_row_norms[:] = 0.0
            for start in range(0, column_count, TILE_SIZE):
                stop = min(start + TILE_SIZE, column_count)
                p_tile = p_buffer[:row_count, : stop - start]
                q_tile = q_buffer[:row_count, : stop - start]
                multiply_matrices(row_weighted[:row_count], unweighted_t[:, start:stop], p_tile, False)
                if uses_distance:
                    multiply_matrices(row_unweighted[:row_count], weighted_t[:, start:stop], q_tile, False)
                loss += _compute_tile_terms(
                    block_pass, link, p_tile, q_tile, row_norms, row_weights[row_start:], log_partitions[row_start:],
                    exclusion_mask[row_start:], column_terms, start, grad_row_norms, grad_column_terms,
                    grad_z[row_start:], grad_sender[row_start:],
                )  # fmt: skip
                if not has_gradients:
                    continue
                multiply_matrices(p_tile, unweighted[start:stop], grad_row_weighted[:row_count], start > 0)
                multiply_matrices(p_tile.T, row_weighted[:row_count], grad_unweighted[start:stop], True)
                if uses_distance:
                    multiply_matrices(q_tile, weighted[start:stop], grad_row_unweighted[:row_count], start > 0)
                    multiply_matrices(q_tile.T, row_unweighted[:row_count], grad_weighted[start:stop], True)
            if has_gradients:
                unpack_gradients(
                    uses_distance, z, sender, rows, grad_row_weighted, grad_row_unweighted, grad_row_norms,
                    grad_z[row_start:, :], grad_sender[row_start:, :],
                )  # fmt: skip
        if not has_gradients:
            continue
        output = column_gradients[task]
        unpack_gradients(
            uses_distance, z, receiver, columns[block], grad_weighted, grad_unweighted, grad_column_terms[NORM],
            output[:, :], output[:, dim:],
        )  # fmt: skip
        for column in range(column_count):
            output[column, 2 * dim] = grad_column_terms[BIAS, column]
        losses[task] = loss


@kernel
def _add_column_gradients_kernel(
    thread_index: int, thread_count: int, columns: Array, column_gradients: Array, grad_z: Array, grad_receiver: Array,
    grad_bias: Array,
) -> None:  # fmt: skip
    start, stop = get_partition_range(len(grad_bias), thread_index, thread_count)
    stripe_count = len(column_gradients) // len(columns)
    dim = grad_receiver.shape[1]
    for task in range(len(column_gradients)):
        gradients = column_gradients[task]
        for column in range(columns.shape[1]):
            node = columns[task // stripe_count, column]
            if start <= node < stop:
                for offset in range(0, dim, LANES):
                    lane_count = dim - offset
                    add_to(grad_z, node, offset, lane_count, load(gradients, column, offset, lane_count))
                    add_to(grad_receiver, node, offset, lane_count, load(gradients, column, dim + offset, lane_count))
                grad_bias[node] += gradients[column, 2 * dim]
