"""The operands of the decoder's tensor core products in Triton.

Tensor cores multiply float16, so each value is split into a high and a low half, which together keep 22 bits. A
packed node is `[2, term_count, padded_dim]`. Distance links have the terms w², −2w²z, z² and z; product links have w.
The rows or the columns of a block are one side. A side is padded to `slot_count` slots, so that tiles need no masks.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.decoder import formulas
from dlsm.kernels.decoder.types import DecoderInputs
from dlsm.kernels.torch_internals import compute_max_norms

expand_operands = translate(formulas.expand_operands)
backpropagate_operands = translate(formulas.backpropagate_operands)
HALF_RANGE = tl.constexpr(16384.0)  # An operand is scaled so that this is its largest magnitude.
SLOT_MULTIPLE = 128


class PackedSide(NamedTuple):
    """The rows or the columns of all blocks."""

    operands: Tensor  # float16 [block_count * slot_count, 2, term_count, padded_dim]
    norms: Tensor  # float32 [block_count * slot_count]: Σw²z²
    weights: Tensor  # The senders or the receivers.
    columns: Tensor | None  # The node of each slot; `None` for consecutive rows.
    size: int  # The slots of one block that hold a node.
    slot_count: int


class PackedOperands(NamedTuple):
    """Both sides, and the magnitudes that determine their scales."""

    rows: PackedSide
    columns: PackedSide
    max_norms: Tensor  # The largest magnitude among the positions, the senders and the receivers.


def get_padded_dim(dim: int) -> int:
    """Return the length of one packed term."""
    return 32 if dim <= 32 else triton.cdiv(dim, 64) * 64


def pack_operands(inputs: DecoderInputs, row_count: int, columns: Tensor) -> PackedOperands:
    """Pack ranges of `row_count` rows as senders, and contiguous `[block_count, column_count]` indices as receivers."""
    block_count, column_count = columns.shape
    node_count, dim = inputs.sender.shape
    padded_dim = get_padded_dim(dim)
    term_count = 4 if inputs.link.uses_distance else 1
    max_norms = compute_max_norms(inputs.tensors[:3])

    def pack_side(weights: Tensor, side_columns: Tensor | None, size: int) -> PackedSide:
        slot_count = triton.cdiv(size, SLOT_MULTIPLE) * SLOT_MULTIPLE
        operands = weights.new_empty(block_count * slot_count, 2, term_count, padded_dim, dtype=torch.float16)
        norms = weights.new_empty(block_count * slot_count)
        launch_kernel(
            _pack_kernel, (len(norms) // 32,), inputs.position, weights, side_columns, max_norms, operands, norms,
            node_count, size, slot_count, inputs.link.uses_distance, dim, padded_dim,
        )  # fmt: skip
        return PackedSide(operands, norms, weights, side_columns, size, slot_count)

    rows = pack_side(inputs.sender, None, row_count)
    return PackedOperands(rows, pack_side(inputs.receiver, columns, column_count), max_norms)


def unpack_gradients(
    inputs: DecoderInputs, side: PackedSide, grad_operands: Tensor, grad_norms: Tensor, grad_biases: Tensor,
    gradients: DecoderInputs,
) -> None:  # fmt: skip
    """The backward pass of packing one side: add the gradients of its slots to those of its nodes."""
    node_count, dim = inputs.sender.shape
    padded_dim = get_padded_dim(dim)
    grad_weights = gradients.sender if side.columns is None else gradients.receiver
    launch_kernel(
        _unpack_kernel, (len(grad_operands) // 32, padded_dim // 32), grad_operands, grad_norms, grad_biases,
        inputs.position, side.weights, side.columns, gradients.position, grad_weights, gradients.bias, node_count,
        side.size, side.slot_count, inputs.link.uses_distance, dim, padded_dim, num_warps=8,
    )  # fmt: skip


@triton.jit
def compute_scales(
    max_norms: tl.tensor, IS_RECEIVER: tl.constexpr, USES_DISTANCE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return the factors that scale a side's terms with w, and its terms of z alone, to the range of float16."""
    w = tl.maximum(tl.load(max_norms + 1 + IS_RECEIVER), 1e-6)
    if USES_DISTANCE:
        z = tl.maximum(tl.load(max_norms), 1e-6)
        weighted_scale = HALF_RANGE / (w * w * tl.maximum(2 * z, 1.0))
        unweighted_scale = HALF_RANGE / (z * tl.maximum(z, 1.0))
    else:
        weighted_scale = HALF_RANGE / w
        unweighted_scale = weighted_scale
    return weighted_scale, unweighted_scale


@triton.jit
def find_slot_node(
    columns: tl.tensor, block: tl.tensor, slot: tl.tensor, size: tl.tensor, node_count: tl.tensor
) -> tl.tensor:
    """Return the node in a slot of a block's side, or -1. Without `columns`, the side is a range of rows."""
    node = block * size + slot
    if columns is not None:
        node = tl.load(columns + node, slot < size, -1).to(tl.int64)
    return tl.where((slot < size) & (node < node_count), node, -1)


@triton.jit
def _store_halves(pointers: tl.tensor, value: tl.tensor, HALF_STRIDE: tl.constexpr) -> None:
    high = value.to(tl.float16)
    tl.store(pointers, high)
    tl.store(pointers + HALF_STRIDE, (value - high.to(tl.float32)).to(tl.float16))


