import pytest
import torch

from dlsm.kernels.layer_output import combine_layer_output, project_layer_output
from tests.support.kernels import assert_matches_reference, use_thread_count


@pytest.mark.parametrize(("input_dim", "hidden_dim", "use_skip"), [(64, 64, True), (70, 70, True), (5, 90, False)])
def test_output_and_gradients_match_the_reference(device, input_dim, hidden_dim, use_skip):
    torch.manual_seed(0)
    skip_weights = torch.rand(37, 2) * (torch.rand(37, 2) > 0.3)

    def combine(aggregated, hidden):
        return combine_layer_output(aggregated, hidden, skip_weights.to(hidden) if use_skip else None, input_dim)

    assert_matches_reference(combine, [torch.randn(37, 3 * input_dim + 4), torch.randn(37, hidden_dim)], device, 1e-6)


@pytest.mark.parametrize(("input_dim", "hidden_dim", "use_skip"), [(64, 64, True), (70, 70, True), (5, 90, False)])
def test_projected_output_and_gradients_match_the_reference(input_dim, hidden_dim, use_skip):
    torch.manual_seed(0)
    row_count = 205
    skip_weights = torch.rand(row_count, 2)
    constants = torch.randn(row_count, 4)

    def project(means, weight, bias):
        aggregated = torch.cat([means, constants.to(means)], 1)
        return project_layer_output(aggregated, weight, bias, skip_weights.to(means) if use_skip else None, input_dim)

    tensors = [
        torch.randn(row_count, 3 * input_dim),
        torch.randn(3 * input_dim + 4, hidden_dim),
        torch.randn(hidden_dim),
    ]
    with use_thread_count(2):
        assert_matches_reference(project, tensors, torch.device("cpu"), 1e-6)


def test_skip_connection_needs_equal_widths():
    with pytest.raises(ValueError, match="hidden"):
        combine_layer_output(torch.ones(3, 16), torch.ones(3, 5), torch.ones(3, 2), 4)
