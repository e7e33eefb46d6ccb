"""The types that kernels take. Importing this module does not import torch."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


class CSR[Array: (np.ndarray, Tensor)](NamedTuple):
    """Compressed sparse rows: row r is `indices[indptr[r]:indptr[r + 1]]`. Access the fields by name."""

    indptr: Array  # int64 [row_count + 1]
    indices: Array  # int32 [entry_count], sorted within each row of a graph
    weights: Array | None = None  # float32 [entry_count]
    incoming: bool = False  # Whether a row lists a node's sources instead of its targets.


class SeedIndex(enum.IntEnum):
    """The entries of a step's `seeds`, an int64 tensor that determines its batch and its noise."""

    EDGE_MASK = 0
    SAMPLING = 1
    NOISE = 2
    EPOCH = 3
    PHASE = 4
