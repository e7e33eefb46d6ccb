"""Vectors for an inner-product index: a higher ⟨queryᵢ, itemⱼ⟩ is a likelier edge i → j.

The order holds across queries too, so an index of query vectors finds the sources of a target.

| Link | ⟨queryᵢ, itemⱼ⟩ | Width | Order |
|---|---|---|---|
| DOT, COSINE, POISSON | ⟨senderᵢ, receiverⱼ⟩; these links have no bias | D | Exact |
| GRAVITY | −exp(−score) | 2D + 1 | Exact |
| DISTANCE | About −(β₀ − score)² | 4D + 2 | Approximate |

A weighted squared distance is an inner product: ‖w ⊙ (x − y)‖² = ⟨(w², −2w²x, Σw²x²), (y², y, 1)⟩.

DISTANCE sums two distances, √p + √q. If senderᵢ and receiverⱼ are constant vectors σᵢ and ρⱼ, then
(√p + √q)² = (σᵢ + ρⱼ)(p / σᵢ + q / ρⱼ). In general σ and ρ are their root mean squares. The first factor does not
separate into a query and an item, so (σᵢ + ρ̄)(σ̄ + ρⱼ) / (σ̄ + ρ̄) replaces it, where the bars are means over nodes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.kernels.decoder import DecoderInputs, LinkFunction
from dlsm.kernels.decoder.formulas import GRAVITY_EPSILON

MIN_SCALE = 1e-12


class SearchTransform(NamedTuple):
    """Statistics that the queries and the items of one index must share."""

    center: Tensor  # float32 [D]. Subtracting it from the positions limits cancellation in float32.
    mean_sender_scale: float
    mean_receiver_scale: float


def fit_search_transform(inputs: DecoderInputs) -> SearchTransform:
    """Estimate the statistics from the decoder inputs of all nodes, or of a sample."""
    return SearchTransform(
        center=inputs.position.mean(0),
        mean_sender_scale=_compute_scale(inputs.sender).mean().item(),
        mean_receiver_scale=_compute_scale(inputs.receiver).mean().item(),
    )


def compute_query_vectors(inputs: DecoderInputs, transform: SearchTransform) -> Tensor:
    """Return float32 `[node_count, width]`: each node as the source of an edge."""
    if not inputs.link.uses_distance:
        return inputs.sender
    position = inputs.position - transform.center
    coefficients = _compute_coefficients(position, inputs.sender)
    if inputs.link == LinkFunction.GRAVITY:
        coefficients[:, -1] += GRAVITY_EPSILON
        return -coefficients
    scale = _compute_scale(inputs.sender)
    weight = (scale + transform.mean_receiver_scale) / (transform.mean_sender_scale + transform.mean_receiver_scale)
    return -weight * torch.cat([coefficients / scale, _compute_monomials(position)], 1)


def compute_item_vectors(inputs: DecoderInputs, transform: SearchTransform) -> Tensor:
    """Return float32 `[node_count, width]`: each node as the target of an edge."""
    if not inputs.link.uses_distance:
        return inputs.receiver
    position = inputs.position - transform.center
    monomials = _compute_monomials(position)
    if inputs.link == LinkFunction.GRAVITY:
        return monomials * torch.exp(-inputs.bias[:, None])
    scale = _compute_scale(inputs.receiver)
    weight = transform.mean_sender_scale + scale
    return weight * torch.cat([monomials, _compute_coefficients(position, inputs.receiver) / scale], 1)


def _compute_scale(factors: Tensor) -> Tensor:
    """Return the root mean square of each row, as `[node_count, 1]`."""
    return factors.square().mean(1, keepdim=True).sqrt().clamp_min(MIN_SCALE)


def _compute_coefficients(position: Tensor, factors: Tensor) -> Tensor:
    """Return (w², −2w²x, Σw²x²) for w = `factors` and x = `position`."""
    squares = factors.square()
    weighted = squares * position
    return torch.cat([squares, -2 * weighted, (weighted * position).sum(1, keepdim=True)], 1)


def _compute_monomials(position: Tensor) -> Tensor:
    """Return (y², y, 1) for y = `position`."""
    return torch.cat([position.square(), position, position.new_ones(len(position), 1)], 1)
