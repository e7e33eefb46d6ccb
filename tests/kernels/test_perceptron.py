import pytest
import torch

from dlsm.kernels.perceptron import PerceptronWeights, score_candidates
from tests.support.kernels import assert_matches_reference, use_thread_count


def make_weights(feature_count, first_dim, second_dim):
    shapes = [(feature_count, first_dim), (first_dim, second_dim), (second_dim,), (second_dim,)]
    return [torch.randn(shape) for shape in shapes]


@pytest.mark.parametrize(
    ("shape", "dims", "thread_count"),
    [((9, 24, 70), (64, 32), 2), ((1, 203, 5), (19, 7), 2), ((130, 1, 33), (8, 40), 1)],
)
def test_outputs_and_gradients_match_the_reference(shape, dims, thread_count):
    torch.manual_seed(0)
    features = torch.randn(shape)

    def score(list_biases, *weights):
        return score_candidates(features.to(list_biases), list_biases, PerceptronWeights(*weights))

    tensors = [torch.randn(shape[0], dims[0]), *make_weights(shape[2], *dims)]
    with use_thread_count(thread_count):
        assert_matches_reference(score, tensors, torch.device("cpu"), 1e-5)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_no_candidates_give_an_empty_result(shape):
    weights = PerceptronWeights(*make_weights(5, 8, 4))
    assert score_candidates(torch.zeros(*shape, 5), torch.zeros(shape[0], 8), weights).shape == shape
