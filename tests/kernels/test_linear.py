import pytest
import torch

from dlsm.kernels.linear import project
from tests.support.kernels import assert_matches_reference


@pytest.mark.parametrize(("row_count", "input_dim", "output_dim"), [(1, 1, 1), (203, 67, 50), (97, 128, 144)])
def test_matrices_and_stacks_match_reference(row_count, input_dim, output_dim):
    torch.manual_seed(0)
    matrices = [torch.randn(row_count, input_dim), torch.randn(input_dim, output_dim), torch.randn(output_dim)]
    assert_matches_reference(project, matrices, "cpu", 1e-5)
    stacks = [torch.randn(3, row_count, input_dim), torch.randn(3, input_dim, output_dim)]
    assert_matches_reference(project, stacks, "cpu", 1e-5)
