"""Segment means and weighted sums of gathered rows, without an array of one row per edge."""

from dlsm.kernels.aggregate.ops import aggregate
from dlsm.kernels.aggregate.types import RaggedIndices

__all__ = ["RaggedIndices", "aggregate"]
