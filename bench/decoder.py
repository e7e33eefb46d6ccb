"""The block decoder, forward and backward, against eager torch in matrix-product form and `torch.compile` of it.

Every system runs in float32 and is checked against float64 before it is timed.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.eager import make_eager_negatives
from bench.record import print_table
from bench.timing import measure_median_seconds
from dlsm.engine.runtime.device import select_device
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, NegativeBlock, compute_block_loss, reference

TOLERANCE = 1e-3
EXACT_CHUNK_WORD_COUNT = 8  # Words of the exclusion mask, of 32 columns each, per float64 pass.
LossFunction = Callable[[DecoderInputs], Tensor]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--side", type=int, help="rows and columns (default: 4,096 on a CPU and 16,384 on a GPU)")
    parser.add_argument("--width", type=int, default=50, help="embedding dimension")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)


def run(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Print and return one row for each system."""
    device = select_device(arguments.device)
    node_count = arguments.side or (16384 if device.type == "cuda" else 4096)
    rows = compare_decoders(node_count, arguments.width, device, arguments.compile)
    print_table(rows)
    return rows


def compare_decoders(node_count: int, dim: int, device: torch.device, use_compile: bool = True) -> list[dict[str, Any]]:
    """Time the loss and gradients of all pairs of `node_count` nodes except the diagonal."""
    torch.manual_seed(0)
    z = torch.randn(node_count, dim, device=device)
    factors = 0.1 + 0.4 * torch.rand(2, node_count, dim, device=device)
    tensors = (z, *factors, torch.full((node_count,), 3.0, device=device))
    inputs = DecoderInputs(LinkFunction.DISTANCE, *(tensor.clone().requires_grad_() for tensor in tensors))
    ones = torch.ones(node_count, device=device)
    nodes = torch.arange(node_count, device=device)
    exclusion_mask = torch.zeros(node_count, -(-node_count // 32), dtype=torch.int32, device=device)
    exclusion_mask[nodes, nodes // 32] = (1 << nodes % 32).int()
    block = NegativeBlock(node_count, ones, nodes.int()[None], ones[None], exclusion_mask)
    eager_block = make_eager_negatives(block, node_count)
    systems: dict[str, LossFunction] = {
        "dlsm": partial(compute_block_loss, block=block),
        "eager torch": partial(reference.compute_block_loss, block=eager_block),
    }
    if use_compile:
        systems["torch.compile"] = partial(torch.compile(reference.compute_block_loss), block=eager_block)
    exact_gradients = compute_exact_gradients(inputs, block)
    rows: list[dict[str, Any]] = []
    for name, loss_function in systems.items():
        compute_gradients = partial(_compute_gradients, loss_function, inputs)
        error = compute_gradient_error(compute_gradients(), exact_gradients)
        if not error < TOLERANCE:
            raise AssertionError(f"The gradients of {name} have a relative error of {error:.2g} against float64.")
        ms = 1000 * measure_median_seconds(compute_gradients, 9, 5 if z.is_cuda else 1)
        rows.append({"system": name, "ms": ms, "times ours": ms / rows[0]["ms"] if rows else 1.0, "error": error})
    return rows


def _compute_gradients(loss_function: LossFunction, inputs: DecoderInputs) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss_function(inputs), inputs.tensors)


def compute_exact_gradients(inputs: DecoderInputs, block: NegativeBlock) -> list[Tensor]:
    """Return the reference backend's float64 gradients, accumulated over chunks of columns."""
    leaves = [tensor.detach().double().requires_grad_() for tensor in inputs.tensors]
    for first_word in range(0, -(-block.columns.shape[1] // 32), EXACT_CHUNK_WORD_COUNT):
        words = slice(first_word, first_word + EXACT_CHUNK_WORD_COUNT)
        columns = slice(32 * words.start, 32 * words.stop)
        chunk = block._replace(
            columns=block.columns[:, columns],
            column_weights=block.column_weights[:, columns],
            exclusion_mask=None if block.exclusion_mask is None else block.exclusion_mask[:, words],
        )
        reference.compute_block_loss(DecoderInputs(inputs.link, *leaves), chunk).backward()
    return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]


def compute_gradient_error(gradients: Sequence[Tensor], exact_gradients: Sequence[Tensor]) -> float:
    """Return the largest relative error, in the Frobenius norm, of any gradient."""
    pairs = zip(gradients, exact_gradients, strict=True)
    return float(torch.stack([(actual - expected).norm() / expected.norm() for actual, expected in pairs]).max())
