"""The decoder in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from dlsm.kernels.decoder.formulas import EPSILON, GRAVITY_EPSILON, MIN_LOG_PARTITION
from dlsm.kernels.decoder.types import DecoderInputs, LinkFunction, NegativeBlock

MIN_SQUARED_DISTANCE = 1e-12  # Keeps the derivative of the square root finite.


def score_pairs(inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> Tensor:
    """Score each pair from direct differences. Padding scores zero."""
    is_valid = sources >= 0
    sources = sources.clamp_min(0)
    targets = targets.clamp_min(0)
    sender = inputs.sender.index_select(0, sources)
    receiver = inputs.receiver.index_select(0, targets)
    if inputs.link.uses_distance:
        difference = inputs.position.index_select(0, sources) - inputs.position.index_select(0, targets)
        if inputs.link is LinkFunction.DISTANCE:
            scores = -((sender * difference).norm(dim=1) + (receiver * difference).norm(dim=1))
        else:
            scores = -((sender * difference).square().sum(1) + GRAVITY_EPSILON).log()
    else:
        scores = _apply_product_link(inputs.link, (sender * receiver).sum(1))
    return torch.where(is_valid, scores + inputs.bias.index_select(0, targets), 0)


def compute_pair_weights(block: NegativeBlock) -> Tensor:
    """Return the weight of every pair as `[block_count, row_count, column_count]`; zero if padded or excluded."""
    block_count, column_count = block.columns.shape
    node_count = len(block.row_weights)
    block_indices = torch.arange(node_count, device=block.columns.device) // block.row_count
    weights = block.row_weights[:, None] * block.column_weights[block_indices]
    if block.exclusion_mask is not None:
        columns = torch.arange(column_count, device=block.columns.device)
        is_excluded = (block.exclusion_mask[:, columns // 32] >> columns % 32 & 1).bool()
        weights = weights.masked_fill(is_excluded, 0)
    return _split_into_blocks(weights, block_count, block.row_count)


def compute_log_weights(block: NegativeBlock) -> Tensor:
    """Return the logarithms of `compute_pair_weights` without the row weights, and `MIN_LOG_PARTITION` for zero."""
    weights = compute_pair_weights(block._replace(row_weights=torch.ones_like(block.row_weights)))
    return weights.log().clamp_min(MIN_LOG_PARTITION)


def compute_block_loss(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    """Compute the loss from batched matrix products, with one array element per pair."""
    weights = compute_pair_weights(block) if block.pair_weights is None else block.pair_weights
    return (weights * softplus(_score_blocks(inputs, block))).sum()


def compute_log_partitions(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    """Compute each row's log-partition in the same way."""
    log_weights = compute_log_weights(block) if block.log_weights is None else block.log_weights
    log_partitions = (_score_blocks(inputs, block) + log_weights).logsumexp(2).flatten()[: len(inputs.bias)]
    return torch.where(log_partitions > MIN_LOG_PARTITION / 2, log_partitions, MIN_LOG_PARTITION)


def _score_blocks(inputs: DecoderInputs, block: NegativeBlock) -> Tensor:
    block_count, column_count = block.columns.shape
    columns = block.columns.reshape(-1).clamp_min(0)

    def select_rows(tensor: Tensor) -> Tensor:
        return _split_into_blocks(tensor, block_count, block.row_count)

    def select_columns(tensor: Tensor) -> Tensor:
        return tensor.index_select(0, columns).view(block_count, column_count, -1)

    bias = select_columns(inputs.bias).mT
    if inputs.link.uses_distance:
        z = inputs.position - inputs.position.detach().mean(0)
        row_weighted, row_unweighted, row_norms = _expand_operands(select_rows(z), select_rows(inputs.sender))
        column_weighted, column_unweighted, column_norms = _expand_operands(
            select_columns(z), select_columns(inputs.receiver)
        )
        p = torch.baddbmm(row_norms, row_weighted, column_unweighted.mT).clamp_min(MIN_SQUARED_DISTANCE)
        if inputs.link is LinkFunction.DISTANCE:
            q = torch.baddbmm(column_norms.mT, row_unweighted, column_weighted.mT).clamp_min(MIN_SQUARED_DISTANCE)
            scores = bias - p.sqrt() - q.sqrt()
        else:
            scores = bias - (p + GRAVITY_EPSILON).log()
    else:
        products = select_rows(inputs.sender) @ select_columns(inputs.receiver).mT
        scores = bias + _apply_product_link(inputs.link, products)
    return scores


def _apply_product_link(link: LinkFunction, products: Tensor) -> Tensor:
    if link is LinkFunction.COSINE:
        return ((products + EPSILON) / (1 - products + EPSILON)).log()
    if link is LinkFunction.POISSON:
        rates = products + EPSILON
        return rates + (-(-rates).expm1()).log()
    return products


def _split_into_blocks(rows: Tensor, block_count: int, row_count: int) -> Tensor:
    return pad(rows, (0, 0, 0, block_count * row_count - len(rows))).view(block_count, row_count, -1)


def _expand_operands(z: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    w2 = w * w
    z2 = z * z
    return torch.cat([w2, -2 * w2 * z], -1), torch.cat([z2, z], -1), (w2 * z2).sum(-1, keepdim=True)
