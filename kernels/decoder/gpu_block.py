"""Sums over blocks of non-edges in Triton.

One launch per side: a program accumulates the gradients of its local nodes in registers while it streams over the
other side. Every pair is scored twice, which avoids an atomic add per tile for the streamed side's gradients.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import exp, inverse, maximum, translate
from dlsm.kernels.decoder import formulas
from dlsm.kernels.decoder.gpu_operands import (
    HALF_RANGE,
    add_products,
    compute_inner_products,
    compute_scales,
    find_slot_node,
    get_padded_dim,
    load_halves,
    pack_operands,
    unpack_gradients,
)
from dlsm.kernels.decoder.types import BlockPass, DecoderInputs, LinkFunction, NegativeBlock

compute_non_edge_loss = translate(formulas.compute_non_edge_loss)
compute_masked_score = translate(formulas.compute_masked_score)
complete_squared_distance = translate(formulas.complete_squared_distance)
LOG_PARTITION = tl.constexpr(formulas.LOG_PARTITION)
MIN_LOG_PARTITION = tl.constexpr(formulas.MIN_LOG_PARTITION)
MIN_PARTITION_SUM = tl.constexpr(formulas.MIN_PARTITION_SUM)
LOCAL_COUNT = tl.constexpr(128)  # Local nodes per program.
STREAM_STEP = tl.constexpr(32)  # Streamed nodes per iteration: one word of the exclusion mask.


def compute_block_loss(
    inputs: DecoderInputs, block: NegativeBlock, gradients: DecoderInputs, log_partitions: Tensor | None
) -> Tensor:
    """Return the cross-entropy or, with `log_partitions`, the exponential sum. Add to the zeroed `gradients`."""
    block_pass = BlockPass.CROSS_ENTROPY if log_partitions is None else BlockPass.EXPONENTIAL
    return _run_pass(block_pass, inputs, block, gradients, log_partitions).sum()


def compute_log_partitions(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    """Return each row's log-partition, from one launch for the senders."""
    slots = _run_pass(BlockPass.LOG_PARTITION, inputs, block, None, None).view(len(block.columns), -1)
    return slots[:, : block.row_count].flatten()[: len(inputs.bias)]


