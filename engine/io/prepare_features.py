"""Storing features in the node order of a graph."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import DENSE_FEATURES, FEATURE_ENCODING, SPARSE_FEATURES, FeatureLayout, Graph
from dlsm.engine.graph.graph_index import GraphIndex, NodeKeys
from dlsm.engine.graph.limits import MAX_FEATURE_COUNT
from dlsm.engine.graph.node_index import as_integers, as_text, format_value
from dlsm.engine.io.readers.features import FeatureRows, FeatureTable
from dlsm.engine.io.readers.matrices import Matrix, is_sparse
from dlsm.engine.storage.arrays import CHUNK_ROW_COUNT, open_array_writer

log = logging.getLogger("dlsm")


class FeatureTarget(NamedTuple):
    """The nodes that get features."""

    node_ids: pa.Array
    node_index: GraphIndex  # Of `node_ids`.
    row_keys: NodeKeys | None  # The order that the user gave, which rows without ids follow.
    base_graph: Graph | None = None  # If the nodes are new, the graph whose features theirs must match.


def write_features(directory: Path, features: FeatureRows, target: FeatureTarget) -> FeatureLayout:
    """Store one float32 row per node.

    A matrix, or a table with a finite number in every cell of every node, is stored as it is. Any other table is
    encoded, and its `FeatureEncoding` is stored too. New nodes are treated as those of the base graph were.

    Raises:
        DlsmError: A node has several rows, or features that are not encoded are incomplete or not finite numbers.
    """
    name = features.name
    table = features.table
    if table is None:
        _check_matrix(name, features.matrix)
    rows = _find_rows(features, target)
    if target.base_graph:
        encoding_path = target.base_graph.feature_encoding_path
        needs_encoding = encoding_path is not None
    else:
        encoding_path = None
        needs_encoding = table is not None and not _is_complete(features.matrix, rows)
    if needs_encoding:
        if table is None:
            raise DlsmError(
                f"{name} is a matrix, and the run's features came from a table; pass a table like that one."
            )
        matrix = _encode_table(directory, name, table, rows, target.node_ids, encoding_path)
        return _write_matrix(directory, name, matrix, np.arange(len(rows)), target.node_ids)
    if table and table.number_error:
        raise table.number_error
    if rows.min() < 0:
        raise DlsmError(f"{_describe_missing_rows(name, rows, target.node_ids)}; every node needs a row.")
    if table and not target.base_graph:
        log.info("%s: reading all %d columns as numbers.", name, len(table.positions))
    if features.encoding_path:
        shutil.copyfile(features.encoding_path, directory / FEATURE_ENCODING)
    return _write_matrix(directory, name, features.matrix, rows, target.node_ids)


def write_stacked_features(directory: Path, parts: Sequence[Matrix]) -> None:
    """Store the rows of the float32 matrices `parts`, in the layout of the first one."""
    from scipy.sparse import csr_array, vstack

    if is_sparse(parts[0]):
        _write_sparse_matrix(directory, vstack(list(map(csr_array, parts)), "csr"))
        return
    with open_array_writer(directory / DENSE_FEATURES, np.float32, parts[0].shape[1:]) as append_rows:
        for part in parts:
            append_rows(part.toarray() if is_sparse(part) else part)


def encode_missing_rows(graph: Graph, node_count: int) -> Matrix | None:
    """Return the features of `node_count` nodes without a row; None if `graph` had no such node."""
    if graph.feature_encoding_path is None:
        return None
    from dlsm.engine.io.feature_encoding import FeatureEncoding

    encoding = FeatureEncoding.read(graph.feature_encoding_path)
    if not encoding.flags_missing_rows:
        return None
    columns = [pa.nulls(node_count, pa.float64())] * len(encoding.encoders)
    return encoding.transform("", columns, [""] * len(columns), np.zeros(node_count, bool))


def _is_complete(matrix: np.ndarray | None, rows: np.ndarray) -> bool:
    if matrix is None or rows.min() < 0:
        return False
    chunk_size = max(1, CHUNK_ROW_COUNT // matrix.shape[1])
    return all(np.isfinite(matrix[rows[start : start + chunk_size]]).all() for start in range(0, len(rows), chunk_size))


def _encode_table(
    directory: Path, name: str, table: FeatureTable, rows: np.ndarray, node_ids: pa.Array, encoding_path: Path | None
) -> Matrix:
    """Apply the encoding at `encoding_path`; without one, fit one and store it in `directory`."""
    from dlsm.engine.io.feature_encoding import FeatureEncoding

    has_row = rows >= 0
    if not has_row.any() and not encoding_path:
        raise DlsmError(f"{_describe_missing_rows(name, rows, node_ids)}; expected the nodes' ids in a column `id`.")
    if not has_row.all():
        log.warning("%s; their features count as missing.", _describe_missing_rows(name, rows, node_ids))
    selection = pa.array(rows, mask=~has_row)
    columns = [column.take(selection) for column in table.read_columns()]
    if encoding_path:
        encoding = FeatureEncoding.read(encoding_path)
    else:
        encoding = FeatureEncoding.fit(name, columns, table.descriptions, has_row)
        encoding.write(directory / FEATURE_ENCODING)
    return encoding.transform(name, columns, table.descriptions, has_row)


def _describe_missing_rows(name: str, rows: np.ndarray, node_ids: pa.Array) -> str:
    return f"{name} has no row for {(rows < 0).sum():,} nodes, such as {format_value(node_ids[int(rows.argmin())])}"


def _check_matrix(name: str, matrix: Matrix) -> None:
    has_valid_shape = matrix.ndim == 1 or (matrix.ndim == 2 and 1 <= matrix.shape[1] <= MAX_FEATURE_COUNT)
    if not has_valid_shape or matrix.dtype.kind not in "biuf":
        raise DlsmError(
            f"{name} holds {matrix.dtype} of shape {matrix.shape}; "
            f"expected a row for each node, of 1 to {MAX_FEATURE_COUNT:,} numbers."
        )


def _write_matrix(directory: Path, name: str, matrix: Matrix, rows: np.ndarray, node_ids: pa.Array) -> FeatureLayout:
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    feature_count = int(matrix.shape[1])

    def make_value_error(node: int) -> DlsmError:
        node_id = format_value(node_ids[node].as_py())
        return DlsmError(f"{name}: node {node_id} has a missing or infinite feature; expected finite numbers.")

    if is_sparse(matrix):
        matrix = matrix.tocsr()[rows]
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not (is_finite := np.isfinite(_to_float32(matrix.data))).all():
            raise make_value_error(int(np.searchsorted(matrix.indptr, is_finite.argmin(), "right")) - 1)
        _write_sparse_matrix(directory, matrix)
    else:
        chunk_size = max(1, CHUNK_ROW_COUNT // feature_count)
        with open_array_writer(directory / DENSE_FEATURES, np.float32, (feature_count,)) as append_rows:
            for start in range(0, len(rows), chunk_size):
                values = _to_float32(matrix[rows[start : start + chunk_size]])
                if not (is_finite := np.isfinite(values)).all():
                    raise make_value_error(start + int(is_finite.argmin()) // feature_count)
                append_rows(values)
    return FeatureLayout(sparse=is_sparse(matrix), width=feature_count)


def _write_sparse_matrix(directory: Path, matrix: Matrix) -> None:
    arrays = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), _to_float32(matrix.data))
    for file_name, array in zip(SPARSE_FEATURES, arrays, strict=True):
        np.save(directory / file_name, array)


def _to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def _find_rows(features: FeatureRows, target: FeatureTarget) -> np.ndarray:
    """Return the row of `features` for each node, or -1."""
    name = features.name
    keys = features.keys or target.row_keys
    expected_count = len(keys.ids if keys else target.node_ids)
    if features.row_count != expected_count:
        subject = "the graph has" if expected_count == len(target.node_ids) else "`nodes` lists"
        raise DlsmError(
            f"{name} has {features.row_count:,} rows and {subject} {expected_count:,} nodes; "
            "expected a row for each node, in the order of `nodes`, or a table with a column `id`."
        )
    if keys is None:
        return _find_numbered_rows(name, target.node_ids)
    nodes = target.node_index.find_keys(name, keys)
    used_rows = np.flatnonzero(nodes >= 0)
    rows = np.full(len(target.node_ids), -1, np.int64)
    rows[nodes[used_rows]] = used_rows
    if len(repeated_rows := used_rows[rows[nodes[used_rows]] != used_rows]):
        raise DlsmError(f"{name} has two rows for node {format_value(keys.ids[int(repeated_rows[0])])}; keep one.")
    extra_ids = keys.ids.filter(nodes < 0)
    if target.base_graph:
        extra_ids = extra_ids.filter(~target.base_graph.index.contains(extra_ids))
    if len(extra_ids):
        log.warning("Ignoring %d rows of %s whose nodes have no edges; `nodes` adds them.", len(extra_ids), name)
    return rows


def _find_numbered_rows(name: str, node_ids: pa.Array) -> np.ndarray:
    """Return the rows of nodes whose ids count them, from 0 or from 1."""
    numbers = as_integers(as_text(node_ids), pa.int64())
    if numbers is not None and (first_id := pc.min(numbers).as_py()) in (0, 1):
        rows = numbers.to_numpy() - first_id
        if rows.max() == len(rows) - 1 and np.bincount(rows).all():
            return rows
    raise DlsmError(f"{name} does not say which row is which node; list the ids in row order with `nodes`.")
