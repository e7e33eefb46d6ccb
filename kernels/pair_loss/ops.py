"""The checked, differentiable entry point of the pair loss."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.pair_loss import reference


class PairLossKernels(Protocol):
    """The function of a fused backend. It returns the loss and fills `grad_scores`."""

    def compute_pair_loss(self, scores: Tensor, weights: Tensor, sharpness: float, grad_scores: Tensor) -> Tensor: ...


def _select_kernels(device: torch.device) -> PairLossKernels:
    return load_kernels(__package__, device)


def compute_pair_loss(scores: Tensor, weights: Tensor, sharpness: float) -> Tensor:
    """Return the scalar Σ w₀ softplus(−s₀) + Σ w₁ softplus(sharpness (s₁ − s₀)) / sharpness.

    Args:
        scores: Finite `[1 or 2, pair_count]` log-odds: of edges and, in a second row, of their reverses.
        weights: Constants of the same shape.
        sharpness: Positive. A higher value brings the second term closer to a hinge.
    """
    check_array("scores", scores, get_float_dtypes(), (1 if len(scores) == 1 else 2, None))
    check_array("weights", weights, get_float_dtypes(), scores.shape)
    if get_backend(scores.device) is Backend.REFERENCE:
        return reference.compute_pair_loss(scores, weights, sharpness)
    return _PairLoss.apply(scores.contiguous(), weights.contiguous(), sharpness)


class _PairLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scores: Tensor, weights: Tensor, sharpness: float) -> Tensor:
        context.grad_scores = torch.empty_like(scores)
        return _select_kernels(scores.device).compute_pair_loss(scores, weights, sharpness, context.grad_scores)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        return context.grad_scores * grad_loss, None, None