def _run_pass(
    block_pass: BlockPass, inputs: DecoderInputs, block: NegativeBlock, gradients: DecoderInputs | None,
    log_partitions: Tensor | None,
) -> Tensor:  # fmt: skip
    """Return the last launch's result for each slot: the receivers' losses, or the senders' log-partitions."""
    link = inputs.link
    columns = block.columns.contiguous()
    padded_dim = get_padded_dim(inputs.sender.shape[1])
    packed = pack_operands(inputs, block.row_count, columns)
    # Resident local operands stay in shared memory. Otherwise each iteration loads them again.
    is_resident = padded_dim <= 64 and link is LinkFunction.DISTANCE and _has_hopper_shared_memory(columns.device)
    slice_dim = 32 if link.uses_distance and not is_resident else min(padded_dim, 64)
    slice_count = 1 if gradients is None else padded_dim // slice_dim

    def assign_row_slots(values: Tensor) -> Tensor:
        blocks = _pad_last_axis(values, len(columns) * block.row_count).view(len(columns), -1)
        return _pad_last_axis(blocks, packed.rows.slot_count)

    sides = (packed.rows, packed.columns)
    weights = (assign_row_slots(block.row_weights), _pad_last_axis(block.column_weights, packed.columns.slot_count))
    log_partitions = None if log_partitions is None else assign_row_slots(log_partitions)
    biases = _pad_last_axis(inputs.bias[columns], packed.columns.slot_count)
    masks = _transpose_exclusion_mask(block, packed.rows.slot_count, packed.columns.slot_count)
    for local_index, streamed_index in (0, 1), (1, 0):
        local = sides[local_index]
        streamed = sides[streamed_index]
        grad_operands = inputs.bias.new_empty(local.operands[:, 0].shape)
        grad_norms, grad_biases, results = inputs.bias.new_empty(3, len(local.norms))
        launch_kernel(
            _block_side_kernel, (len(local.norms) // LOCAL_COUNT.value, slice_count),
            local.operands, local.norms, weights[local_index], streamed.operands, streamed.norms,
            weights[streamed_index], packed.max_norms, biases, log_partitions, masks[local_index], grad_operands,
            grad_norms, grad_biases, results, local.slot_count, STREAMED_COUNT=streamed.slot_count,
            IS_RECEIVER=local_index, PASS=block_pass.value, LINK=link.value, USES_DISTANCE=link.uses_distance,
            PADDED_DIM=padded_dim, SLICE_DIM=slice_dim, IS_RESIDENT=is_resident, num_warps=8, num_stages=2,
        )  # fmt: skip
        if gradients is None:
            break
        unpack_gradients(inputs, local, grad_operands, grad_norms, grad_biases, gradients)
    return results


def _has_hopper_shared_memory(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] == 9


def _pad_last_axis(tensor: Tensor, size: int) -> Tensor:
    return (tensor if tensor.shape[-1] == size else pad(tensor, (0, size - tensor.shape[-1]))).contiguous()


def _transpose_exclusion_mask(block: NegativeBlock, row_slot_count: int, column_slot_count: int) -> list[Tensor | None]:
    """Return the exclusion bits for each side, laid out as `[block, word of 32 streamed nodes, local node]`."""
    if block.exclusion_mask is None:
        return [None, None]
    block_count = len(block.columns)
    node_count, word_count = block.exclusion_mask.shape
    row_mask, column_mask = block.exclusion_mask.new_empty(2, block_count * row_slot_count * column_slot_count // 32)
    launch_kernel(
        _transpose_mask_kernel, (block_count * row_slot_count // 32, column_slot_count // 128),
        block.exclusion_mask.contiguous(), row_mask, column_mask, node_count, block.row_count, word_count,
        row_slot_count, column_slot_count,
    )  # fmt: skip
    return [row_mask, column_mask]


@triton.jit
def _transpose_mask_kernel(
    exclusion_mask: tl.tensor, row_mask: tl.tensor, column_mask: tl.tensor, node_count: tl.tensor,
    row_count: tl.tensor, word_count: tl.tensor, row_slot_count: tl.tensor, column_slot_count: tl.tensor,
) -> None:  # fmt: skip
    slot = tl.program_id(0).to(tl.int64) * 32
    lane = tl.arange(0, 32)
    block = slot // row_slot_count
    row_start = slot % row_slot_count
    word = tl.program_id(1) * 4 + tl.arange(0, 4)[:, None]
    node = find_slot_node(None, block, row_start + lane, row_count, node_count)[None, :]
    block_offset = block * (row_slot_count // 32) * column_slot_count
    bits = tl.load(exclusion_mask + node * word_count + word, (node >= 0) & (word < word_count), 0)
    tl.store(row_mask + block_offset + word.to(tl.int64) * row_slot_count + row_start + lane[None, :], bits)
    transposed = tl.sum((bits[:, None, :] >> lane[None, :, None] & 1) << lane[None, None, :], 2)
    tl.store(column_mask + block_offset + row_start // 32 * column_slot_count + word * 32 + lane[None, :], transposed)


@triton.jit
def _load_terms(
    start: tl.tensor, PADDED_DIM: tl.constexpr, NODE_COUNT: tl.constexpr, SLICE_DIM: tl.constexpr
) -> tuple[tl.tensor, ...]:
    HALF_STRIDE: tl.constexpr = 4 * PADDED_DIM
    w2 = load_halves(start, HALF_STRIDE, NODE_COUNT, SLICE_DIM)
    w2z = load_halves(start + PADDED_DIM, HALF_STRIDE, NODE_COUNT, SLICE_DIM)
    z2 = load_halves(start + 2 * PADDED_DIM, HALF_STRIDE, NODE_COUNT, SLICE_DIM)
    z = load_halves(start + 3 * PADDED_DIM, HALF_STRIDE, NODE_COUNT, SLICE_DIM)
    return w2, w2z, z2, z


@triton.jit
def _accumulate(gradients: tl.tensor, halves: tl.tensor, sums: tl.tensor, rescale: tl.tensor) -> tl.tensor:
    return tl.dot(gradients, halves[0], tl.dot(gradients, halves[1], sums * rescale[:, None]))


@triton.jit
def _block_side_kernel(
    local: tl.tensor, local_norms: tl.tensor, local_weights: tl.tensor, streamed: tl.tensor,
    streamed_norms: tl.tensor, streamed_weights: tl.tensor, max_norms: tl.tensor, biases: tl.tensor,
    log_partitions: tl.tensor, exclusion_mask: tl.tensor, grad_operands: tl.tensor, grad_norms: tl.tensor,
    grad_biases: tl.tensor, results: tl.tensor, slot_count: tl.tensor, STREAMED_COUNT: tl.constexpr,
    IS_RECEIVER: tl.constexpr, PASS: tl.constexpr, LINK: tl.constexpr, USES_DISTANCE: tl.constexpr,
    PADDED_DIM: tl.constexpr, SLICE_DIM: tl.constexpr, IS_RESIDENT: tl.constexpr,
) -> None:  # fmt: skip
    """Compute one slice of the operand gradients of `LOCAL_COUNT` nodes. The receivers' programs also sum the loss.

    For `LOG_PARTITION`, `running_max` is the highest score so far and `loss` the sum of exponentials below it.
    `local_sum` is weighted by the local node's factor: it is p for a sender and q for a receiver.
    """
    HALF_STRIDE: tl.constexpr = PADDED_DIM * (4 if USES_DISTANCE else 1)
    first_slot = tl.program_id(0).to(tl.int64) * LOCAL_COUNT
    slice_start = tl.program_id(1) * SLICE_DIM
    block = first_slot // slot_count
    lane = tl.arange(0, STREAM_STEP)
    local_slots = first_slot + tl.arange(0, LOCAL_COUNT)
    local = local + first_slot * 2 * HALF_STRIDE
    streamed = streamed + block * STREAMED_COUNT * 2 * HALF_STRIDE
    local_scale, _ = compute_scales(max_norms, IS_RECEIVER, USES_DISTANCE)
    streamed_scale, unweighted_scale = compute_scales(max_norms, 1 - IS_RECEIVER, USES_DISTANCE)
    local_norm = tl.load(local_norms + local_slots)[:, None]
    if IS_RESIDENT:
        local_terms = _load_terms(local, PADDED_DIM, LOCAL_COUNT, SLICE_DIM)
    zeros = tl.zeros([LOCAL_COUNT], tl.float32)
    grad_w2 = tl.zeros([LOCAL_COUNT, SLICE_DIM], tl.float32)
    grad_w2z = grad_w2
    grad_z2 = grad_w2
    grad_z1 = grad_w2
    grad_norm = zeros
    grad_bias = zeros
    loss = zeros
    running_max = zeros + (MIN_LOG_PARTITION if PASS == LOG_PARTITION else 1e-30)

    for start in range(0, STREAMED_COUNT, STREAM_STEP):
        tile = streamed + tl.cast(start, tl.int64) * 2 * HALF_STRIDE
        streamed_slots = block * STREAMED_COUNT + start + lane
        if IS_RESIDENT:
            terms = _load_terms(tile, PADDED_DIM, STREAM_STEP, SLICE_DIM)
            zero_tile = tl.zeros([LOCAL_COUNT, STREAM_STEP], tl.float32)
            local_sum = add_products(local_terms[0], terms[2], add_products(local_terms[1], terms[3], zero_tile))
            streamed_sum = add_products(local_terms[2], terms[0], add_products(local_terms[3], terms[1], zero_tile))
        elif USES_DISTANCE:
            local_sum = compute_inner_products(
                local, tile + 2 * PADDED_DIM, HALF_STRIDE, 2 * PADDED_DIM, LOCAL_COUNT, STREAM_STEP
            )
            streamed_sum = compute_inner_products(
                local + 2 * PADDED_DIM, tile, HALF_STRIDE, 2 * PADDED_DIM, LOCAL_COUNT, STREAM_STEP
            )
            terms = _load_terms(tile + slice_start, PADDED_DIM, STREAM_STEP, SLICE_DIM)
        else:
            local_sum = compute_inner_products(local, tile, HALF_STRIDE, PADDED_DIM, LOCAL_COUNT, STREAM_STEP)
        local_sum *= 1 / (local_scale * unweighted_scale)
        if USES_DISTANCE:
            streamed_norm = tl.load(streamed_norms + streamed_slots)[None, :]
            local_sum = complete_squared_distance(local_sum, local_norm)
            streamed_sum = streamed_sum * (1 / (streamed_scale * unweighted_scale))
            streamed_sum = complete_squared_distance(streamed_sum, streamed_norm)
        else:
            streamed_sum = local_sum

        weight = tl.load(streamed_weights + streamed_slots)[None, :]
        if exclusion_mask is not None:
            word_start = exclusion_mask + (block * STREAMED_COUNT + start) // STREAM_STEP * slot_count
            word = tl.load(word_start + first_slot % slot_count + tl.arange(0, LOCAL_COUNT))
            # Tests bit `lane` in two steps. The second operand is the same in every thread, so it needs no registers.
            keep_mask = (word[:, None] >> (lane & 6)[None, :]) & (1 << (lane & 25))[None, :] == 0
            if IS_RESIDENT:  # A huge distance has no loss, and unlike a zero weight it needs no register per pair.
                local_sum = tl.where(keep_mask, local_sum, 1e30)
            else:
                weight = tl.where(keep_mask, weight, 0.0)
        if IS_RECEIVER:
            bias = tl.load(biases + local_slots)[:, None]
            if log_partitions is not None:
                bias = bias - tl.load(log_partitions + streamed_slots)[None, :]
        else:
            bias = tl.load(biases + streamed_slots)[None, :]
            if log_partitions is not None:
                bias = bias - tl.load(log_partitions + local_slots)[:, None]
        previous_max = running_max
        if PASS == LOG_PARTITION:
            scores = compute_masked_score(LINK, local_sum, streamed_sum, bias, weight)
            running_max = maximum(running_max, tl.max(scores, 1))
            loss = loss * exp(previous_max - running_max) + tl.sum(weight * exp(scores - running_max[:, None]), 1)
        else:
            if IS_RECEIVER:
                pair_losses, grad_streamed, grad_local, grad_scores = compute_non_edge_loss(
                    PASS, LINK, streamed_sum, local_sum, bias, weight
                )
                loss = loss + tl.sum(pair_losses, 1)
                grad_bias = grad_bias + tl.sum(grad_scores, 1)
                if not USES_DISTANCE:
                    grad_local = grad_streamed
            else:
                pair_losses, grad_local, grad_streamed, grad_scores = compute_non_edge_loss(
                    PASS, LINK, local_sum, streamed_sum, bias, weight
                )

            # The gradients are scaled by their row's running maximum. They need no low half: `grad_norm` sums the
            # rounded values, which cancels their error.
            running_max = tl.maximum(running_max, tl.max(tl.maximum(tl.abs(grad_local), tl.abs(grad_streamed)), 1))
            # Depending on `loss` completes its reduction here. Otherwise its terms stay in registers and spill.
            inverse_max = inverse(running_max + 0.0 * loss)
            rescale = previous_max * inverse_max
            half_scale = (inverse_max * HALF_RANGE)[:, None]
            grad_local = (grad_local * half_scale).to(tl.float16)
            grad_streamed = (grad_streamed * half_scale).to(tl.float16)
            if USES_DISTANCE:
                grad_norm = grad_norm * rescale + tl.sum(grad_local.to(tl.float32), 1)
                grad_w2 = _accumulate(grad_local, terms[2], grad_w2, rescale)
                grad_w2z = _accumulate(grad_local, terms[3], grad_w2z, rescale)
                grad_z2 = _accumulate(grad_streamed, terms[0], grad_z2, rescale)
                grad_z1 = _accumulate(grad_streamed, terms[1], grad_z1, rescale)
            else:
                halves = load_halves(tile + slice_start, HALF_STRIDE, STREAM_STEP, SLICE_DIM)
                grad_w2 = _accumulate(grad_local, halves, grad_w2, rescale)

    if PASS == LOG_PARTITION:
        tl.store(results + local_slots, running_max + tl.log(maximum(loss, MIN_PARTITION_SUM)))
        return

    local_weight = tl.load(local_weights + local_slots)
    # Compared as a vector: Triton 3.9's interpreter broadcasts a scalar comparison with the wrong dtype.
    is_first_slice = slice_start + tl.zeros([LOCAL_COUNT], tl.int32) == 0
    output_scale = local_weight * running_max / HALF_RANGE
    output = grad_operands + local_slots[:, None] * HALF_STRIDE + slice_start + tl.arange(0, SLICE_DIM)[None, :]
    tl.store(output, grad_w2 * (output_scale / unweighted_scale)[:, None])
    if USES_DISTANCE:
        tl.store(output + PADDED_DIM, grad_w2z * (output_scale / unweighted_scale)[:, None])
        tl.store(output + 2 * PADDED_DIM, grad_z2 * (output_scale / streamed_scale)[:, None])
        tl.store(output + 3 * PADDED_DIM, grad_z1 * (output_scale / streamed_scale)[:, None])
        tl.store(grad_norms + local_slots, grad_norm * output_scale, is_first_slice)
    if IS_RECEIVER:
        tl.store(grad_biases + local_slots, grad_bias * local_weight, is_first_slice)
        tl.store(results + local_slots, loss * local_weight, is_first_slice)
