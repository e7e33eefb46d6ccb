"""Local moving, the first phase of the Louvain method, for directed modularity."""

from dlsm.kernels.modularity.ops import move_nodes

__all__ = ["move_nodes"]
