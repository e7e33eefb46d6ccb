"""Scores of explicit pairs in Triton."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.decoder import formulas
from dlsm.kernels.decoder.types import DecoderInputs

compute_log_odds = translate(formulas.compute_log_odds)
compute_pair_gradients = translate(formulas.compute_pair_gradients)


def _plan_launch(inputs: DecoderInputs, pair_count: int) -> tuple[tuple[int], dict[str, int]]:
    dim = inputs.sender.shape[1]
    padded_dim = triton.next_power_of_2(dim)
    tile_pairs = max(1, 1024 // padded_dim)
    constants = {
        "USES_DISTANCE": inputs.link.uses_distance,
        "DIM": dim,
        "PADDED_DIM": padded_dim,
        "TILE_PAIRS": tile_pairs,
    }
    return (triton.cdiv(pair_count, tile_pairs),), constants


def score_pairs(inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `[pair_count]` scores, and their `[2, pair_count]` derivatives with respect to p and q."""
    pair_count = len(sources)
    scores = inputs.bias.new_empty(pair_count)
    derivatives = inputs.bias.new_empty(2, pair_count)
    grid, constants = _plan_launch(inputs, pair_count)
    launch_kernel(
        _score_pairs_kernel, grid, *inputs.tensors, sources, targets, scores, derivatives, pair_count,
        inputs.link.value, **constants,
    )  # fmt: skip
    return scores, derivatives


def add_pair_gradients(
    inputs: DecoderInputs, sources: Tensor, targets: Tensor, derivatives: Tensor, grad_scores: Tensor,
    gradients: DecoderInputs,
) -> None:  # fmt: skip
    """Add the gradients of the scores to `gradients`, given the `derivatives` from `score_pairs`."""
    grid, constants = _plan_launch(inputs, len(sources))
    launch_kernel(
        _add_pair_gradients_kernel, grid, *inputs.tensors[:3], sources, targets, derivatives, grad_scores,
        *gradients.tensors, len(sources), **constants,
    )  # fmt: skip


@triton.jit
def _load_pair_indices(
    sources: tl.tensor, targets: tl.tensor, pair_count: tl.tensor, DIM: tl.constexpr, PADDED_DIM: tl.constexpr,
    TILE_PAIRS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    pair = tl.program_id(0).to(tl.int64) * TILE_PAIRS + tl.arange(0, TILE_PAIRS)
    source = tl.load(sources + pair, pair < pair_count, -1).to(tl.int64)
    target = tl.load(targets + pair, source >= 0, 0).to(tl.int64)
    column = tl.arange(0, PADDED_DIM)[None, :]
    is_valid = source >= 0
    source_offsets = source[:, None] * DIM + column
    target_offsets = target[:, None] * DIM + column
    return pair, target, is_valid, source_offsets, target_offsets, is_valid[:, None] & (column < DIM)


@triton.jit
def _score_pairs_kernel(
    z: tl.tensor, sender: tl.tensor, receiver: tl.tensor, bias: tl.tensor, sources: tl.tensor, targets: tl.tensor,
    scores: tl.tensor, derivatives: tl.tensor, pair_count: tl.tensor, LINK: tl.constexpr, USES_DISTANCE: tl.constexpr,
    DIM: tl.constexpr, PADDED_DIM: tl.constexpr, TILE_PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    pair, target, is_valid, source_offsets, target_offsets, mask = _load_pair_indices(
        sources, targets, pair_count, DIM, PADDED_DIM, TILE_PAIRS
    )
    gamma = tl.load(sender + source_offsets, mask, 0.0)
    delta = tl.load(receiver + target_offsets, mask, 0.0)
    if USES_DISTANCE:
        difference = tl.load(z + source_offsets, mask, 0.0) - tl.load(z + target_offsets, mask, 0.0)
        p = tl.sum((gamma * difference) * (gamma * difference), 1)
        q = tl.sum((delta * difference) * (delta * difference), 1)
    else:
        p = tl.sum(gamma * delta, 1)
        q = p
    score, grad_p, grad_q = compute_log_odds(LINK, p, q)
    tl.store(scores + pair, score + tl.load(bias + target, is_valid, 0.0), pair < pair_count)
    tl.store(derivatives + pair, grad_p, pair < pair_count)
    tl.store(derivatives + pair_count + pair, grad_q, pair < pair_count)


@triton.jit
def _add_pair_gradients_kernel(
    z: tl.tensor, sender: tl.tensor, receiver: tl.tensor, sources: tl.tensor, targets: tl.tensor,
    derivatives: tl.tensor, grad_scores: tl.tensor, grad_z: tl.tensor, grad_sender: tl.tensor,
    grad_receiver: tl.tensor, grad_bias: tl.tensor, pair_count: tl.tensor, USES_DISTANCE: tl.constexpr,
    DIM: tl.constexpr, PADDED_DIM: tl.constexpr, TILE_PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    pair, target, is_valid, source_offsets, target_offsets, mask = _load_pair_indices(
        sources, targets, pair_count, DIM, PADDED_DIM, TILE_PAIRS
    )
    gamma = tl.load(sender + source_offsets, mask, 0.0)
    delta = tl.load(receiver + target_offsets, mask, 0.0)
    grad_score = tl.load(grad_scores + pair, is_valid, 0.0)
    grad_p = (grad_score * tl.load(derivatives + pair, is_valid, 0.0))[:, None]
    if USES_DISTANCE:
        grad_q = (grad_score * tl.load(derivatives + pair_count + pair, is_valid, 0.0))[:, None]
        difference = tl.load(z + source_offsets, mask, 0.0) - tl.load(z + target_offsets, mask, 0.0)
        grad_position, grad_gamma, grad_delta = compute_pair_gradients(difference, gamma, delta, grad_p, grad_q)
        tl.atomic_add(grad_z + source_offsets, grad_position, mask, sem="relaxed")
        tl.atomic_add(grad_z + target_offsets, -grad_position, mask, sem="relaxed")
    else:
        grad_gamma = grad_p * delta
        grad_delta = grad_p * gamma
    tl.atomic_add(grad_sender + source_offsets, grad_gamma, mask, sem="relaxed")
    tl.atomic_add(grad_receiver + target_offsets, grad_delta, mask, sem="relaxed")
    tl.atomic_add(grad_bias + target, grad_score, is_valid, sem="relaxed")
