"""The checked entry point of local moving. It runs on the CPU."""

import numpy as np

from dlsm.kernels.checks import check_array, check_minimum
from dlsm.kernels.modularity import cpu
from dlsm.kernels.types import CSR


def move_nodes(out_edges: CSR, in_edges: CSR, assignments: np.ndarray) -> int:
    """Visit each node once, and move it to the neighbor's community that raises the modularity most.

    Args:
        out_edges: NumPy adjacency by source. Weights are ignored.
        in_edges: The same edges by target.
        assignments: int32 `[node_count]` non-negative community indices, updated in place.

    Returns:
        The number of nodes that moved.
    """
    check_array("assignments", assignments, (np.dtype(np.int32),), (len(out_edges.indptr) - 1,))
    check_array("in_edges.indptr", in_edges.indptr, (np.dtype(np.int64),), out_edges.indptr.shape)
    check_minimum("assignments.min()", int(assignments.min()), 0)
    return cpu.move_nodes(out_edges.indptr, out_edges.indices, in_edges.indptr, in_edges.indices, assignments)
