"""Deciding, once all ids of an input are known, which of them are nodes and in what order."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.graph.node_index import (
    NodeIndex,
    argsort_ids,
    as_integers,
    format_value,
    is_integral,
    strip_zero_fraction,
)

log = logging.getLogger("dlsm")

DATABASE_NULL = "\\N"
NULL_MARKERS = [DATABASE_NULL, "NULL", "null", "None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"]
MIN_INTEGER_ID_COUNT = 3  # With fewer, a marker is as likely to be a name.


def order_nodes(name: str, ids: pa.Array, declared_count: int, is_text: bool) -> tuple[pa.Array, np.ndarray]:
    """Return the final node ids, and the int32 node index of each of `ids`, which is -1 for a null marker.

    The first `declared_count` ids keep their order. The others are sorted, so that the order of the edges does not
    matter. Among integers that came as text, `3.0` is node `3`, and `NULL` or `nan` marks a missing endpoint.
    """
    node_indices = np.arange(len(ids), dtype=np.int32)
    if is_text:
        if (is_null := find_null_markers(name, ids, declared_count)).any():
            node_indices = np.where(is_null, -1, node_indices - is_null.cumsum(dtype=np.int32))
            ids = ids.filter(~is_null)
        if not declared_count and mixes_integer_spellings(ids):
            log.warning("%s writes integer ids both as 3 and as 3.0; reading both as 3.", name)
            index = NodeIndex()
            node_indices = _renumber(node_indices, index.add(strip_zero_fraction(ids)))
            ids = index.get_ids()
    sorted_rest = declared_count + argsort_ids(ids[declared_count:]).astype(np.int64)
    order = np.concatenate([np.arange(declared_count), sorted_rest])
    ranks = np.empty(len(ids), np.int32)
    ranks[order] = np.arange(len(ids), dtype=np.int32)
    return ids.take(order), _renumber(node_indices, ranks)


def mixes_integer_spellings(ids: pa.Array) -> bool:
    """Return whether all text ids are integers, of which some but not all end in `.0`, as a float column's do."""
    float_count = pc.sum(pc.ends_with(ids, ".0")).as_py() or 0
    return 0 < float_count < len(ids) and bool(is_integral(ids).all())


def restore_id_type(ids: pa.Array, input_types: set[pa.DataType]) -> pa.Array:
    """Cast text ids that were all read as integers back to their type, or to one that holds them all."""
    if all(map(pa.types.is_integer, input_types)):
        own_type = list(input_types) if len(input_types) == 1 else []
        for integer_type in [*own_type, pa.int64(), pa.uint64()]:
            if (integers := as_integers(ids, integer_type)) is not None:
                return integers
    return ids


def find_null_markers(name: str, ids: pa.Array, declared_count: int = 0) -> np.ndarray:
    """Return bool `[id_count]`: whether each distinct text id marks a null, with a warning. Declared ids do not."""
    is_null = pc.is_in(ids, pa.array(NULL_MARKERS, ids.type)).to_numpy(zero_copy_only=False)
    if is_null.any():
        others = ids.filter(~is_null)
        if len(others) < MIN_INTEGER_ID_COUNT or not is_integral(others).all():
            is_null = pc.equal(ids, DATABASE_NULL).to_numpy(zero_copy_only=False)
    is_null[:declared_count] = False
    if is_null.any():
        markers = " or ".join(map(format_value, ids.filter(is_null)))
        log.warning("%s: skipping the rows whose source or target is %s, which marks a null.", name, markers)
    return is_null


def _renumber(node_indices: np.ndarray, new_indices: np.ndarray) -> np.ndarray:
    """Map `node_indices` through `new_indices`, keeping -1."""
    return np.append(new_indices, np.int32(-1))[node_indices]
