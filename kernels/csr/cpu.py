"""CSR operations in numba."""

import numpy as np

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.csr.search import find_edge_offset, find_lower_bound

MAX_VOTE_COUNT = 32  # Label propagation reads at most this many neighbors of a node in each direction.


@kernel
def find_edge_offsets_kernel(indptr: Array, indices: Array, rows: Array, columns: Array, offsets: Array) -> None:
    """Fill `offsets` for `ops.find_edge_offsets`."""
    for pair in range(len(rows)):
        offsets[pair] = find_edge_offset(indptr, indices, rows[pair], columns[pair])


@kernel
def propagate_labels_kernel(
    out_indptr: Array, out_indices: Array, in_indptr: Array, in_indices: Array, labels: Array, cluster_sizes: Array,
    vote_counts: Array, max_cluster_size: int, iteration_count: int,
) -> None:  # fmt: skip
    """Update `labels` and `cluster_sizes` in place. `vote_counts` is zero before and after."""
    neighbor_labels = np.empty(2 * MAX_VOTE_COUNT, np.int32)
    for _ in range(iteration_count):
        for node in range(len(labels)):
            neighbor_count = 0
            for indptr, indices in (out_indptr, out_indices), (in_indptr, in_indices):
                for offset in range(indptr[node], min(indptr[node + 1], indptr[node] + MAX_VOTE_COUNT)):
                    neighbor_labels[neighbor_count] = labels[indices[offset]]
                    neighbor_count += 1
            best_label = labels[node]
            best_vote_count = 0
            cluster_sizes[best_label] -= 1
            for index in range(neighbor_count):
                label = neighbor_labels[index]
                vote_counts[label] += 1
                if vote_counts[label] > best_vote_count and cluster_sizes[label] < max_cluster_size:
                    best_label = label
                    best_vote_count = vote_counts[label]
            for index in range(neighbor_count):
                vote_counts[neighbor_labels[index]] = 0
            labels[node] = best_label
            cluster_sizes[best_label] += 1


@kernel
def list_sampled_edges_kernel(
    indptr: Array, neighbor_indices: Array, edge_ids: Array, first_row: int, incoming: bool, seed_node_count: int,
    excluded_keys: Array,
) -> Array:  # fmt: skip
    """Return the result of `ops.list_sampled_edges`."""
    edges = np.empty((3, neighbor_indices.size), np.int64)
    edge_count = 0
    for row in range(len(indptr) - 1):
        node = np.int64(first_row + row)
        for offset in range(indptr[row], indptr[row + 1]):
            neighbor = np.int64(neighbor_indices[offset])
            source = neighbor if incoming else node
            target = node if incoming else neighbor
            if node < seed_node_count and neighbor < seed_node_count:
                key = source << 32 | target
                key_index = find_lower_bound(excluded_keys, 0, len(excluded_keys), key)
                if key_index < len(excluded_keys) and excluded_keys[key_index] == key:
                    continue
            edges[0, edge_count] = source
            edges[1, edge_count] = target
            edges[2, edge_count] = edge_ids[offset]
            edge_count += 1
    return edges[:, :edge_count]
