"""A Weibull layer in plain torch. See `ops` for the arguments."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from dlsm.kernels.stochastic.noise import generate_uniforms
from dlsm.kernels.weibull_layer.formulas import EPSILON, EULER
from dlsm.kernels.weibull_layer.types import WeibullLayerParams


def sample_weibull_layer(
    heads: Tensor, prior_shape: Tensor, key: Tensor | None, params: WeibullLayerParams
) -> tuple[Tensor, Tensor]:
    """Return z and each node's KL."""
    k = softplus(heads[:, 0]) + params.min_shape
    if params.add_prior_shape:
        k = k + prior_shape
    mean_factor = torch.lgamma(1 + 1 / k).exp()
    scale = softplus(heads[:, 1]) + EPSILON
    if params.parameterize_by_mean:
        scale = scale / mean_factor
    if key is None:
        return (scale * mean_factor).detach(), heads.new_zeros(len(heads))
    alpha = prior_shape + EPSILON
    kl = EULER * alpha / k - alpha * scale.log() + k.log() + params.rate * scale * mean_factor
    kl = kl - EULER - 1 - alpha * math.log(params.rate) + torch.lgamma(alpha)
    uniforms = generate_uniforms(key, k, 1)
    exponential = torch.empty_like(k).exponential_() if uniforms is None else -uniforms[0].log()
    return scale * exponential ** (1 / k), kl.sum(1)
