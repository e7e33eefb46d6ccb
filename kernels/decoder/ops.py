"""Checked, differentiable entry points of the decoder."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.checks import check_minimum
from dlsm.kernels.decoder import reference
from dlsm.kernels.decoder.types import DecoderInputs, LinkFunction, NegativeBlock
from dlsm.kernels.dispatch import INDEX_DTYPES, INT32, Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.torch_internals import multiply_each


class PairKernels(Protocol):
    """The functions of a fused backend for explicit pairs."""

    def score_pairs(self, inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]: ...

    def add_pair_gradients(
        self, inputs: DecoderInputs, sources: Tensor, targets: Tensor, derivatives: Tensor, grad_scores: Tensor,
        gradients: DecoderInputs,
    ) -> None: ...  # fmt: skip


class BlockKernels(Protocol):
    """The functions of a fused backend for blocks of non-edges."""

    def compute_block_loss(
        self, inputs: DecoderInputs, block: NegativeBlock, gradients: DecoderInputs, log_partitions: Tensor | None
    ) -> Tensor: ...

    def compute_log_partitions(self, inputs: DecoderInputs, block: NegativeBlock) -> Tensor: ...


def _select_pair_kernels(device: torch.device) -> PairKernels:
    return load_kernels(__package__, device, suffix="_pairs")


def _select_block_kernels(device: torch.device) -> BlockKernels:
    return load_kernels(__package__, device, suffix="_block")


def check_decoder_inputs(inputs: DecoderInputs) -> None:
    """Raise `TypeError` or `ValueError` unless the tensors are float32 with consistent shapes."""
    float_dtypes = get_float_dtypes()
    check_array("sender", inputs.sender, float_dtypes, (None, None))
    check_array("receiver", inputs.receiver, float_dtypes, inputs.sender.shape)
    check_array("position", inputs.position, float_dtypes, inputs.sender.shape)
    check_array("bias", inputs.bias, float_dtypes, inputs.sender.shape[:1])


def score_pairs(inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> Tensor:
    """Return the log-odds of the `[pair_count]` row pairs `sources[i] → targets[i]`, from direct differences.

    A source of -1 is padding: its score is finite but unspecified, and has no gradient.
    """
    _check_pairs(inputs, sources, targets)
    if get_backend(sources.device) is Backend.REFERENCE:
        return reference.score_pairs(inputs, sources, targets)
    tensors = [tensor.contiguous() for tensor in inputs.tensors]
    return _PairScores.apply(inputs.link, sources.contiguous(), targets.contiguous(), *tensors)


def compute_block_loss(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    """Return the weighted sum of the cross-entropies of the block's pairs as non-edges, as a scalar.

    The fused backends compute the gradients in the same pass. The blocks must cover every row of `inputs`.
    """
    check_decoder_inputs(inputs)
    _check_block(block, inputs.bias.shape[0])
    if get_backend(inputs.bias.device) is Backend.REFERENCE:
        return reference.compute_block_loss(inputs, block)
    return _BlockLoss.apply(inputs.link, block, *(tensor.contiguous() for tensor in inputs.tensors))


def compute_softmax_terms(
    inputs: DecoderInputs, sources: Tensor, targets: Tensor, block: NegativeBlock
) -> tuple[Tensor, Tensor]:
    """Return `score_pairs`, and each row's log-partition `[node_count]`: ln Σ column weight × exp(score).

    The row weights are not used. A row without pairs gets a value near `MIN_LOG_PARTITION`, and no gradient. The fused
    backends keep a running maximum for each row, and score the block again in the backward pass, which adds the
    gradients of both results to one buffer.
    """
    _check_pairs(inputs, sources, targets)
    _check_block(block, inputs.bias.shape[0])
    if get_backend(inputs.bias.device) is Backend.REFERENCE:
        return reference.score_pairs(inputs, sources, targets), reference.compute_log_partitions(inputs, block)
    tensors = [tensor.contiguous() for tensor in inputs.tensors]
    return _SoftmaxTerms.apply(inputs.link, sources.contiguous(), targets.contiguous(), block, *tensors)


def _check_pairs(inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> None:
    check_decoder_inputs(inputs)
    check_array("sources", sources, INDEX_DTYPES, (None,))
    check_array("targets", targets, INDEX_DTYPES, sources.shape)


def _center_positions(inputs: DecoderInputs) -> DecoderInputs:
    """Centering keeps the distances, and reduces cancellation in the expansion of their squares."""
    if not inputs.link.uses_distance:
        return inputs
    return inputs._replace(position=inputs.position - inputs.position.mean(0))


def _check_block(block: NegativeBlock, node_count: int) -> None:
    check_array("block.row_weights", block.row_weights, get_float_dtypes(), (node_count,))
    check_array("block.columns", block.columns, INDEX_DTYPES, (None, None))
    check_array("block.column_weights", block.column_weights, get_float_dtypes(), block.columns.shape)
    block_count, column_count = block.columns.shape
    check_minimum("block.row_count * len(block.columns)", block.row_count * block_count, node_count)
    if block.exclusion_mask is not None:
        check_array("block.exclusion_mask", block.exclusion_mask, INT32, (node_count, (column_count + 31) // 32))


def _allocate_gradients(inputs: DecoderInputs) -> DecoderInputs:
    """Return zeros. On a GPU they are 64-byte-aligned views of one buffer, which takes one launch to clear."""
    if not inputs.bias.is_cuda:
        return DecoderInputs(inputs.link, *map(torch.zeros_like, inputs.tensors))
    sizes = [(tensor.numel() + 15) // 16 * 16 for tensor in inputs.tensors]
    chunks = zip(inputs.bias.new_zeros(sum(sizes)).split(sizes), inputs.tensors, strict=True)
    return DecoderInputs(inputs.link, *(chunk[: tensor.numel()].view(tensor.shape) for chunk, tensor in chunks))


class _PairScores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, link: LinkFunction, sources: Tensor, targets: Tensor, *tensors: Tensor) -> Tensor:
        context.kernels = _select_pair_kernels(sources.device)
        context.link = link
        scores, derivatives = context.kernels.score_pairs(DecoderInputs(link, *tensors), sources, targets)
        context.save_for_backward(sources, targets, derivatives, *tensors)
        return scores

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_scores: Tensor) -> tuple[Tensor | None, ...]:
        sources, targets, derivatives, *tensors = context.saved_tensors
        inputs = DecoderInputs(context.link, *tensors)
        gradients = _allocate_gradients(inputs)
        context.kernels.add_pair_gradients(inputs, sources, targets, derivatives, grad_scores.contiguous(), gradients)
        return None, None, None, *gradients.tensors


class _BlockLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, link: LinkFunction, block: NegativeBlock, *tensors: Tensor) -> Tensor:
        inputs = _center_positions(DecoderInputs(link, *tensors))
        gradients = _allocate_gradients(inputs)
        loss = _select_block_kernels(inputs.bias.device).compute_block_loss(inputs, block, gradients, None)
        context.save_for_backward(*gradients.tensors)
        return loss

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *multiply_each(context.saved_tensors, grad_loss)


class _SoftmaxTerms(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, link: LinkFunction, sources: Tensor, targets: Tensor, block: NegativeBlock, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = context.inputs = _center_positions(DecoderInputs(link, *(tensor.detach() for tensor in tensors)))
        context.block = block
        context.pair_kernels = _select_pair_kernels(sources.device)
        context.block_kernels = _select_block_kernels(sources.device)
        scores, derivatives = context.pair_kernels.score_pairs(inputs, sources, targets)
        log_partitions = context.block_kernels.compute_log_partitions(inputs, block)
        context.save_for_backward(sources, targets, derivatives, log_partitions)
        return scores, log_partitions

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_scores: Tensor, grad_log_partitions: Tensor) -> tuple[Tensor | None, ...]:
        *pair_tensors, log_partitions = context.saved_tensors
        gradients = _allocate_gradients(context.inputs)
        block = context.block._replace(row_weights=grad_log_partitions)
        context.block_kernels.compute_block_loss(context.inputs, block, gradients, log_partitions)
        context.pair_kernels.add_pair_gradients(context.inputs, *pair_tensors, grad_scores.contiguous(), gradients)
        return None, None, None, None, *gradients.tensors
