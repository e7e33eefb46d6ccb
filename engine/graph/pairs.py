"""Pairs of node indices."""

from typing import NamedTuple

import numpy as np


class Pairs(NamedTuple):
    """Ordered pairs of node indices, optionally labeled as edges and non-edges."""

    sources: np.ndarray  # int32 [pair_count]
    targets: np.ndarray  # int32 [pair_count]
    labels: np.ndarray | None = None  # bool [pair_count]: whether the pair is an edge
