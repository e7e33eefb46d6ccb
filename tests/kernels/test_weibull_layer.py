import numpy as np
import pytest
import torch
from scipy import stats

from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.weibull_layer import WeibullLayerParams, sample_weibull_layer
from tests.support.kernels import (
    KEY,
    assert_matches_reference,
    integrate_kl,
    invert_softplus,
)

MIN_SHAPE = 0.2


def sample_constant_layer(
    device, shape, size, prior=1.0, rate=1.0, parameterize_by_mean=False, node_count=1, dim=1, key=KEY
):
    heads = torch.tensor(invert_softplus(np.array([shape - MIN_SHAPE, size])), dtype=torch.float32, device=device)
    z, kl = sample_weibull_layer(
        heads[None, :, None].expand(node_count, 2, dim),
        torch.full((node_count, dim), float(prior), device=device),
        None if key is None else torch.tensor(key, device=device),
        WeibullLayerParams(rate, MIN_SHAPE, False, parameterize_by_mean),
    )
    return z.cpu().double().flatten().numpy(), float(kl[0])


@pytest.mark.parametrize(
    ("dim", "params"), [(50, WeibullLayerParams(0.01, 0.2, True, False)), (7, WeibullLayerParams(1, 3, False, True))]
)
def test_layer_matches_reference(dim, params, device):
    torch.manual_seed(0)
    node_count = 37
    tensors = [torch.randn(node_count, 2, dim).to(device), torch.randn(node_count, dim).exp().to(device)]
    key = torch.tensor(KEY, device=device)
    assert_matches_reference(lambda *leaves: sample_weibull_layer(*leaves, key, params), tensors, device, 5e-5)
    means, _ = sample_weibull_layer(*tensors, None, params)
    with use_backend(Backend.REFERENCE):
        expected, _ = sample_weibull_layer(*(tensor.double() for tensor in tensors), None, params)
    torch.testing.assert_close(means.double(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [0.5, 1, 3, 40])
def test_samples_follow_scipy(shape):
    expected = stats.weibull_min(shape, scale=0.7)
    samples, _ = sample_constant_layer("cpu", shape, 0.7, node_count=12500, dim=32)
    assert stats.kstest(samples, expected.cdf).statistic < 0.003
    assert samples.mean() == pytest.approx(expected.mean(), rel=0.01)
    assert samples.var() == pytest.approx(expected.var(), rel=0.04)


@pytest.mark.parametrize("shape", [0.6, 5])
def test_means_are_the_samples_means(shape, device):
    mean, _ = sample_constant_layer(device, shape, 0.7, key=None)
    assert mean == pytest.approx(stats.weibull_min(shape, scale=0.7).mean(), rel=1e-4)
    assert sample_constant_layer(device, shape, 0.7, parameterize_by_mean=True, key=None)[0] == pytest.approx(
        0.7, rel=1e-4
    )


@pytest.mark.parametrize("shape", [0.6, 5])
def test_samples_have_the_mean_that_parameterizes_them(shape):
    samples, _ = sample_constant_layer("cpu", shape, 0.7, parameterize_by_mean=True, node_count=400, dim=256)
    assert samples.mean() == pytest.approx(0.7, rel=0.02)


@pytest.mark.parametrize(
    ("shape", "scale", "prior", "rate"), [(0.7, 2, 0.1, 1), (6, 0.3, 4, 0.01), (1.5, 1, 1e-2, 1e-3)]
)
def test_kl_against_numerical_integration(shape, scale, prior, rate, device):
    _, kl = sample_constant_layer(device, shape, scale, prior, rate)
    expected = integrate_kl(stats.weibull_min(shape, scale=scale), stats.gamma(prior, scale=1 / rate))
    assert kl == pytest.approx(expected, rel=1e-3)
