"""Binary search in sorted CSR rows, for use inside numba kernels."""

from dlsm.kernels.compiler.elementwise import inlined
from dlsm.kernels.compiler.numba_jit import Array


@inlined
def find_lower_bound(values: Array, start: int, stop: int, target: int) -> int:
    """Return the first index in the sorted `values[start:stop]` whose value is at least `target`, or `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < target:
            start = middle + 1
        else:
            stop = middle
    return start


@inlined
def find_edge_offset(indptr: Array, indices: Array, source: int, target: int) -> int:
    """Return the offset in `indices` of the edge from `source` to `target`, or -1."""
    stop = indptr[source + 1]
    offset = find_lower_bound(indices, indptr[source], stop, target)
    return offset if offset < stop and indices[offset] == target else -1


@inlined
def has_edge(indptr: Array, indices: Array, source: int, target: int) -> bool:
    """Return whether row `source` contains `target`."""
    return find_edge_offset(indptr, indices, source, target) >= 0
