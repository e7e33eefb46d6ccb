"""What every sampler returns. On a GPU the shapes are static, and -1 marks padding."""

from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.engine.graph.message_block import MessageBlock
from dlsm.kernels.decoder import NegativeBlock


class Subgraph(NamedTuple):
    """The nodes and messages that encode some nodes. Each layer's output rows are a prefix of its input rows."""

    node_indices: Tensor  # int32: the encoded nodes, followed by those that only send messages
    blocks: tuple[MessageBlock, ...]  # from the first layer to the last


class WeightedPairs(NamedTuple):
    """Row 0 holds the target edges. Row 1, if present, holds the one-way ones reversed."""

    sources: Tensor  # int32 [1 or 2, pair_count] indices into the subgraph's nodes; -1 is no pair
    targets: Tensor  # int32, the same shape
    weights: Tensor  # float32, the same shape; row 0 sums to 1 in expectation


class SoftmaxTerms(NamedTuple):
    """The terms that read a node's partition: one for each ranked pair, and then one for each node's non-edges.

    The ranked pairs are the first one or two rows of `WeightedPairs`, flattened.
    """

    source_rows: Tensor  # int64 [ranked_count] indices into the subgraph's nodes; any node for padding
    weights: Tensor  # float32 [1, ranked_count + node_count]


class Batch(NamedTuple):
    """Everything that one training step reads, except the weights."""

    subgraph: Subgraph
    pairs: WeightedPairs
    negatives: NegativeBlock
    node_weights: Tensor  # float32 [encoded node count]; weighted sums estimate means over the whole graph
    seeds: Tensor  # int64, indexed by `SeedIndex`
    counts: Tensor  # float32 [2]: the target edges, and 1 if the batch reached a static node capacity
    softmax: SoftmaxTerms | None = None


def spread_padding(rows: Tensor, row_count: int) -> Tensor:
    """Return int64 `rows` with each -1 replaced by some index below `row_count`.

    Most GPU slots are padding. Spreading the zeros that they add avoids contention on one address.
    """
    return torch.where(rows >= 0, rows, torch.arange(len(rows), device=rows.device) % row_count)
