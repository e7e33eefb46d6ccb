"""The decoder's argument types."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class LinkFunction(enum.IntEnum):
    """How the log-odds of i → j follow from the decoder's inputs; `bias[j]` is added to each."""

    DISTANCE = 0  # −‖senderᵢ ⊙ (zᵢ − zⱼ)‖ − ‖receiverⱼ ⊙ (zᵢ − zⱼ)‖
    GRAVITY = 1  # −ln(‖senderᵢ ⊙ (zᵢ − zⱼ)‖² + 0.01)
    DOT = 2  # ⟨senderᵢ, receiverⱼ⟩
    COSINE = 3  # logit ⟨senderᵢ, receiverⱼ⟩, for non-negative unit vectors
    POISSON = 4  # logit(1 − exp(−⟨senderᵢ, receiverⱼ⟩)), for non-negative vectors

    @property
    def uses_distance(self) -> bool:
        """Whether the link depends on weighted distances between positions, and not on an inner product."""
        return self in (LinkFunction.DISTANCE, LinkFunction.GRAVITY)


class BlockPass(enum.IntEnum):
    """What a pass over a block sums. Each term is multiplied by its pair's weight."""

    CROSS_ENTROPY = 0  # softplus(score), with gradients
    EXPONENTIAL = 1  # exp(score − the row's log-partition), with gradients
    LOG_PARTITION = 2  # exp(score) for each row, as a logarithm, without row weights or gradients


class DecoderInputs(NamedTuple):
    """One float32 row per node."""

    link: LinkFunction
    position: Tensor  # [node_count, dim]; product links do not read it
    sender: Tensor  # [node_count, dim]
    receiver: Tensor  # [node_count, dim]
    bias: Tensor  # [node_count]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The position, sender, receiver and bias."""
        return self.position, self.sender, self.receiver, self.bias


class NegativeBlock(NamedTuple):
    """Blocks of non-edges. Block b pairs the rows `b * row_count` to `(b + 1) * row_count` with the rows `columns[b]`.

    The weight of a pair is its row's weight times its column's.
    """

    row_count: int
    row_weights: Tensor  # float32 [node_count]
    columns: Tensor  # int32 [block_count, column_count]; -1 is padding, and must have weight 0
    column_weights: Tensor  # float32 [block_count, column_count]
    exclusion_mask: Tensor | None = None  # int32 [node_count, ⌈column_count / 32⌉]; a set bit excludes its pair
    pair_weights: Tensor | None = None  # The cached `reference.compute_pair_weights`; other backends ignore it.
    log_weights: Tensor | None = None  # The same for `reference.compute_log_weights`.
