import numpy as np
import pytest
import torch
from scipy import special, stats

from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from tests.support.kernels import (
    KEY,
    assert_matches_reference,
    integrate_kl,
    invert_softplus,
)


def sample_constant_layer(device, heads, params, parent=(0, 0, 0, 0), prior_log_odds=0.0, node_count=1, dim=1, key=KEY):
    heads, parent = (torch.tensor(values, dtype=torch.float32, device=device) for values in (heads, parent))
    outputs, kl = sample_dlsm_layer(
        heads[None, :, None].expand(node_count, 5, dim),
        parent[:, None, None].expand(4, node_count, dim),
        torch.full((dim,), prior_log_odds, device=device),
        None if key is None else torch.tensor(key, device=device),
        params,
    )
    return outputs.cpu().double().flatten(1).numpy(), float(kl[0])


@pytest.mark.parametrize(
    ("dim", "params"),
    [
        (50, DlsmLayerParams(0.02, 1)),
        (16, DlsmLayerParams(0.1, 30, has_parent=False)),
        (7, DlsmLayerParams(0.5, 3, use_gates=False, use_gamma_kl=False)),
    ],
)
def test_layer_matches_reference(dim, params, device):
    torch.manual_seed(0)
    node_count = 37
    tensors = [torch.randn(node_count, 5, dim), torch.randn(4, node_count, dim)]
    prior_log_odds = torch.randn(dim).to(device)
    key = torch.tensor(KEY, device=device)
    assert_matches_reference(
        lambda *leaves: sample_dlsm_layer(*leaves, prior_log_odds, key, params), tensors, device, 5e-5
    )
    tensors = [tensor.to(device) for tensor in tensors]
    means, _ = sample_dlsm_layer(*tensors, prior_log_odds, None, params)
    with use_backend(Backend.REFERENCE):
        expected, _ = sample_dlsm_layer(*(tensor.double() for tensor in tensors), prior_log_odds, None, params)
    torch.testing.assert_close(means.double(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [0.05, 0.5, 1, 4, 100])
def test_samples_follow_scipy(shape):
    size = invert_softplus(shape - 0.01)
    heads = [0, 1.5, size, size, invert_softplus(0.7)]
    (_, z, gamma, delta), _ = sample_constant_layer(
        "cpu", heads, DlsmLayerParams(0.01, 1, use_gates=False), node_count=12500, dim=32
    )
    assert stats.kstest(z, stats.norm(1.5, 0.7).cdf).statistic < 0.003
    for samples in gamma, delta:
        assert samples.mean() == pytest.approx(stats.gamma(shape).mean(), rel=0.02)
        assert samples.var() == pytest.approx(stats.gamma(shape).var(), rel=0.04)
        points = stats.gamma(shape).ppf(np.linspace(0.2, 0.99, 50))
        assert np.abs((samples[:, None] < points).mean(0) - stats.gamma(shape).cdf(points)).max() < 0.01
    assert np.abs(np.corrcoef([z, gamma, delta]) - np.eye(3)).max() < 0.01


@pytest.mark.parametrize("log_odds", [-3, 0.2, 4])
def test_memberships_are_concrete_and_means_are_the_samples_means(log_odds):
    heads, params = [log_odds, 2, 1, 0, -1], DlsmLayerParams(0.1, 5)
    samples, _ = sample_constant_layer("cpu", heads, params, node_count=400, dim=256)
    means, _ = sample_constant_layer("cpu", heads, params, key=None)
    assert stats.kstest(special.logit(samples[0]), stats.logistic(log_odds).cdf).statistic < 0.006
    assert samples.mean(1) == pytest.approx(means[:, 0], rel=0.02)


def test_each_kl_term_against_numerical_integration():
    standard = [0, 0, 0, 0, invert_softplus(1 - 1e-4)]
    normal_only = DlsmLayerParams(0.3, 1, use_gates=False, use_gamma_kl=False, use_delta_kl=False)

    _, kl = sample_constant_layer("cpu", [0, 0.8, 0, 0, invert_softplus(0.3)], normal_only, parent=(0, 2, 0, 0))
    assert kl == pytest.approx(integrate_kl(stats.norm(2.8, 0.3001), stats.norm(2, 1)), rel=1e-4)

    for log_odds in -4, 0.7, 1.2:
        _, kl = sample_constant_layer(
            "cpu", [log_odds, *standard[1:]], normal_only._replace(use_gates=True), prior_log_odds=1.0
        )
        assert kl == pytest.approx(integrate_kl(stats.logistic(log_odds), stats.logistic(1)), rel=1e-3, abs=1e-6)

    for head in -3, 5:
        _, kl = sample_constant_layer(
            "cpu", [0, 0, head, *standard[3:]], normal_only._replace(use_gamma_kl=True), parent=(0, 0, 1, 0)
        )
        shapes = 0.3 + np.logaddexp(0, [head + 1, 1])
        assert kl == pytest.approx(integrate_kl(*map(stats.gamma, shapes)), rel=1e-3)
