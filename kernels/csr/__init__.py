"""Operations on NumPy CSR arrays. Importing this package does not import torch."""

from dlsm.kernels.csr.ops import find_edge_offsets, list_sampled_edges, propagate_labels

__all__ = ["find_edge_offsets", "list_sampled_edges", "propagate_labels"]
