"""Division of columns by their weighted means, with a learned scale."""

from dlsm.kernels.normalize.ops import normalize_columns

__all__ = ["normalize_columns"]
