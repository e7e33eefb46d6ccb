"""Exact top-k search under the decoder's score, without a queries × nodes array of scores."""

from dlsm.kernels.topk.ops import find_top_k
from dlsm.kernels.topk.types import TopKResult

__all__ = ["TopKResult", "find_top_k"]
