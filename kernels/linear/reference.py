"""The dense projection in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor


def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x @ weight + bias`."""
    return x @ weight if bias is None else torch.addmm(bias, x, weight)
