"""The checked, differentiable entry point of the dense projection."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.dispatch import Backend, check_array, get_backend
from dlsm.kernels.linear import cpu, reference

FLOAT_DTYPES = (torch.float32, torch.float64)


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight + bias`.

    Args:
        x: float32 or float64 `[row_count, input_dim]`, or a stack `[layer_count, row_count, input_dim]`.
        weight: `[input_dim, output_dim]`, or `[layer_count, input_dim, output_dim]` for a stack.
        bias: `[output_dim]`. A stack takes none.
    """
    is_stack = x.dim() == 3
    check_array("x", x, FLOAT_DTYPES, (None, None, None) if is_stack else (None, None))
    check_array("weight", weight, (x.dtype,), (*x.shape[:-2], x.shape[-1], None))
    if bias is not None:
        if is_stack:
            raise ValueError(f"bias must be None for a stack; x has shape {list(x.shape)}.")
        check_array("bias", bias, (x.dtype,), weight.shape[1:])
    if get_backend(x.device) is Backend.REFERENCE or x.dtype == torch.float64:
        return reference.project(x, weight, bias)
    if x.is_cuda:
        return _project_stack_in_chunks(x, weight) if is_stack and x.shape[1] else reference.project(x, weight, bias)
    if is_stack:
        return _Project.apply(x.contiguous(), weight, None)
    return _Project.apply(x[None].contiguous(), weight[None], bias).squeeze(0)


def _project_stack_in_chunks(x: Tensor, weight: Tensor) -> Tensor:
    """Split the rows, since cuBLAS would assign each weight gradient, a long reduction, to a single thread block."""
    return (x.unflatten(1, (math.gcd(x.shape[1], 64), -1)) @ weight[:, None]).flatten(1, 2)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return cpu.project_stack(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        grad_output = grad_output.contiguous()
        grad_weight, grad_bias = cpu.compute_parameter_gradients(x, grad_output)
        grad_input = cpu.project_stack(grad_output, weight.mT, None) if context.needs_input_grad[0] else None
        return grad_input, grad_weight, grad_bias[0] if context.needs_input_grad[2] else None
