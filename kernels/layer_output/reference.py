"""The layer output in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from dlsm.kernels.layer_output.formulas import NEGATIVE_SLOPE


def combine_layer_output(aggregated: Tensor, hidden: Tensor, skip_weights: Tensor | None, input_dim: int) -> Tensor:
    """Return the concatenated states."""
    self_rows, out_means, in_means, constants = aggregated.split(
        [input_dim] * 3 + [aggregated.shape[1] - 3 * input_dim], 1
    )
    output = leaky_relu(hidden, NEGATIVE_SLOPE)
    if skip_weights is not None:
        output = output.addcmul(out_means, skip_weights[:, :1]).addcmul(in_means, skip_weights[:, 1:])
    return torch.cat([self_rows, output, constants.detach()], 1)
