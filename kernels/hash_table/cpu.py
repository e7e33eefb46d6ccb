"""The hash table in numba: open addressing with linear probing.

A slot is two words: the id's key, then its length << 32 | its row + 1. A free slot is zero.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dlsm.kernels.compiler.numba_internals import unpack_array
from dlsm.kernels.compiler.numba_jit import kernel

WORD_BYTES = 8  # An id of up to this many bytes is identified by its key and length, without reading its text.
GROUP_SIZE = 32  # Ids that are probed in one pass, so that their cache misses overlap.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@intrinsic
def _load_word(typing_context: Any, data: Any, offset: Any) -> Any:
    """Load eight bytes from an unaligned offset."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = unpack_array(context, builder, signature.args[0], arguments[0]).data
        return builder.load(builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), emit


load_word: Any = _load_word


@kernel
def mix_key(key: np.uint64) -> np.uint64:
    """Hash a uint64 bijectively, so that one-word ids with equal keys are equal."""
    key = (key ^ (key >> np.uint64(32))) * HASH_MULTIPLIER
    key = (key ^ (key >> np.uint64(29))) * HASH_MULTIPLIER
    return key ^ (key >> np.uint64(32))


@kernel
def rehash_kernel(old_slots: np.ndarray, slots: np.ndarray) -> None:
    """Insert every entry of `old_slots` into `slots`."""
    mask = len(slots) - 1
    for i in range(len(old_slots)):
        if old_slots[i, 1]:
            slot = np.int64(old_slots[i, 0]) & mask
            while slots[slot, 1]:
                slot = (slot + 1) & mask
            slots[slot, 0] = old_slots[i, 0]
            slots[slot, 1] = old_slots[i, 1]


@kernel
def probe_kernel(
    slots: np.ndarray,
    stored_offsets: np.ndarray,
    stored_bytes: np.ndarray,
    stored_count: int,
    offsets: np.ndarray,
    data: np.ndarray,
    insert: bool,
    rows: np.ndarray,
) -> int:
    """Fill `rows` for the ids in `offsets` and `data`, and return the new number of stored ids."""
    mask = len(slots) - 1
    id_count = len(offsets) - 1
    keys = np.empty(GROUP_SIZE, np.uint64)
    prefetched = np.empty(GROUP_SIZE, np.int64)
    for group_start in range(0, id_count, GROUP_SIZE):
        group_size = min(GROUP_SIZE, id_count - group_start)
        for index in range(group_size):
            start = offsets[group_start + index]
            end = offsets[group_start + index + 1]
            key = np.uint64(0)
            if end - start >= WORD_BYTES:
                for offset in range(start, end - WORD_BYTES, WORD_BYTES):
                    key = mix_key(key ^ load_word(data, offset))
                key ^= load_word(data, end - WORD_BYTES)
            elif start < end and end >= WORD_BYTES:
                key = load_word(data, end - WORD_BYTES) >> np.uint64(8 * (WORD_BYTES - end + start))
            else:
                for offset in range(start, end):  # Little-endian, like the load above.
                    key |= np.uint64(data[offset]) << np.uint64(8 * (offset - start))
            keys[index] = mix_key(key)

        # These short loops only bring the slots, and then the text of long ids, into the cache.
        for index in range(group_size):
            slot = np.int64(keys[index]) & mask
            prefetched[index] = slots[slot, 1] | slots[(slot + 2) & mask, 1]
        if offsets[group_start + group_size] - offsets[group_start] > WORD_BYTES * group_size:
            for index in range(group_size):
                slot = np.int64(keys[index]) & mask
                while slots[slot, 1] and slots[slot, 0] != keys[index]:
                    slot = (slot + 1) & mask
                prefetched[index] = max(0, int(np.int64(slots[slot, 1]) & 0xFFFFFFFF) - 1)
            for index in range(group_size):
                prefetched[index] = stored_offsets[prefetched[index]]
            for index in range(group_size):
                last = (
                    min(
                        prefetched[index] + offsets[group_start + index + 1] - offsets[group_start + index],
                        len(stored_bytes),
                    )
                    - 1
                )
                rows[group_start + index] = stored_bytes[prefetched[index]] + stored_bytes[last]

        for index in range(group_size):
            start = offsets[group_start + index]
            length = offsets[group_start + index + 1] - start
            slot = np.int64(keys[index]) & mask
            row = -1
            while slots[slot, 1]:
                entry = np.int64(slots[slot, 1])
                if slots[slot, 0] == keys[index] and entry >> 32 == length:
                    row = int(entry & 0xFFFFFFFF) - 1
                    if length <= WORD_BYTES:
                        break
                    # With equal keys and equal earlier words, the last word is equal too.
                    stored_start = stored_offsets[row]
                    difference = np.uint64(0)
                    for offset in range(0, length - WORD_BYTES, WORD_BYTES):
                        difference |= load_word(stored_bytes, stored_start + offset) ^ load_word(data, start + offset)
                    if not difference:
                        break
                    row = -1
                slot = (slot + 1) & mask
            if row < 0 and insert:
                row = stored_count
                stored_count += 1
                slots[slot, 0] = keys[index]
                slots[slot, 1] = (length << 32) | stored_count
                for offset in range(length):
                    stored_bytes[stored_offsets[row] + offset] = data[start + offset]
                stored_offsets[stored_count] = stored_offsets[row] + length
            rows[group_start + index] = row
    return stored_count
