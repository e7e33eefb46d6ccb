"""The map from node ids to node indices: a hash table over Arrow text, with no Python object per id.

Ids of every type are compared as text, so the integer 7 and "7" are one node and "007" is another.
"""

import uuid
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import MAX_NODE_COUNT
from dlsm.kernels.hash_table import probe_ids, rehash_slots

BATCH_SIZE = 1 << 19
MAX_LOAD_FACTOR = 0.7
INTEGRAL_PATTERN = r"^(0|-?[1-9][0-9]*)(\.0)?$"  # An integer, perhaps written by a program that held it as a float.


def to_arrow(values: Iterable[object]) -> pa.Array:
    """Convert ids or labels to Arrow. Python values that are not all int64 integers become text."""
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if hasattr(values, "__array__"):
        values = array = np.asarray(values)
        if array.dtype.kind in "iuf":
            return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False), from_pandas=True)
    items = [values] if isinstance(values, str) else list(values)
    if all(isinstance(item, int | np.integer) and -(2**63) <= item < 2**63 for item in items):
        return pa.array(map(int, items), pa.int64())  # type: ignore[arg-type]
    return pa.array([None if _is_missing(item) else str(item) for item in items], pa.large_string())


def as_text(values: pa.Array) -> pa.Array:
    """Cast ids or labels to `large_string`; 16-byte binary values become UUIDs. Raise `DlsmError` for other types."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if values.type == pa.binary(16):
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in values.to_pylist()], pa.large_string())
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DlsmError(f"Values of type {values.type} cannot be ids or labels; expected text or integers.") from None


def as_integers(text: pa.Array, integer_type: pa.DataType) -> pa.Array | None:
    """Cast text ids to `integer_type`. Return None unless every id is the canonical spelling of such an integer."""
    try:
        text[:1].cast(integer_type)  # A failing cast is slow, so names should fail on the first id.
        integers = text.cast(integer_type)
    except pa.ArrowInvalid:
        return None
    return integers if as_text(integers).equals(text) else None


def is_integral(text: pa.Array) -> np.ndarray:
    """Return bool `[id_count]`: whether each id is an integer, written as `3` or as `3.0`."""
    return pc.match_substring_regex(text, INTEGRAL_PATTERN).fill_null(False).to_numpy(zero_copy_only=False)


def strip_zero_fraction(text: pa.Array) -> pa.Array:
    """Rewrite integral ids such as `3.0` as `3`."""
    return pc.replace_substring_regex(text, INTEGRAL_PATTERN, r"\1")


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return read-only views of the int64 offsets of a `large_string` array and of the bytes that they index."""
    _, offset_buffer, byte_buffer = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(byte_buffer or b"", np.uint8)[: offsets[-1]]
    offsets.flags.writeable = data.flags.writeable = False  # Always, so that numba compiles one signature.
    return offsets, data


def argsort_ids(text: pa.Array) -> np.ndarray:
    """Return the permutation that sorts ids: numerically if all are integers, else by their bytes."""
    integers = as_integers(text, pa.int64())
    return pc.sort_indices(text).to_numpy() if integers is None else np.argsort(integers.to_numpy())


def format_value(value: object) -> str:
    """Quote a user's value for a message, truncated to 60 characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


class NodeIndex:
    """Assigns consecutive indices to ids in the order of their insertion."""

    def __init__(self, ids: pa.Array | None = None) -> None:
        self.count = 0
        self._slots = np.zeros((2, 2), np.uint64)
        self._offsets = np.zeros(1, np.int64)
        self._bytes = np.zeros(1, np.uint8)
        self._is_integral: bool | None = None
        if ids is not None:
            self._reserve(len(ids), 0 if pa.types.is_integer(ids.type) else ids.nbytes)
            self.add(ids)

    def add(self, ids: pa.Array) -> np.ndarray:
        """Insert the ids that are new, and return the int32 index of each id."""
        self._is_integral = None
        return self._probe(ids, insert=True)

    def find(self, ids: pa.Array) -> np.ndarray:
        """Return the int32 index of each id, or -1. If all ids of the index are integers, `3` and `3.0` match."""
        indices = self._probe(ids, insert=False)
        if ids.null_count:
            indices[ids.is_null().to_numpy(zero_copy_only=False)] = -1
        if len(misses := np.flatnonzero(indices < 0)):
            misses = misses[is_integral(as_text(ids.take(misses)))]
        if len(misses) and self._has_only_integers():
            integers = strip_zero_fraction(as_text(ids.take(misses)))
            floats = pc.replace_substring_regex(integers, "^(.+)$", r"\1.0")
            indices[misses] = np.maximum(self._probe(integers, insert=False), self._probe(floats, insert=False))
        return indices

    def has_any(self, ids: list[str]) -> bool:
        """Return whether at least one of `ids` is in the index."""
        return bool((self.find(pa.array(ids)) >= 0).any())

    def get_ids(self) -> pa.Array:
        """Return the ids as text, in index order, without copying them."""
        offsets = self._offsets[: self.count + 1]
        return pa.LargeStringArray.from_buffers(self.count, pa.py_buffer(offsets), pa.py_buffer(self._bytes))

    def _has_only_integers(self) -> bool:
        if self._is_integral is None:
            self._is_integral = bool(is_integral(self.get_ids()).all())
        return self._is_integral

    def _probe(self, ids: pa.Array, insert: bool) -> np.ndarray:
        indices = np.empty(len(ids), np.int32)
        for start in range(0, len(ids), BATCH_SIZE):
            text = as_text(ids[start : start + BATCH_SIZE])
            offsets, data = text_buffers(text)
            if insert:
                self._reserve(len(text), int(offsets[-1] - offsets[0]))
            self.count = probe_ids(
                self._slots, self._offsets, self._bytes, self.count, offsets, data, insert, indices[start:]
            )
            if self.count > MAX_NODE_COUNT:
                raise DlsmError(f"The graph has more than {MAX_NODE_COUNT:,} nodes, the limit; use a subgraph.")
        return indices

    def _reserve(self, id_count: int, byte_count: int) -> None:
        capacity = self.count + id_count
        self._bytes = _grow_array(self._bytes, int(self._offsets[self.count]) + byte_count + 1)
        self._offsets = _grow_array(self._offsets, capacity + 1)
        if capacity > MAX_LOAD_FACTOR * len(self._slots):
            old_slots = self._slots
            self._slots = np.zeros((1 << int(capacity / MAX_LOAD_FACTOR).bit_length(), 2), np.uint64)
            if self.count:
                rehash_slots(old_slots, self._slots)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value)) or type(value).__name__ == "NAType"


def _grow_array(array: np.ndarray, min_size: int) -> np.ndarray:
    if min_size <= len(array):
        return array
    larger = np.zeros(2 * min_size, array.dtype)
    larger[: len(array)] = array
    return larger
