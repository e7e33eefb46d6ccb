"""Sums over the short paths from a source to other nodes, with bounded work for each source."""

from dlsm.kernels.pair_features.ops import compute_path_sums
from dlsm.kernels.pair_features.records import CHANNEL_NAMES, CandidateRequest, PathGraph, PathLimits, PathSums

__all__ = ["CHANNEL_NAMES", "CandidateRequest", "PathGraph", "PathLimits", "PathSums", "compute_path_sums"]
