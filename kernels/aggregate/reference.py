"""Aggregation in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor

from dlsm.kernels.aggregate.types import CoordinateIndices, RaggedIndices


def to_coordinates(lists: RaggedIndices, dtype: torch.dtype = torch.float32) -> CoordinateIndices:
    """Convert `lists` to coordinate format. The result's size depends on the values, so this synchronizes a GPU."""
    lengths = (lists.stops - lists.starts).long()
    list_range = torch.arange(len(lengths), device=lengths.device)
    rows = list_range.repeat_interleave(lengths)
    offsets = torch.arange(len(rows), device=rows.device) + (lists.stops - lengths.cumsum(0))[rows]
    indices = lists.indices[offsets.to(lists.indices.device)].to(rows.device, torch.int64)
    is_valid = indices >= 0
    rows = rows[is_valid]
    indices = indices[is_valid]
    offsets = offsets[is_valid]
    mean_scales = 1 / rows.bincount(minlength=len(lengths)).clamp_min(1).to(dtype)[:, None]
    is_identity = all(torch.equal(values, list_range) for values in (rows, indices, offsets))
    return CoordinateIndices(rows, indices, offsets, mean_scales, is_identity)


def aggregate(x: Tensor, all_lists: tuple[RaggedIndices, ...], extra_columns: Tensor | None) -> Tensor:
    """Gather one row per entry, and scatter-add the rows."""
    x = x.to(all_lists[0].starts.device)
    results = [_reduce_lists(x, lists) for lists in all_lists]
    if extra_columns is not None:
        results.append(extra_columns.detach())
    return torch.cat(results, 1)


def _reduce_lists(x: Tensor, lists: RaggedIndices) -> Tensor:
    coordinates = to_coordinates(lists, x.dtype) if lists.coordinates is None else lists.coordinates
    list_count = len(coordinates.mean_scales)
    weights = None if lists.weights is None else lists.weights.detach().to(x.device)
    if coordinates.is_identity:
        return x[:list_count] if weights is None else x[:list_count] * weights[:list_count, None]
    messages = x.index_select(0, coordinates.indices)
    if weights is not None:
        messages = messages * weights[coordinates.offsets, None]
    sums = x.new_zeros(list_count, x.shape[1]).index_add_(0, coordinates.rows, messages)
    return sums * coordinates.mean_scales if weights is None else sums
