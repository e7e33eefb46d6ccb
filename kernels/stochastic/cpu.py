"""Launches the numba kernels of a stochastic layer."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array
from dlsm.kernels.compiler.parallel import run_parallel
from dlsm.kernels.stochastic.types import LayerInputs


@dataclass(frozen=True)
class NumbaLayerKernels:
    """Implements `LayerKernels`. Every tensor but the KL is passed as a matrix with `dim` columns."""

    mean_kernel: Any
    forward_kernel: Any
    backward_kernel: Any

    def compute_means(self, inputs: LayerInputs, output: Tensor) -> None:
        """Write the posterior means to `output`."""
        run_parallel(self.mean_kernel, inputs.params, *_to_matrices(inputs, output))

    def run_forward(self, inputs: LayerInputs, key: Tensor, output: Tensor, kl: Tensor) -> None:
        """Write a sample to `output`, and each node's KL to `kl`."""
        run_parallel(self.forward_kernel, int(key), inputs.params, *_to_matrices(inputs, output), kl.numpy())

    def run_backward(
        self, inputs: LayerInputs, key: Tensor, grad_output: Tensor, grad_kl: Tensor, grad_heads: Tensor,
        grad_parent: Tensor,
    ) -> None:  # fmt: skip
        """Write `grad_heads` and `grad_parent`."""
        matrices = _to_matrices(inputs, grad_output, grad_heads, grad_parent)
        run_parallel(self.backward_kernel, int(key), inputs.params, *matrices, grad_kl.numpy())


def _to_matrices(inputs: LayerInputs, *others: Tensor) -> list[Array]:
    dim = inputs.heads.shape[2]
    return [tensor.view(-1, dim).numpy() for tensor in (inputs.heads, inputs.parent, *inputs.constants, *others)]
