import pytest
import torch

from dlsm.kernels.pair_loss import compute_pair_loss
from tests.support.kernels import assert_matches_reference


@pytest.mark.parametrize("shape", [(1, 5), (2, 1), (2, 1100)])
def test_loss_and_gradient_match_the_reference(device, shape):
    torch.manual_seed(0)
    weights = torch.rand(shape)
    weights[:, 2::5] = 0
    scores = 8 * torch.randn(shape)
    assert_matches_reference(lambda scores: compute_pair_loss(scores, weights.to(scores), 2.5), [scores], device, 1e-4)
