"""Features from a truncated SVD of the adjacency matrix, which pools more distant evidence than three hops reach."""

import torch
from torch import Tensor

from dlsm.engine.graph.message_block import make_ragged_indices
from dlsm.kernels.aggregate import aggregate
from dlsm.kernels.pair_features import PathGraph

RANK_DIVISORS = (32, 16, 8, 4, 2, 1)  # A feature for the leading rank / divisor singular vectors.
PAIR_LOW_RANK_NAMES = tuple(
    f"{name}_{divisor}" for name in ("reconstruction", "target_leverage") for divisor in RANK_DIVISORS
)
SOURCE_LOW_RANK_NAMES = tuple(f"source_leverage_{divisor}" for divisor in RANK_DIVISORS)
DEGREE_EXPONENT = 0.25
DEGREE_OFFSET = 1.0  # In mean degrees. Without it, small components would take the leading singular vectors.
ITERATION_COUNT = 3
RECONSTRUCTION_RESOLUTION = 0.003
LEVERAGE_RESOLUTION = 1e-3
MIN_RELATIVE_EIGENVALUE = 1e-6
SEED = 0


class LowRankFeatures:
    """Approximates the degree-normalized adjacency matrix of `graph` by subspace iteration, in linear time.

    Args:
        rank: The number of singular vectors. They take `8 * rank` bytes for each node.
    """

    def __init__(self, graph: PathGraph, rank: int) -> None:
        device = graph.out_degrees.device
        source_scales, target_scales = (_compute_scales(degrees) for degrees in (graph.out_degrees, graph.in_degrees))
        forward, backward = (
            make_ragged_indices(edges.indptr, edges.indices, scales[edges.indices])
            for edges, scales in ((graph.out_edges, target_scales), (graph.in_edges, source_scales))
        )
        left = torch.randn(len(source_scales), rank, generator=torch.Generator().manual_seed(SEED)).to(device)
        for _ in range(ITERATION_COUNT):
            right = aggregate(left, backward).mul_(target_scales[:, None])
            right = right @ _compute_principal_axes(right, whiten=True)
            left = aggregate(right, forward).mul_(source_scales[:, None])
        rotation = _compute_principal_axes(left, whiten=False)
        left = left @ rotation  # The singular vectors times the singular values.
        right = right @ rotation
        divisors = torch.tensor(RANK_DIVISORS, device=device)
        self._prefix_masks = (torch.arange(rank, device=device)[:, None] * divisors < rank).float()
        self._source_values, self._target_values = (
            (factors.square() @ self._prefix_masks / LEVERAGE_RESOLUTION).log1p() for factors in (left, right)
        )
        self.source_factors = left.div_(source_scales[:, None])
        self.target_factors = right.div_(target_scales[:, None])

    def describe_pairs(self, sources: Tensor, targets: Tensor) -> list[Tensor]:
        """Return blocks of the columns `PAIR_LOW_RANK_NAMES`, a row for each of `targets`; `sources` broadcasts."""
        flat_targets = targets.flatten()
        products = self.target_factors.index_select(0, flat_targets).unflatten(0, targets.shape)
        reconstructions = products.mul_(self.source_factors[sources]).flatten(0, -2) @ self._prefix_masks
        values = reconstructions.abs().div_(RECONSTRUCTION_RESOLUTION).add_(1).log_().copysign_(reconstructions)
        return [values, self._target_values.index_select(0, flat_targets)]

    def describe_sources(self, sources: Tensor) -> list[Tensor]:
        """Return the columns `SOURCE_LOW_RANK_NAMES` of `[source_count]` sources, as one block."""
        return [self._source_values.index_select(0, sources)]


def _compute_scales(degrees: Tensor) -> Tensor:
    mean_degree = (degrees.sum() / degrees.count_nonzero().clamp_min(1)).clamp_min(1)
    return (degrees + DEGREE_OFFSET * mean_degree) ** -DEGREE_EXPONENT


def _compute_principal_axes(rows: Tensor, whiten: bool) -> Tensor:
    """Return the `[dim, dim]` map to orthogonal columns, by descending norm. With `whiten`, their norms are 1 or 0."""
    eigenvalues, axes = (tensor.flip(-1).float() for tensor in torch.linalg.eigh((rows.T @ rows).double()))
    if not whiten:
        return axes
    return axes * torch.where(eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[0], eigenvalues.rsqrt(), 0)
