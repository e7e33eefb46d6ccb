"""DLSM's whole ladder in one pass on the CPU, where the arrays between its layers would exceed the cache."""

from dlsm.kernels.dlsm_ladder.ops import LadderWeights, has_ladder_kernels, sample_dlsm_ladder

__all__ = ["LadderWeights", "has_ladder_kernels", "sample_dlsm_ladder"]
