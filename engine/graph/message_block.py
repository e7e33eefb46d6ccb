"""The inputs of one message-passing layer."""

from typing import NamedTuple

import torch
from torch import Tensor

from dlsm.kernels.aggregate import RaggedIndices

MIN_WEIGHT_SUM = 1e-30


class DegreeTerms(NamedTuple):
    """The functions of a block's degrees that the directed layer uses."""

    features: Tensor  # float32 [row_count, 4]
    gate: Tensor  # float32 [row_count]
    skip_weights: Tensor  # float32 [row_count, 2]


class MessageBlock(NamedTuple):
    """For each output row of a layer, three lists of rows of the layer's input.

    On a graph with weights, each out- and in-list has weights that sum to 1.
    """

    self_lists: RaggedIndices  # The node's own row.
    out_lists: RaggedIndices
    in_lists: RaggedIndices
    degrees: Tensor  # float32 [row_count, 2]: out- and in-degree, without masked edges
    degree_terms: DegreeTerms | None = None  # Cached by `GraphLayer.prepare_block`.

    @property
    def row_count(self) -> int:
        """The number of output rows."""
        return len(self.degrees)


def make_ragged_indices(indptr: Tensor, indices: Tensor, weights: Tensor | None = None) -> RaggedIndices:
    """Return the rows of a CSR structure as lists."""
    return RaggedIndices(indptr[:-1], indptr[1:], indices, weights)


def compute_entry_rows(indptr: Tensor, entry_count: int) -> Tensor:
    """Return the int64 row of each of a CSR structure's `entry_count` entries, without waiting for the device."""
    row_stops = indptr[1:]
    return indptr.new_zeros(entry_count + 1).index_add_(0, row_stops, torch.ones_like(row_stops))[:-1].cumsum(0)


def apply_mean_weights(lists: RaggedIndices, entry_rows: Tensor, weights: Tensor) -> RaggedIndices:
    """Return `lists` with `weights` scaled to sum to 1 over the valid entries of each list, for a weighted mean."""
    weights = torch.where(lists.indices >= 0, weights, 0)
    sums = weights.new_zeros(len(lists.starts)).index_add_(0, entry_rows, weights)
    return lists._replace(weights=weights / sums.clamp_min_(MIN_WEIGHT_SUM).index_select(0, entry_rows))


def make_singleton_lists(indices: Tensor) -> RaggedIndices:
    """Return one list for each of the int32 `indices`."""
    return make_ragged_indices(torch.arange(len(indices) + 1, device=indices.device), indices)


def make_prefix_lists(row_count: int, device: torch.device) -> RaggedIndices:
    """Return the self lists of a layer whose output rows are its first `row_count` input rows."""
    return make_singleton_lists(torch.arange(row_count, dtype=torch.int32, device=device))
