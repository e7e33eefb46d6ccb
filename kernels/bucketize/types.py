"""Buckets, and the layout of packed rows.

A packed row is `dim` int8 codes, padding to a multiple of four bytes, and a float32 scale. A value is its code times
the scale, and the row's largest magnitude has the code `MAX_CODE`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_CODE = 127.0
MIN_MAGNITUDE = 1e-30  # Keeps the inverse of a scale finite.
MAGNITUDE_MASK = 0x7FFFFFFF  # The integer order of these bits is the order of magnitudes, with NaN last.


class Buckets(NamedTuple):
    """Node i belongs to bucket `i % bucket_count`. The order within a bucket is unspecified. All are int32."""

    local_rows: Tensor  # [bucket_count, capacity]: `i // bucket_count`, or -1 in an unused slot
    input_indices: Tensor  # [bucket_count * capacity]: the input position that each slot holds, or -1
    slot_indices: Tensor  # [input_count]: the flat slot of each input, or -1 for padding and overflow
    sizes: Tensor  # [bucket_count]: the nodes that belong to each bucket; above `capacity`, the rest overflowed


def count_packed_bytes(dim: int) -> int:
    """Return the size of a packed row of `dim` values."""
    return (dim + 3) // 4 * 4 + 4


def get_scales(packed: Tensor) -> Tensor:
    """Return a float32 view [row_count, packed bytes / 4] whose last column holds the scales."""
    return packed.view(torch.float32)
