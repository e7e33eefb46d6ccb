"""The argument types of aggregation."""

from typing import NamedTuple

from torch import Tensor


class CoordinateIndices(NamedTuple):
    """The entries of a `RaggedIndices` in coordinate format, without padding, for the reference backend."""

    rows: Tensor  # int64 [entry_count]: the list of each entry
    indices: Tensor  # int64 [entry_count]
    offsets: Tensor  # int64 [entry_count]: each entry's offset in the ragged `indices` and `weights`
    mean_scales: Tensor  # [list_count, 1]: the reciprocal of each list's length, or 1 for an empty list
    is_identity: bool  # Whether list r is the single index r, at offset r.


class RaggedIndices(NamedTuple):
    """Lists of row indices: list r is `indices[starts[r]:stops[r]]`. An index of -1 is padding."""

    starts: Tensor  # int64 [list_count]
    stops: Tensor  # int64 [list_count]
    indices: Tensor  # int32 [entry_count]
    weights: Tensor | None = None  # float32 [entry_count] for a weighted sum; `None` for a mean
    coordinates: CoordinateIndices | None = None  # The cached `reference.to_coordinates`; other backends ignore it.
