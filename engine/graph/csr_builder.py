"""Adjacency in compressed sparse rows (CSR), built in memory or by an external sort of the edges."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dlsm.engine.graph.external_sort import sort_externally
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.storage.arrays import iterate_chunks, map_array, open_array_writer
from dlsm.kernels.types import CSR


def pack_pairs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return one int64 key per pair of node indices. Keys sort in CSR order."""
    keys = np.asarray(sources).astype(np.int64)
    keys <<= 32
    keys |= targets
    return keys


def unpack_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 sources and targets of keys from `pack_pairs`."""
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def sort_unique(keys: np.ndarray) -> np.ndarray:
    """Sort `keys` in place and return the distinct values. `np.unique` hashes, which is many times slower."""
    keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys[is_first]


def build_rows(rows: np.ndarray, columns: np.ndarray, row_count: int) -> CSR:
    """Return the CSR of the distinct (row, column) pairs, with the columns of each row sorted."""
    rows, indices = unpack_pairs(sort_unique(pack_pairs(rows, columns)))
    indptr = np.zeros(row_count + 1, np.int64)
    np.bincount(rows, minlength=row_count).cumsum(out=indptr[1:])
    return CSR(indptr, indices)


def build_csr(sources: np.ndarray, targets: np.ndarray, node_count: int, undirected: bool = False) -> tuple[CSR, CSR]:
    """Return the out- and in-adjacency of edges in memory, without self-loops and duplicates."""
    is_edge = sources != targets
    sources, targets = unpack_pairs(_compute_edge_keys(Pairs(sources[is_edge], targets[is_edge]), undirected))
    out_edges = build_rows(sources, targets, node_count)
    return out_edges, out_edges if undirected else build_rows(targets, sources, node_count)


def write_csr(directory: Path, direction: str, batches: Iterable[Pairs], node_count: int, undirected: bool) -> int:
    """Store the adjacency of any number of edges, without duplicates, and return its entry count.

    `direction` is the file prefix, "out" or "in". With `undirected`, every edge gets an entry in both of its rows.
    """
    indptr = np.zeros(node_count + 1, np.int64)
    indptr_path, indices_path = get_csr_paths(directory, direction)
    key_batches = (_compute_edge_keys(batch, undirected) for batch in batches)
    with open_array_writer(indices_path, np.int32) as append_indices:
        for keys in sort_externally(key_batches, sort_unique, directory):
            if len(keys):
                rows, indices = unpack_pairs(keys)
                indptr[rows[0] + 1 : rows[-1] + 2] += np.bincount(rows - rows[0])
                append_indices(indices)
    np.save(indptr_path, indptr.cumsum(out=indptr))
    return int(indptr[-1])


def copy_csr_without(source_directory: Path, output_directory: Path, direction: str, offsets: np.ndarray) -> None:
    """Copy a stored adjacency, except for the entries at the sorted `offsets` into its `indices`."""
    old_indptr_path, old_indices_path = get_csr_paths(source_directory, direction)
    new_indptr_path, new_indices_path = get_csr_paths(output_directory, direction)
    with open_array_writer(new_indptr_path, np.int64) as append_indptr:
        for _, indptr in iterate_chunks(old_indptr_path):
            append_indptr(indptr - np.searchsorted(offsets, indptr))
    copy_entries_without(old_indices_path, new_indices_path, offsets)


def copy_entries_without(source_path: Path, output_path: Path, offsets: np.ndarray) -> None:
    """Copy a stored one-dimensional array, except for the entries at the sorted `offsets`."""
    with open_array_writer(output_path, map_array(source_path).dtype) as append_entries:
        for start, entries in iterate_chunks(source_path):
            low, high = np.searchsorted(offsets, [start, start + len(entries)])
            append_entries(np.delete(entries, offsets[low:high] - start))


def get_csr_paths(directory: Path, direction: str) -> tuple[Path, Path]:
    """Return the paths of the `indptr` and `indices` files of the "out" or "in" adjacency."""
    return directory / f"{direction}_indptr.npy", directory / f"{direction}_indices.npy"


def get_entry_pairs(csr: CSR, offsets: np.ndarray) -> Pairs:
    """Return the row and the column of the entries at `offsets` into `csr.indices`."""
    rows = np.searchsorted(csr.indptr, offsets, "right") - 1
    return Pairs(rows.astype(np.int32), csr.indices[offsets])


def _compute_edge_keys(pairs: Pairs, undirected: bool) -> np.ndarray:
    keys = pack_pairs(pairs.sources, pairs.targets)
    return np.concatenate([keys, pack_pairs(pairs.targets, pairs.sources)]) if undirected else keys