@triton.jit
def _pack_kernel(
    z: tl.tensor, w: tl.tensor, columns: tl.tensor, max_norms: tl.tensor, operands: tl.tensor, norms: tl.tensor,
    node_count: tl.tensor, size: tl.tensor, slot_count: tl.tensor, USES_DISTANCE: tl.constexpr, DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:  # fmt: skip
    HALF_STRIDE: tl.constexpr = PADDED_DIM * (4 if USES_DISTANCE else 1)
    slot = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    node = find_slot_node(columns, slot // slot_count, slot % slot_count, size, node_count)[:, None]
    weighted_scale, unweighted_scale = compute_scales(max_norms, 0 if columns is None else 1, USES_DISTANCE)
    norm = tl.zeros([32], tl.float32)
    for start in range(0, PADDED_DIM, 32):
        column = start + tl.arange(0, 32)[None, :]
        offsets = node * DIM + column
        mask = (node >= 0) & (column < DIM)
        output = operands + slot[:, None] * 2 * HALF_STRIDE + column
        weight = tl.load(w + offsets, mask, 0.0)
        if USES_DISTANCE:
            position = tl.load(z + offsets, mask, 0.0)
            w2, w2z, z2, w2z2 = expand_operands(position, weight)
            _store_halves(output, w2 * weighted_scale, HALF_STRIDE)
            _store_halves(output + PADDED_DIM, w2z * weighted_scale, HALF_STRIDE)
            _store_halves(output + 2 * PADDED_DIM, z2 * unweighted_scale, HALF_STRIDE)
            _store_halves(output + 3 * PADDED_DIM, position * unweighted_scale, HALF_STRIDE)
            norm += tl.sum(w2z2, 1)
        else:
            _store_halves(output, weight * weighted_scale, HALF_STRIDE)
    tl.store(norms + slot, norm)


@triton.jit
def _unpack_kernel(
    grad_operands: tl.tensor, grad_norms: tl.tensor, grad_biases: tl.tensor, z: tl.tensor, w: tl.tensor,
    columns: tl.tensor, grad_z: tl.tensor, grad_w: tl.tensor, grad_bias: tl.tensor, node_count: tl.tensor,
    size: tl.tensor, slot_count: tl.tensor, USES_DISTANCE: tl.constexpr, DIM: tl.constexpr, PADDED_DIM: tl.constexpr,
) -> None:  # fmt: skip
    slot = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    column = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    node = find_slot_node(columns, slot // slot_count, slot % slot_count, size, node_count)
    offsets = node[:, None] * DIM + column
    mask = (node >= 0)[:, None] & (column < DIM)
    grad_operands += slot[:, None] * PADDED_DIM * (4 if USES_DISTANCE else 1) + column
    grad_weight = tl.load(grad_operands)
    if USES_DISTANCE:
        grad_w2z = tl.load(grad_operands + PADDED_DIM)
        grad_z2 = tl.load(grad_operands + 2 * PADDED_DIM)
        grad_z1 = tl.load(grad_operands + 3 * PADDED_DIM)
        grad_norm = tl.load(grad_norms + slot)[:, None]
        position = tl.load(z + offsets, mask, 0.0)
        weight = tl.load(w + offsets, mask, 0.0)
        grad_position, grad_weight = backpropagate_operands(
            position, weight, grad_weight, grad_w2z, grad_z2, grad_z1, grad_norm
        )
        tl.atomic_add(grad_z + offsets, grad_position, mask, sem="relaxed")
    tl.atomic_add(grad_w + offsets, grad_weight, mask, sem="relaxed")
    if columns is not None:
        # Compared as a vector: Triton 3.9's interpreter broadcasts a scalar comparison with the wrong dtype.
        is_first_slice = tl.program_id(1) + tl.zeros([32], tl.int32) == 0
        tl.atomic_add(grad_bias + node, tl.load(grad_biases + slot), (node >= 0) & is_first_slice, sem="relaxed")


@triton.jit
def load_halves(
    start: tl.tensor, HALF_STRIDE: tl.constexpr, NODE_COUNT: tl.constexpr, SLICE_DIM: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Load the high and low halves of `SLICE_DIM` values of `NODE_COUNT` consecutive packed nodes."""
    pointers = start + tl.arange(0, NODE_COUNT)[:, None] * 2 * HALF_STRIDE + tl.arange(0, SLICE_DIM)[None, :]
    return tl.load(pointers), tl.load(pointers + HALF_STRIDE)


@triton.jit
def add_products(a: tl.tensor, b: tl.tensor, sums: tl.tensor) -> tl.tensor:
    """Add the inner products of the rows of two (high, low) pairs to `sums`, without the low × low term."""
    sums = tl.dot(a[1], tl.trans(b[0]), sums)
    sums = tl.dot(a[0], tl.trans(b[1]), sums)
    return tl.dot(a[0], tl.trans(b[0]), sums)


@triton.jit
def compute_inner_products(
    a: tl.tensor, b: tl.tensor, HALF_STRIDE: tl.constexpr, INNER_DIM: tl.constexpr, ROW_COUNT: tl.constexpr,
    COLUMN_COUNT: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the inner products of packed nodes over `INNER_DIM` values, which are loaded 32 at a time."""
    sums = tl.zeros([ROW_COUNT, COLUMN_COUNT], tl.float32)
    for start in range(0, INNER_DIM, 32):
        a_halves = load_halves(a + start, HALF_STRIDE, ROW_COUNT, 32)
        b_halves = load_halves(b + start, HALF_STRIDE, COLUMN_COUNT, 32)
        sums = add_products(a_halves, b_halves, sums)
    return sums
