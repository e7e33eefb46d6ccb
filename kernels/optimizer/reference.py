"""The AdamW step in plain torch. See `ops` for the arguments."""

from torch import Tensor

from dlsm.kernels.optimizer.formulas import BETA_1, BETA_2, EPSILON


def update_adam(vectors: list[Tensor], norm: Tensor, learning_rate: Tensor, max_norm: float) -> None:
    """Update the first three vectors."""
    weights, first_moment, second_moment, weight_decay, gradient = vectors
    gradient = gradient * (max_norm / norm.clamp_min(max_norm))
    first_moment.lerp_(gradient, 1 - BETA_1)
    second_moment.lerp_(gradient.square(), 1 - BETA_2)
    weights -= learning_rate * (first_moment / (second_moment.sqrt() + EPSILON) + weight_decay * weights)
