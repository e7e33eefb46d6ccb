"""The checked, differentiable entry point of the fused ladder."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dlsm.kernels.checks import check_minimum
from dlsm.kernels.dispatch import Backend, check_array, get_backend, load_kernels
from dlsm.kernels.dlsm_layer import DlsmLayerParams
from dlsm.kernels.stochastic.ops import check_key

FLOAT32 = (torch.float32,)


class LadderWeights(NamedTuple):
    """The weights of one layer."""

    head_weight: Tensor  # [state_dim, 5 * dim]
    head_bias: Tensor  # [5 * dim]
    output_weight: Tensor  # [4, dim, next_dim] for (s, z, γ, δ); in the last layer [3, dim, output_dim], without s


def has_ladder_kernels(device: torch.device) -> bool:
    """Return whether the backend of `device` implements `sample_dlsm_ladder`."""
    return get_backend(device) is Backend.NUMBA


def sample_dlsm_ladder(
    states: Tensor, weights: Sequence[LadderWeights], prior_log_odds: Tensor, keys: Sequence[Tensor],
    params: Sequence[DlsmLayerParams],
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """For each layer from the top, project `states` to heads, call `sample_dlsm_layer` and project its output.

    Args:
        states: float32 `[node_count, state_dim]`.
        weights: One entry for each layer, like `keys` and `params`.
        prior_log_odds: float32, with at least the `dim` entries of the widest layer.
        keys: int64 scalars that determine the noise.
        params: The layers' constants.

    Returns:
        z `[node_count, output_dim]`, γ and δ as `[2, node_count, output_dim]`, and the KL `[node_count]` of all layers.
    """
    check_array("states", states, FLOAT32, (None, None))
    check_array("prior_log_odds", prior_log_odds, FLOAT32, (None,))
    dims = [weights[0].output_weight.shape[1], *(layer.output_weight.shape[2] for layer in weights)]
    check_minimum("len(prior_log_odds)", len(prior_log_odds), max(dims[:-1]))
    for depth, (layer, key, _) in enumerate(zip(weights, keys, params, strict=True)):
        plane_count = 3 if depth == len(weights) - 1 else 4
        check_array("head_weight", layer.head_weight, FLOAT32, (states.shape[1], 5 * dims[depth]))
        check_array("head_bias", layer.head_bias, FLOAT32, (5 * dims[depth],))
        check_array("output_weight", layer.output_weight, FLOAT32, (plane_count, dims[depth], None))
        check_key(key)
    constants = (np.array(dims), np.array([int(key) for key in keys]), np.array(params, float), prior_log_odds.numpy())
    return _SampleLadder.apply(constants, states.contiguous(), *chain.from_iterable(weights))


class _SampleLadder(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, constants: tuple[np.ndarray, ...], states: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        context.kernels = load_kernels(__package__, states.device)
        context.constants = constants
        outputs, kl, activations = context.kernels.run_forward(constants, states, weights)
        context.save_for_backward(states, activations, *weights)
        return outputs[0], outputs[1:], kl

    @staticmethod
    @once_differentiable
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        states, activations, *weights = context.saved_tensors
        contiguous_gradients = [gradient.contiguous() for gradient in grad_outputs]
        return None, *context.kernels.run_backward(
            context.constants, states, weights, activations, contiguous_gradients
        )
