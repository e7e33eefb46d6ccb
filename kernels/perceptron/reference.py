"""The perceptron in plain torch."""

from torch import Tensor

from dlsm.kernels.perceptron.types import PerceptronWeights


def score_candidates(features: Tensor, list_biases: Tensor, weights: PerceptronWeights) -> Tensor:
    """Return `[list_count, candidate_count]`."""
    hidden = (features @ weights.first_weight + list_biases[:, None]).relu_()
    return (hidden @ weights.second_weight + weights.second_bias).relu_() @ weights.output_weight
