"""Column normalization in plain torch. See `ops` for the arguments."""

from torch import Tensor


def normalize_columns(x: Tensor, weights: Tensor, log_scales: Tensor) -> Tensor:
    """Return the scaled stack."""
    return x * ((log_scales.exp() * weights.sum())[:, None, None] / (weights[None] @ x))
