"""A hash table from byte strings to row indices. Importing this package does not import torch."""

from dlsm.kernels.hash_table.cpu import HASH_MULTIPLIER, mix_key
from dlsm.kernels.hash_table.ops import probe_ids, rehash_slots

__all__ = ["HASH_MULTIPLIER", "mix_key", "probe_ids", "rehash_slots"]
