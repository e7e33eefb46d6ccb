"""The Gibbs sampler of DLSM's Theorem 1."""

from dlsm.kernels.gibbs.ops import sample_influence_log_odds

__all__ = ["sample_influence_log_odds"]
