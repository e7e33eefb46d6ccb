"""Random inputs for kernel tests, and comparison with the reference backend."""

from contextlib import contextmanager

import numpy as np
import torch
from scipy import integrate

from dlsm.kernels.decoder import LinkFunction
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.types import CSR

KEY = 12345


def compute_relative_error(actual, expected):
    expected = expected.detach().cpu()
    return float((actual.detach().double().cpu() - expected).norm() / expected.norm().clamp_min(1e-30))


def compute_outputs_and_gradients(function, tensors, device, dtype):
    """Return the function's outputs, then the gradients of a fixed random linear combination of them."""
    leaves = [tensor.detach().to(device, dtype).requires_grad_() for tensor in tensors]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(0)
    loss = sum((output * torch.randn(output.shape, generator=generator).to(device, dtype)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_matches_reference(function, tensors, device, tolerance):
    """Compare `function` in float32 on the current backend with the reference backend in float64."""
    actual = compute_outputs_and_gradients(function, tensors, device, torch.float32)
    with use_backend(Backend.REFERENCE):
        expected = compute_outputs_and_gradients(function, tensors, device, torch.float64)
    errors = [compute_relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors


@contextmanager
def use_thread_count(thread_count):
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def move_fields(record, device):
    """Return a named tuple with its tensors on `device`."""
    return record._make(field.to(device) if isinstance(field, torch.Tensor) else field for field in record)


def make_decoder_tensors(link, node_count, dim):
    torch.manual_seed(0)
    z = torch.randn(node_count, dim) / dim**0.5
    bias = torch.randn(node_count)
    sender, receiver = torch.rand(2, node_count, dim) + 0.1
    if link is LinkFunction.COSINE:
        sender, receiver = torch.nn.functional.normalize(torch.stack([sender, receiver]) ** 4, dim=2)
    elif link is LinkFunction.POISSON:
        sender = sender * torch.rand(node_count, 1) ** 4 / dim
    elif link is LinkFunction.DOT:
        sender = z * 3
    return [z, sender, receiver, bias]


def make_random_csr(node_count, density, incoming=False):
    """`density` is one number, or `[node_count, 1]`."""
    adjacency = torch.rand(node_count, node_count) < density
    indptr = torch.nn.functional.pad(adjacency.sum(1).cumsum(0), (1, 0))
    return CSR(indptr, adjacency.nonzero()[:, 1].int().contiguous(), incoming=incoming)


def invert_softplus(value):
    return value + np.log(-np.expm1(-value))


def integrate_kl(posterior, prior):
    def compute_log_ratio(quantile):
        x = posterior.ppf(quantile)
        return posterior.logpdf(x) - prior.logpdf(x)

    return integrate.quad(compute_log_ratio, 0, 1, limit=200)[0]
