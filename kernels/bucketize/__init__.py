"""The local work of a sharded embedding lookup: bucketing by owner, int8 packing of rows, and merging of duplicates."""

from dlsm.kernels.bucketize.ops import bucketize, merge_rows, pack_rows, unpack_rows
from dlsm.kernels.bucketize.types import Buckets, count_packed_bytes

__all__ = ["Buckets", "bucketize", "count_packed_bytes", "merge_rows", "pack_rows", "unpack_rows"]
