"""The ranker's network: a perceptron with two hidden layers, which scores lists of candidates."""

from dlsm.kernels.perceptron.ops import score_candidates
from dlsm.kernels.perceptron.types import PerceptronWeights

__all__ = ["PerceptronWeights", "score_candidates"]
