"""Local moving in numba. It uses one thread, since each move depends on the previous ones."""

import numpy as np

from dlsm.kernels.compiler.numba_jit import kernel


@kernel
def move_nodes(
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    in_indptr: np.ndarray,
    in_indices: np.ndarray,
    assignments: np.ndarray,
) -> int:
    """Update `assignments` in place, and return the number of nodes that moved."""
    edge_count = len(out_indices)
    community_count = assignments.max() + 1
    out_volumes = np.zeros(community_count, np.int64)
    in_volumes = np.zeros(community_count, np.int64)
    for node in range(len(assignments)):
        out_volumes[assignments[node]] += out_indptr[node + 1] - out_indptr[node]
        in_volumes[assignments[node]] += in_indptr[node + 1] - in_indptr[node]

    link_counts = np.zeros(community_count, np.int64)  # From the current node to each community, in both directions.
    candidates = np.empty(community_count, np.int32)
    moved_count = 0
    for node in range(len(assignments)):
        targets = out_indices[out_indptr[node] : out_indptr[node + 1]]
        sources = in_indices[in_indptr[node] : in_indptr[node + 1]]
        current = assignments[node]
        out_volumes[current] -= len(targets)
        in_volumes[current] -= len(sources)

        candidates[0] = current  # First, so that it wins a tie.
        candidate_count = 1
        for index in range(len(targets) + len(sources)):
            community = assignments[targets[index] if index < len(targets) else sources[index - len(targets)]]
            if link_counts[community] == 0 and community != current:
                candidates[candidate_count] = community
                candidate_count += 1
            link_counts[community] += 1

        best = current
        best_gain = 0.0
        for index in range(candidate_count):
            community = candidates[index]
            expected = float(len(targets)) * in_volumes[community] + float(len(sources)) * out_volumes[community]
            gain = float(link_counts[community]) * edge_count - expected
            link_counts[community] = 0
            if index == 0 or gain > best_gain:
                best = community
                best_gain = gain

        out_volumes[best] += len(targets)
        in_volumes[best] += len(sources)
        if best != current:
            assignments[node] = best
            moved_count += 1
    return moved_count
