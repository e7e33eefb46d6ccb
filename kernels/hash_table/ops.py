"""Checked entry points of the hash table. The caller owns the arrays and grows them."""

import numpy as np

from dlsm.kernels.checks import check_array, check_minimum
from dlsm.kernels.hash_table import cpu

INT64 = (np.dtype(np.int64),)
BYTES = (np.dtype(np.uint8),)


def probe_ids(
    slots: np.ndarray,
    stored_offsets: np.ndarray,
    stored_bytes: np.ndarray,
    stored_count: int,
    offsets: np.ndarray,
    data: np.ndarray,
    insert: bool,
    rows: np.ndarray,
) -> int:
    """Look up the ids `data[offsets[i]:offsets[i + 1]]`, and return the new number of stored ids.

    Args:
        slots: uint64 `[capacity, 2]`. The capacity is a power of two, and at least one slot must stay free.
        stored_offsets: int64 offsets of the stored ids in `stored_bytes`, with capacity for all insertions.
        stored_bytes: uint8 text of the stored ids, with capacity for all insertions.
        stored_count: The number of stored ids.
        offsets: int64 `[id_count + 1]`.
        data: uint8 text of the ids.
        insert: Whether an unknown id gets the next row. Otherwise its row is -1.
        rows: int32 output, with at least `id_count` entries.
    """
    _check_slots("slots", slots)
    check_array("stored_offsets", stored_offsets, INT64, (None,))
    check_array("stored_bytes", stored_bytes, BYTES, (None,))
    check_array("offsets", offsets, INT64, (None,))
    check_array("data", data, BYTES, (None,))
    check_array("rows", rows, (np.dtype(np.int32),), (None,))
    check_minimum("len(rows)", len(rows), len(offsets) - 1)
    return cpu.probe_kernel(slots, stored_offsets, stored_bytes, stored_count, offsets, data, insert, rows)


def rehash_slots(old_slots: np.ndarray, slots: np.ndarray) -> None:
    """Insert every entry of `old_slots` into the zeroed `slots`, which must be at least as large."""
    _check_slots("old_slots", old_slots)
    _check_slots("slots", slots)
    check_minimum("len(slots)", len(slots), len(old_slots))
    cpu.rehash_kernel(old_slots, slots)


def _check_slots(name: str, slots: np.ndarray) -> None:
    check_array(name, slots, (np.dtype(np.uint64),), (None, 2))
    if len(slots).bit_count() != 1:
        raise ValueError(f"{name} has {len(slots)} rows; expected a power of two.")
