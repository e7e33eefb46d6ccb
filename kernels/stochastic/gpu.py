"""Launches the Triton kernel of a stochastic layer."""

from dataclasses import dataclass
from typing import Any

import triton
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.stochastic.types import LayerInputs


@dataclass(frozen=True)
class TritonLayerKernels:
    """Implements `LayerKernels` with one kernel, which is specialized on the pointers that are `None`.

    The kernel takes `(heads, parent, *constants, key, output, kl, grad_heads, grad_parent, node_count, *params)` and
    the constants `DIM`, `PADDED_DIM` and `TILE_ROWS`. In the backward pass, `output` and `kl` hold their gradients.
    """

    kernel: Any
    tile_element_count: int

    def compute_means(self, inputs: LayerInputs, output: Tensor) -> None:
        """Write the posterior means to `output`."""
        self._launch_layer(inputs, None, output, None, None, None)

    def run_forward(self, inputs: LayerInputs, key: Tensor, output: Tensor, kl: Tensor) -> None:
        """Write a sample to `output`, and each node's KL to `kl`."""
        self._launch_layer(inputs, key, output, kl, None, None)

    def run_backward(
        self, inputs: LayerInputs, key: Tensor, grad_output: Tensor, grad_kl: Tensor, grad_heads: Tensor,
        grad_parent: Tensor,
    ) -> None:  # fmt: skip
        """Write `grad_heads` and `grad_parent`."""
        self._launch_layer(inputs, key, grad_output, grad_kl, grad_heads, grad_parent)

    def _launch_layer(self, inputs: LayerInputs, *tensors: Tensor | None) -> None:
        node_count, _, dim = inputs.heads.shape
        padded_dim = triton.next_power_of_2(dim)
        tile_rows = max(1, self.tile_element_count // padded_dim)
        launch_kernel(
            self.kernel, (triton.cdiv(node_count, tile_rows),), inputs.heads, inputs.parent, *inputs.constants,
            *tensors, node_count, *inputs.params, DIM=dim, PADDED_DIM=padded_dim, TILE_ROWS=tile_rows,
        )  # fmt: skip
