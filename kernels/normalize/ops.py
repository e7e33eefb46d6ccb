"""The checked, differentiable entry point of column normalization.

With m = Σₙ wₙ xₙ and s = exp(log_scale) Σₙ wₙ / m, the output is yₙ = s xₙ. With c = Σₙ grad_yₙ yₙ, the gradients
are grad_xₙ = s grad_yₙ − wₙ c / m, and the sum of c over the columns for the log-scale.
"""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.dispatch import Backend, check_array, get_backend, get_float_dtypes, load_kernels
from dlsm.kernels.normalize import reference


class NormalizeKernels(Protocol):
    """The functions of a fused backend. `statistics` is `[2, stack_size, dim]`: s and m."""

    def run_forward(self, x: Tensor, weights: Tensor, log_scales: Tensor) -> tuple[Tensor, Tensor]: ...

    def run_backward(
        self, grad_output: Tensor, output: Tensor, weights: Tensor, statistics: Tensor
    ) -> tuple[Tensor, Tensor]: ...


def _select_kernels(device: torch.device) -> NormalizeKernels:
    return load_kernels(__package__, device)


def normalize_columns(x: Tensor, weights: Tensor, log_scales: Tensor) -> Tensor:
    """Scale each column of each matrix so that its weighted mean is `exp(log_scales[matrix])`.

    Args:
        x: Positive `[stack_size, row_count, dim]`.
        weights: Constant `[row_count]`, with a positive sum.
        log_scales: `[stack_size]`.
    """
    float_dtypes = get_float_dtypes()
    check_array("x", x, float_dtypes, (None, None, None))
    check_array("weights", weights, float_dtypes, x.shape[1:2])
    check_array("log_scales", log_scales, float_dtypes, x.shape[:1])
    if get_backend(x.device) is Backend.REFERENCE:
        return reference.normalize_columns(x, weights, log_scales)
    return _NormalizeColumns.apply(x.contiguous(), weights.contiguous(), log_scales.contiguous())


class _NormalizeColumns(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, log_scales: Tensor) -> Tensor:
        context.kernels = _select_kernels(x.device)
        output, statistics = context.kernels.run_forward(x, weights, log_scales)
        context.save_for_backward(output, weights, statistics)
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_input, grad_log_scales = context.kernels.run_backward(grad_output.contiguous(), *context.saved_tensors)
        return grad_input, None, grad_log_scales
