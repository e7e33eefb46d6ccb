"""The autograd function of a fused stochastic layer."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.dispatch import INT64, check_array
from dlsm.kernels.stochastic.types import LayerInputs, LayerKernels


def check_key(key: Tensor | None) -> None:
    """Raise `TypeError` or `ValueError` unless `key` is `None` or holds one int64."""
    if key is not None:
        check_array("key", key, INT64, (1,) * key.dim())


def run_layer(
    kernels: LayerKernels, heads: Tensor, parent: Tensor, constants: tuple[Tensor, ...], key: Tensor | None,
    params: tuple[float | bool, ...],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Return a differentiable sample and each node's KL; or without `key`, the posterior mean and zeros."""
    heads = heads.contiguous()
    parent = parent.contiguous()
    constants = tuple(constant.detach().contiguous() for constant in constants)
    float_params = tuple(map(float, params))
    if key is not None:
        return _SampleLayer.apply(heads, parent, key, kernels, constants, float_params)
    output = torch.empty_like(parent)
    kernels.compute_means(LayerInputs(heads.detach(), parent.detach(), constants, float_params), output)
    return output, heads.new_zeros(len(heads))


class _SampleLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, heads: Tensor, parent: Tensor, key: Tensor, kernels: LayerKernels, constants: tuple[Tensor, ...],
        params: tuple[float, ...],
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        output = torch.empty_like(parent)
        kl = heads.new_empty(len(heads))
        kernels.run_forward(LayerInputs(heads, parent, constants, params), key, output, kl)
        context.kernels = kernels
        context.params = params
        context.save_for_backward(heads, parent, key, *constants)
        return output, kl

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor, grad_kl: Tensor) -> tuple[Tensor | None, ...]:
        # Regenerating the noise from the key is cheaper than storing it.
        heads, parent, key, *constants = context.saved_tensors
        inputs = LayerInputs(heads, parent, tuple(constants), context.params)
        grad_heads = torch.empty_like(heads)
        grad_parent = torch.empty_like(parent)
        context.kernels.run_backward(
            inputs, key, grad_output.contiguous(), grad_kl.contiguous(), grad_heads, grad_parent
        )
        return grad_heads, grad_parent, None, None, None, None
