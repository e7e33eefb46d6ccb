"""The interface between a stochastic layer's entry point and its kernels."""

from typing import NamedTuple, Protocol

from torch import Tensor


class LayerInputs(NamedTuple):
    """The contiguous arguments of one layer."""

    heads: Tensor  # [node_count, head_count, dim], from the encoder
    parent: Tensor  # [..., node_count, dim], from the parent layer; the output has this shape
    constants: tuple[Tensor, ...]  # Further [dim] arguments, without gradients.
    params: tuple[float, ...]  # The layer's parameters. A flag is 0.0 or 1.0, so that formulas need no branches.


class LayerKernels(Protocol):
    """The kernels of one layer on one fused backend. `key` is an int64 scalar that determines the noise."""

    def compute_means(self, inputs: LayerInputs, output: Tensor) -> None: ...

    def run_forward(self, inputs: LayerInputs, key: Tensor, output: Tensor, kl: Tensor) -> None: ...

    def run_backward(
        self, inputs: LayerInputs, key: Tensor, grad_output: Tensor, grad_kl: Tensor, grad_heads: Tensor,
        grad_parent: Tensor,
    ) -> None: ...  # fmt: skip
