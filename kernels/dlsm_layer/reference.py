"""A DLSM layer in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor
from torch.distributions import Gamma, Normal, RelaxedBernoulli, kl_divergence
from torch.nn.functional import leaky_relu, softplus

from dlsm.kernels.dlsm_layer.formulas import MIN_SPREAD, NEGATIVE_SLOPE
from dlsm.kernels.dlsm_layer.types import DlsmLayerParams
from dlsm.kernels.stochastic.noise import generate_uniforms


def sample_dlsm_layer(
    heads: Tensor, parent_layer: Tensor, prior_log_odds: Tensor, key: Tensor | None, params: DlsmLayerParams
) -> tuple[Tensor, Tensor]:
    """Return (s, z, γ, δ) and each node's KL."""
    if key is None:
        return _compute_means(heads.detach(), parent_layer.detach(), params), heads.new_zeros(len(heads))
    log_odds, position, *sizes, spread = heads.unbind(1)
    parent_log_odds, parent_position, *parent_sizes = parent_layer.unbind()
    log_odds = log_odds + parent_log_odds
    uniforms = generate_uniforms(key, log_odds, 6)
    one = log_odds.new_ones(())

    if params.use_gates:  # Eq. 3, 8 and 18
        if uniforms is None:
            s = RelaxedBernoulli(one, logits=log_odds, validate_args=False).rsample()
        else:
            s = torch.sigmoid(log_odds + uniforms[0].logit())
        difference = (log_odds - prior_log_odds.detach()).abs().clamp_min(_get_min_log_odds(log_odds.dtype))
        kl = difference / torch.tanh(difference / 2) - 2
    else:
        s = torch.ones_like(log_odds)
        kl = torch.zeros_like(log_odds)

    # Eq. 2 and 17
    prior = Normal(s * leaky_relu(parent_position, NEGATIVE_SLOPE), one, validate_args=False)
    posterior = Normal(prior.loc + s * position, softplus(spread) + MIN_SPREAD, validate_args=False)
    outputs = [s, posterior.rsample() if uniforms is None else posterior.icdf(uniforms[1])]
    kl = kl + kl_divergence(posterior, prior)

    # Eq. 4, 5 and 19
    scale = params.concentration * s
    rate = log_odds.new_full((), params.concentration)
    for index, use_kl in enumerate((params.use_gamma_kl, params.use_delta_kl)):
        shape = params.min_shape + scale * softplus(sizes[index] + parent_sizes[index])
        if uniforms is None:
            outputs.append(Gamma(shape, rate, validate_args=False).rsample())
        else:
            outputs.append(_sample_gamma(shape, uniforms[2 + 2 * index], uniforms[3 + 2 * index]) / rate)
        if use_kl:
            parent_term = scale * softplus(parent_sizes[index]) if params.has_parent else log_odds.new_zeros(())
            prior_shape = params.min_shape + parent_term
            kl = kl + (prior_shape.lgamma() - shape.lgamma() + (shape - prior_shape) * shape.digamma())
    return torch.stack(outputs), kl.sum(1)


def _get_min_log_odds(dtype: torch.dtype) -> float:
    """Below this magnitude the closed forms of the Concrete distribution cancel catastrophically."""
    return 1e-5 if dtype == torch.float64 else 1e-2


def _sample_gamma(shape: Tensor, normal_quantile: Tensor, uniform: Tensor) -> Tensor:
    base = 1 - 1 / (9 * (shape + 1)) + torch.special.ndtri(normal_quantile) / (3 * (shape + 1).sqrt())
    return (shape + 1) * base.clamp_min(1e-3) ** 3 * uniform ** (1 / shape)


def _compute_means(heads: Tensor, parent_layer: Tensor, params: DlsmLayerParams) -> Tensor:
    log_odds = heads[:, 0] + parent_layer[0]
    s = torch.ones_like(log_odds)
    if params.use_gates:
        half = log_odds / 2
        closed_form = (1 + 1 / half.tanh() - half / half.sinh().square()) / 2
        s = torch.where(log_odds.abs() < _get_min_log_odds(log_odds.dtype), 0.5 + log_odds / 6, closed_form)
    z = s * (heads[:, 1] + leaky_relu(parent_layer[1], NEGATIVE_SLOPE))
    factors = params.min_shape / params.concentration + s * softplus(heads[:, 2:4].transpose(0, 1) + parent_layer[2:])
    return torch.stack([s, z, *factors])
