"""DLSM's decoder on the fused kernels, for the outputs of any torch model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from dlsm.engine.errors import DlsmError
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, NegativeBlock, compute_block_loss, score_pairs

Beta = Tensor | Sequence[float | Tensor]


def link_scores(z: Tensor, gamma: Tensor, delta: Tensor, beta: Beta, edge_index: Tensor) -> Tensor:
    """Return Eq. 1 for each column (i, j) of `edge_index`: β₀ − β_out ‖γᵢ ⊙ (zᵢ − zⱼ)‖ − β_in ‖δⱼ ⊙ (zᵢ − zⱼ)‖.

    Args:
        z: Positions [node_count, dim].
        gamma: Activity factors that broadcast to `z`.
        delta: Popularity factors that broadcast to `z`.
        beta: (β₀, β_out, β_in). The last two count by their magnitudes.
        edge_index: Integer [2, pair_count].

    Returns:
        float32 log-odds [pair_count], differentiable once in `z`, `gamma`, `delta` and `beta`.

    Raises:
        DlsmError: A shape or an index is invalid.
    """
    inputs = _build_decoder_inputs(z, gamma, delta, beta)
    return score_pairs(inputs, *_validate_edge_index(edge_index, z).int())


def link_loss(
    z: Tensor,
    gamma: Tensor,
    delta: Tensor,
    beta: Beta,
    edge_index: Tensor,
    *,
    negative_weight: float = 1.0,
    negatives: int | None = None,
) -> Tensor:
    """Return the mean cross-entropy of the edges under `link_scores`, plus `negative_weight` times that of non-edges.

    Memory is linear in the nodes and edges, and time is quadratic in the nodes. With `negatives`, non-edges end only
    at that many nodes, sampled by torch's generator, and time is linear too. Self-loops and duplicates are ignored.
    """
    inputs = _build_decoder_inputs(z, gamma, delta, beta)
    sources, targets = _validate_edge_index(edge_index, z).long()
    if negatives is not None and negatives < 1:
        raise DlsmError(f"Invalid `negatives={negatives}`: expected at least 1, or None for every node.")
    node_count = len(z)
    edge_keys = (sources * node_count + targets)[sources != targets].unique()
    if negatives is None:
        columns = torch.arange(node_count, device=z.device)
    else:
        columns = torch.randperm(node_count, device=z.device)[:negatives]

    # The block treats every pair as a non-edge, so its edges and self-loops are scored again and subtracted.
    sources = torch.cat([edge_keys // node_count, columns])
    targets = torch.cat([edge_keys % node_count, columns])
    scores = score_pairs(inputs, sources.int(), targets.int())
    in_block = torch.zeros(node_count, device=z.device).index_fill(0, columns, 1)[targets]
    ones = torch.ones(node_count, device=z.device)
    block = NegativeBlock(node_count, ones, columns.int()[None], ones[None, : len(columns)])
    non_edge_loss = compute_block_loss(inputs, block) - (in_block * softplus(scores)).sum()
    non_edge_count = node_count * len(columns) - in_block.sum(dtype=torch.float64)
    non_edge_weight = torch.where(non_edge_count > 0, negative_weight / non_edge_count, 0).float()
    return softplus(-scores[: len(edge_keys)]).sum() / max(1, len(edge_keys)) + non_edge_weight * non_edge_loss


def _build_decoder_inputs(z: Tensor, gamma: Tensor, delta: Tensor, beta: Beta) -> DecoderInputs:
    if z.ndim != 2 or not z.numel() or len(beta) != 3:
        raise DlsmError(f"z has shape {tuple(z.shape)} and beta has {len(beta)} values; expected [nodes, dim] and 3.")
    try:
        gamma, delta = (torch.as_tensor(factor, device=z.device).float().expand_as(z) for factor in (gamma, delta))
    except RuntimeError:
        raise DlsmError(f"gamma or delta does not broadcast to the shape of z, {tuple(z.shape)}.") from None
    beta_0, beta_out, beta_in = (torch.as_tensor(value, device=z.device).float().reshape(()) for value in beta)
    return DecoderInputs(LinkFunction.DISTANCE, z.float(), beta_out * gamma, beta_in * delta, beta_0.expand(len(z)))


def _validate_edge_index(edge_index: Tensor, z: Tensor) -> Tensor:
    """Check the index values too, which the kernels do not."""
    edge_index = torch.as_tensor(edge_index, device=z.device)
    if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype not in (torch.int32, torch.int64):
        raise DlsmError(f"edge_index is {edge_index.dtype} {tuple(edge_index.shape)}; expected integers [2, edges].")
    if ((edge_index < 0) | (edge_index >= len(z))).any():
        raise DlsmError(f"edge_index has an index outside 0 to {len(z) - 1}, the rows of z.")
    return edge_index
