"""The weights of the perceptron."""

from typing import NamedTuple

from torch import Tensor


class PerceptronWeights(NamedTuple):
    """The weights that all lists share."""

    first_weight: Tensor  # [feature_count, first_dim]
    second_weight: Tensor  # [first_dim, second_dim]
    second_bias: Tensor  # [second_dim]
    output_weight: Tensor  # [second_dim]
