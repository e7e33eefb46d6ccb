"""The checked, differentiable entry point of the perceptron."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.perceptron import reference
from dlsm.kernels.perceptron.types import PerceptronWeights


def score_candidates(features: Tensor, list_biases: Tensor, weights: PerceptronWeights) -> Tensor:
    """Return the outputs `[list_count, candidate_count]`, with a ReLU after each hidden layer.

    The CPU has a fused kernel. Other devices use torch's operations.

    Args:
        features: Constant `[list_count, candidate_count, feature_count]`.
        list_biases: `[list_count, first_dim]`: each list's bias of the first layer.
        weights: The other weights.
    """
    float_dtypes = get_float_dtypes()
    check_array("features", features, float_dtypes, (None, None, None))
    check_array("list_biases", list_biases, float_dtypes, (len(features), None))
    check_array("first_weight", weights.first_weight, float_dtypes, (features.shape[2], list_biases.shape[1]))
    check_array("second_weight", weights.second_weight, float_dtypes, (list_biases.shape[1], None))
    check_array("second_bias", weights.second_bias, float_dtypes, weights.second_weight.shape[1:])
    check_array("output_weight", weights.output_weight, float_dtypes, weights.second_weight.shape[1:])
    if get_backend(features.device) is not Backend.NUMBA:
        return reference.score_candidates(features.detach(), list_biases, weights)
    return _Perceptron.apply(*(tensor.contiguous() for tensor in (features.detach(), list_biases, *weights)))


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Tensor:
        context.kernels = load_kernels(__package__, tensors[0].device)
        context.save_for_backward(*tensors)
        return context.kernels.run_forward(*tensors)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.kernels.run_backward(grad_output.contiguous(), *context.saved_tensors)
