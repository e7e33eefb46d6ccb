"""The pair loss in Triton. See `ops` for the arguments."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.pair_loss import formulas

compute_edge_loss = translate(formulas.compute_edge_loss)
TILE_SIZE = tl.constexpr(512)


def compute_pair_loss(scores: Tensor, weights: Tensor, sharpness: float, grad_scores: Tensor) -> Tensor:
    """Return the loss and fill `grad_scores`."""
    losses = scores.new_empty(triton.cdiv(scores.shape[1], TILE_SIZE.value))
    launch_kernel(
        _pair_loss_kernel, (len(losses),), scores, weights, grad_scores, losses, sharpness, scores.shape[1], len(scores)
    )
    return losses.sum()


@triton.jit
def _pair_loss_kernel(
    scores: tl.tensor, weights: tl.tensor, grad_scores: tl.tensor, losses: tl.tensor, sharpness: tl.tensor,
    pair_count: tl.tensor, ROW_COUNT: tl.constexpr,
) -> None:  # fmt: skip
    pair = tl.program_id(0).to(tl.int64) * TILE_SIZE + tl.arange(0, TILE_SIZE)
    mask = pair < pair_count
    reverse = pair + pair_count
    reverse_mask = reverse < pair_count * ROW_COUNT
    loss, grad_score, grad_reverse = compute_edge_loss(
        tl.load(scores + pair, mask, 0.0),
        tl.load(scores + reverse, reverse_mask, 0.0),
        tl.load(weights + pair, mask, 0.0),
        tl.load(weights + reverse, reverse_mask, 0.0),
        sharpness,
    )
    tl.store(losses + tl.program_id(0), tl.sum(loss))
    tl.store(grad_scores + pair, grad_score, mask)
    tl.store(grad_scores + reverse, grad_reverse, reverse_mask)
