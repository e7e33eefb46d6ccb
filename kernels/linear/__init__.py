"""Products of many rows with a small weight matrix: tiled numba kernels on the CPU, and cuBLAS on a GPU."""

from dlsm.kernels.linear.ops import project

__all__ = ["project"]
