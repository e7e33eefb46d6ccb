"""Scored lists of nodes, and the interface of whatever generates them."""

from typing import NamedTuple, Protocol, Self

import numpy as np
import torch

from dlsm.engine.inference.pair_scores import PairScorer
from dlsm.engine.retrieval.filters import QueryBatch


class Candidates(NamedTuple):
    """A row of distinct nodes for each query."""

    node_indices: np.ndarray  # int32 [query_count, count]; -1 is padding
    scores: np.ndarray  # float32 [query_count, count]; -inf for padding

    @classmethod
    def create_empty(cls, query_count: int, count: int) -> Self:
        """Return rows of padding."""
        return cls(np.full((query_count, count), -1, np.int32), np.full((query_count, count), -np.inf, np.float32))

    @classmethod
    def from_scorer(cls, scorer: PairScorer, batch: QueryBatch, node_indices: np.ndarray) -> Self:
        """Score each query of `batch` with its row of `node_indices`."""
        is_valid = node_indices >= 0
        scores = np.full(node_indices.shape, -np.inf, np.float32)
        scores[is_valid] = scorer.score_pairs(*batch.list_pairs(is_valid.nonzero()[0], node_indices[is_valid]))
        return cls(node_indices, scores)

    def concatenate(self, other: Self) -> Self:
        """Return each row followed by that row of `other`."""
        return type(self)(*(np.concatenate(arrays, 1) for arrays in zip(self, other, strict=True)))

    def select_top(self, count: int) -> Self:
        """Return exactly `count` columns by descending score, and of equal scores the lowest node first."""
        missing_count = count - self.scores.shape[1]
        if missing_count > 0:
            return self.concatenate(self.create_empty(len(self.scores), missing_count)).select_top(count)
        # Inverting the magnitude bits of negative floats makes their int32 order the order of their values.
        bits = (self.scores + np.float32(0)).view(np.int32).astype(np.int64)
        keys = (np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32) - self.node_indices
        order = torch.from_numpy(keys).topk(count).indices.numpy()
        return type(self)(*(np.take_along_axis(array, order, 1) for array in self))


class CandidateGenerator(Protocol):
    """Lists likely partners of queries."""

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """Return `count` columns of nodes that pass the filters of `batch`, best first, with padding at the end."""


class PopularNodes:
    """Lists the nodes of highest `[node_count]` `popularities`, such as degrees."""

    def __init__(self, popularities: np.ndarray) -> None:
        self._popularities = popularities
        self._order = np.argsort(-popularities, kind="stable").astype(np.int32)

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """List the first `count` allowed nodes. Those that a query excludes are not replaced."""
        is_complete = len(batch.allowed.indices) == len(self._order)
        nodes = (self._order if is_complete else self._order[batch.allowed.mask[self._order]])[:count]
        node_indices = batch.filter_candidates(np.tile(nodes, (len(batch.node_indices), 1)))
        scores = np.where(node_indices >= 0, self._popularities[nodes].astype(np.float32), -np.inf)
        return Candidates(node_indices, scores).select_top(count)


def merge_node_indices(*parts: np.ndarray) -> np.ndarray:
    """Concatenate int32 rows `[query_count, count]` of nodes, and replace the repeats within a row by -1."""
    merged = np.sort(np.concatenate(parts, 1), 1)
    merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = -1
    return merged
