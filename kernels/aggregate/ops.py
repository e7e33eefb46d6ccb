"""The checked, differentiable entry point of aggregation."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.aggregate import reference
from dlsm.kernels.aggregate.types import RaggedIndices
from dlsm.kernels.checks import check_minimum
from dlsm.kernels.dispatch import INDEX_DTYPES, Backend, check_array, get_backend, get_float_dtypes, load_kernels


class AggregateKernels(Protocol):
    """The functions of a fused backend. The result of one `lists` starts at the output column `offset`."""

    def run_forward(self, x: Tensor, lists: RaggedIndices, output: Tensor, offset: int, scales: Tensor) -> None: ...

    def run_backward(
        self, grad_input: Tensor, lists: RaggedIndices, grad_output: Tensor, offset: int, scales: Tensor
    ) -> None: ...


def _select_kernels(device: torch.device) -> AggregateKernels:
    return load_kernels(__package__, device)


def aggregate(x: Tensor, *all_lists: RaggedIndices, extra_columns: Tensor | None = None) -> Tensor:
    """Reduce the rows of `x` under each of `all_lists`, and concatenate the results along the columns.

    Args:
        x: float32 `[row_count, dim]`, on the device of the lists or in pinned host memory. Only `x` has a gradient.
        all_lists: One or more sets of `list_count` lists. An empty list gives zeros.
        extra_columns: `[list_count, extra_dim]` constants to append.

    Returns:
        `[list_count, len(all_lists) * dim + extra_dim]`.
    """
    float_dtypes = get_float_dtypes()
    check_array("x", x, float_dtypes, (None, None))
    check_minimum("len(all_lists)", len(all_lists), 1)
    list_count = all_lists[0].starts.numel()
    for lists in all_lists:
        check_array("starts", lists.starts, INDEX_DTYPES, (list_count,))
        check_array("stops", lists.stops, INDEX_DTYPES, (list_count,))
        check_array("indices", lists.indices, INDEX_DTYPES, (None,))
        if lists.weights is not None:
            check_array("weights", lists.weights, float_dtypes, lists.indices.shape)
    if extra_columns is not None:
        check_array("extra_columns", extra_columns, float_dtypes, (list_count, None))
    if get_backend(all_lists[0].starts.device) is Backend.REFERENCE:
        return reference.aggregate(x, all_lists, extra_columns)
    return _Aggregate.apply(x.contiguous(), tuple(map(_make_contiguous, all_lists)), extra_columns)


def _make_contiguous(lists: RaggedIndices) -> RaggedIndices:
    weights = None if lists.weights is None else lists.weights.contiguous()
    return RaggedIndices(lists.starts.contiguous(), lists.stops.contiguous(), lists.indices.contiguous(), weights)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, all_lists: tuple[RaggedIndices, ...], extra_columns: Tensor | None) -> Tensor:
        starts = all_lists[0].starts
        kernels = _select_kernels(starts.device)
        dim = x.shape[1]
        aggregated_dim = dim * len(all_lists)
        extra_dim = 0 if extra_columns is None else extra_columns.shape[1]
        output = x.new_empty(len(starts), aggregated_dim + extra_dim, device=starts.device)
        scales = x.new_empty(len(all_lists), len(starts), device=starts.device)
        for index, lists in enumerate(all_lists):
            kernels.run_forward(x, lists, output, index * dim, scales[index])
        if extra_columns is not None:
            output[:, aggregated_dim:] = extra_columns
        context.kernels = kernels
        context.all_lists = all_lists
        context.scales = scales
        context.input_shape = x.shape
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_input = grad_output.new_zeros(context.input_shape)
        grad_output = grad_output.contiguous()
        dim = grad_input.shape[1]
        for index, lists in enumerate(context.all_lists):
            context.kernels.run_backward(grad_input, lists, grad_output, index * dim, context.scales[index])
        return grad_input, None, None
