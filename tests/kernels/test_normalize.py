import pytest
import torch

from dlsm.kernels.dispatch import Backend, get_backend
from dlsm.kernels.normalize import normalize_columns
from tests.support.kernels import assert_matches_reference


@pytest.mark.parametrize(("row_count", "dim"), [(1, 3), (150, 50), (100, 200)])
def test_output_and_gradients_match_the_reference(device, row_count, dim, monkeypatch):
    if get_backend(device) is Backend.TRITON:
        monkeypatch.setattr("dlsm.kernels.normalize.gpu.MAX_PROGRAM_COUNT", 4)  # A program then has several tiles.
    torch.manual_seed(0)
    weights = torch.rand(row_count) + 0.1
    weights[1::3] = 0

    def normalize(x, log_scales):
        # Adding `x` keeps the gradient away from zero, which it is for a single row.
        return normalize_columns(x, weights.to(x), log_scales) + x

    assert_matches_reference(normalize, [torch.rand(2, row_count, dim) + 0.1, torch.randn(2)], device, 1e-4)


def test_weighted_means_are_the_scales():
    weights = torch.tensor([1.0, 0.0, 3.0])
    output = normalize_columns(torch.rand(2, 3, 5) + 0.1, weights, torch.tensor([0.0, 1.0]))
    torch.testing.assert_close(weights @ output / 4, torch.tensor([[1.0], [torch.e]]).expand(2, 5))
