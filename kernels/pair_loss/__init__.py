"""The loss of scored edges, and of ranking each edge above its reverse."""

from dlsm.kernels.pair_loss.ops import compute_pair_loss

__all__ = ["compute_pair_loss"]
