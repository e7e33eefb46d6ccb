"""The checked entry point of the AdamW step."""

from typing import Protocol

import torch
from torch import Tensor

from dlsm.kernels.dispatch import check_array, get_float_dtypes, load_kernels


class OptimizerKernels(Protocol):
    """The function of a backend module. `vectors` are the five of `update_adam`, in its order."""

    def update_adam(self, vectors: list[Tensor], norm: Tensor, learning_rate: Tensor, max_norm: float) -> None: ...


def _select_kernels(device: torch.device) -> OptimizerKernels:
    return load_kernels(__package__, device)


def update_adam(
    weights: Tensor,
    first_moment: Tensor,
    second_moment: Tensor,
    weight_decay: Tensor,
    gradient: Tensor,
    learning_rate: Tensor,
    max_norm: float,
) -> None:
    """Clip `gradient` to the norm `max_norm`, and update `weights` and both moments in place.

    The five vectors are contiguous float32 of one length. `learning_rate` is a scalar tensor, so that a CUDA graph can
    change it, and includes any bias correction.
    """
    vectors = {
        "weights": weights,
        "first_moment": first_moment,
        "second_moment": second_moment,
        "weight_decay": weight_decay,
        "gradient": gradient,
    }
    for name, vector in vectors.items():
        check_array(name, vector, get_float_dtypes(), (weights.numel(),))
        if not vector.is_contiguous():
            raise ValueError(f"{name} must be contiguous: stride {vector.stride()}.")
    check_array("learning_rate", learning_rate, get_float_dtypes(), ())
    _select_kernels(weights.device).update_adam(list(vectors.values()), gradient.norm(), learning_rate, max_norm)
