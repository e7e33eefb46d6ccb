"""Row gather and row-wise sparse update of an embedding table."""

from dlsm.kernels.embedding.ops import gather_rows, update_rows

__all__ = ["gather_rows", "update_rows"]
