import pytest
import torch

from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.optimizer import BETA_1, BETA_2, update_adam


def run_steps(initial_weights, gradients, weight_decay):
    weights = initial_weights.clone()
    moments = torch.zeros_like(weights), torch.zeros_like(weights)
    for step, gradient in enumerate(gradients, 1):
        rate = weights.new_tensor(0.01 * (1 - BETA_2**step) ** 0.5 / (1 - BETA_1**step))
        update_adam(weights, *moments, torch.full_like(weights, weight_decay), gradient, rate, 1.0)
    return weights


@pytest.mark.parametrize("gradient_scale", [1e-3, 10.0])
def test_update_matches_torch_adam_with_clipping(device, gradient_scale):
    torch.manual_seed(0)
    initial_weights = torch.randn(601)
    gradients = gradient_scale * torch.randn(4, 601) * torch.arange(1, 5)[:, None]
    expected = initial_weights.double()
    optimizer = torch.optim.Adam([expected], 0.01, (BETA_1, BETA_2), eps=1e-9)
    for gradient in gradients:
        expected.grad = gradient.double()
        torch.nn.utils.clip_grad_norm_([expected], 1.0)
        optimizer.step()
    actual = run_steps(initial_weights.to(device), gradients.to(device), 0.0)
    torch.testing.assert_close(actual.cpu(), expected.float(), rtol=0, atol=1e-4)


def test_weight_decay_matches_the_reference(device):
    torch.manual_seed(0)
    initial_weights, *gradients = torch.randn(4, 77)
    actual = run_steps(initial_weights.to(device), [each.to(device) for each in gradients], 5.0)
    with use_backend(Backend.REFERENCE):
        expected = run_steps(initial_weights.double(), [each.double() for each in gradients], 5.0)
    torch.testing.assert_close(actual.cpu(), expected.float())
    assert actual.norm() < 0.95 * initial_weights.norm()
