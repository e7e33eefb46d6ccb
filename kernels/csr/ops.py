"""Checked entry points of the CSR operations."""

import numpy as np

from dlsm.kernels.checks import check_array
from dlsm.kernels.csr import cpu
from dlsm.kernels.types import CSR

INDEX_DTYPES = (np.dtype(np.int32), np.dtype(np.int64))


def find_edge_offsets(csr: CSR[np.ndarray], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the int64 offset in `csr.indices` of each (row, column) pair, or -1 where there is no such entry.

    `rows` and `columns` are `[pair_count]` integers, and every row must be a row of `csr`.
    """
    _check_csr("csr", csr)
    check_array("rows", rows, INDEX_DTYPES, (None,))
    check_array("columns", columns, INDEX_DTYPES, rows.shape)
    offsets = np.empty(len(rows), np.int64)
    cpu.find_edge_offsets_kernel(csr.indptr, csr.indices, rows, columns, offsets)
    return offsets


def propagate_labels(
    out_edges: CSR[np.ndarray], in_edges: CSR[np.ndarray], max_cluster_size: int = 64, iteration_count: int = 2
) -> np.ndarray:
    """Cluster a graph by size-constrained label propagation, and return int32 `[node_count]` labels.

    In each iteration every node, in index order, joins the most frequent cluster among its neighbors that has fewer
    than `max_cluster_size` nodes.
    """
    _check_csr("out_edges", out_edges)
    _check_csr("in_edges", in_edges, len(out_edges.indptr))
    labels = np.arange(len(out_edges.indptr) - 1, dtype=np.int32)
    cpu.propagate_labels_kernel(
        out_edges.indptr, out_edges.indices, in_edges.indptr, in_edges.indices, labels, np.ones_like(labels),
        np.zeros_like(labels), max_cluster_size, iteration_count,
    )  # fmt: skip
    return labels


def list_sampled_edges(
    neighbors: CSR[np.ndarray], edge_ids: np.ndarray, first_row: int, seed_node_count: int, excluded_keys: np.ndarray
) -> np.ndarray:
    """Convert sampled neighbor lists to an int64 `[3, edge_count]` array of sources, targets and edge ids.

    Args:
        neighbors: Batch-local neighbor indices. Row r belongs to the batch's node `first_row + r`.
        edge_ids: The id of each entry of `neighbors.indices`.
        first_row: The batch-local index of the first row's node.
        seed_node_count: Only edges between nodes below this index can be excluded.
        excluded_keys: Sorted int64 keys `source << 32 | target` of the edges to omit.
    """
    _check_csr("neighbors", neighbors)
    check_array("edge_ids", edge_ids, INDEX_DTYPES, neighbors.indices.shape)
    check_array("excluded_keys", excluded_keys, (np.dtype(np.int64),), (None,))
    return cpu.list_sampled_edges_kernel(
        neighbors.indptr, neighbors.indices, edge_ids, first_row, neighbors.incoming, seed_node_count, excluded_keys
    )


def _check_csr(name: str, csr: CSR[np.ndarray], indptr_length: int | None = None) -> None:
    check_array(f"{name}.indptr", csr.indptr, INDEX_DTYPES, (indptr_length,))
    check_array(f"{name}.indices", csr.indices, INDEX_DTYPES, (None,))
