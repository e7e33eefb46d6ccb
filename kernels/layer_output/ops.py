"""The checked, differentiable entry point of the layer output."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.checks import check_minimum
from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.layer_output import reference
from dlsm.kernels.linear import project


class LayerOutputKernels(Protocol):
    """The functions of a fused backend. They fill the arrays named `output` and `grad_aggregated` or `grad_hidden`."""

    def run_forward(
        self, aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, output: Tensor, input_dim: int
    ) -> None: ...

    def run_backward(
        self, grad_output: Tensor, hidden: Tensor, skip_weights: Tensor | None, grad_aggregated: Tensor,
        grad_hidden: Tensor, input_dim: int,
    ) -> None: ...  # fmt: skip


def _select_kernels(device: torch.device) -> LayerOutputKernels:
    return load_kernels(__package__, device)


def combine_layer_output(aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, input_dim: int) -> Tensor:
    """Return `[self, leaky_relu(hidden) + skip, constants]`, as `[row_count, input_dim + hidden_dim + extra_dim]`.

    Args:
        aggregated: `[row_count, 3 * input_dim + extra_dim]`: each node's own row, its out- and its in-neighbor mean,
            and constants, which get no gradient.
        hidden: `[row_count, hidden_dim]`, before the activation.
        skip_weights: `[row_count, 2]` constant weights of the two means, which needs `hidden_dim == input_dim`; or
            None for no skip connection.
        input_dim: The width of the layer's input.
    """
    skip_weights = _check_inputs(aggregated, skip_weights, input_dim)
    check_array("hidden", hidden, get_float_dtypes(), (len(aggregated), None if skip_weights is None else input_dim))
    if get_backend(hidden.device) is Backend.REFERENCE:
        return reference.combine_layer_output(aggregated, hidden, skip_weights, input_dim)
    return _LayerOutput.apply(aggregated.contiguous(), hidden.contiguous(), skip_weights, input_dim)


def project_layer_output(
    aggregated: Tensor, weight: Tensor, bias: Tensor, skip_weights: Tensor | None, input_dim: int
) -> Tensor:
    """Return `combine_layer_output` for `hidden = aggregated @ weight + bias`. On the CPU this is one pass.

    The gradient of the constant columns of `aggregated` is unspecified.
    """
    if get_backend(aggregated.device) is not Backend.NUMBA:
        return combine_layer_output(aggregated, project(aggregated, weight, bias), skip_weights, input_dim)
    skip_weights = _check_inputs(aggregated, skip_weights, input_dim)
    check_array(
        "weight", weight, get_float_dtypes(), (aggregated.shape[1], None if skip_weights is None else input_dim)
    )
    check_array("bias", bias, get_float_dtypes(), weight.shape[1:])
    return _ProjectedOutput.apply(
        aggregated.contiguous(), weight.contiguous(), bias.contiguous(), skip_weights, input_dim
    )


def _check_inputs(aggregated: Tensor, skip_weights: Tensor | None, input_dim: int) -> Tensor | None:
    """Return contiguous `skip_weights`."""
    check_array("aggregated", aggregated, get_float_dtypes(), (None, None))
    check_minimum("aggregated.shape[1]", aggregated.shape[1], 3 * input_dim)
    if skip_weights is None:
        return None
    check_array("skip_weights", skip_weights, get_float_dtypes(), (len(aggregated), 2))
    return skip_weights.contiguous()


class _ProjectedOutput(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, aggregated: Tensor, weight: Tensor, bias: Tensor, skip_weights: Tensor | None, input_dim: int
    ) -> Tensor:
        context.kernels = load_kernels(__package__, aggregated.device, suffix="_projection")
        output, hidden = context.kernels.run_forward(aggregated, weight, bias, skip_weights, input_dim)
        context.save_for_backward(aggregated, weight, hidden, skip_weights)
        context.input_dim = input_dim
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.kernels.run_backward(grad_output.contiguous(), *context.saved_tensors, context.input_dim)
        return *gradients, None, None


class _LayerOutput(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, input_dim: int
    ) -> Tensor:
        output = hidden.new_empty(len(hidden), aggregated.shape[1] - 2 * input_dim + hidden.shape[1])
        context.kernels = _select_kernels(hidden.device)
        context.kernels.run_forward(aggregated, hidden, skip_weights, output, input_dim)
        context.save_for_backward(hidden, skip_weights)
        context.aggregated_shape = aggregated.shape
        context.input_dim = input_dim
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden, skip_weights = context.saved_tensors
        gradients = hidden.new_empty(context.aggregated_shape), torch.empty_like(hidden)
        context.kernels.run_backward(grad_output.contiguous(), hidden, skip_weights, *gradients, context.input_dim)
        return *gradients, None, None
