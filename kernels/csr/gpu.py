"""Binary search in sorted CSR rows, for use inside Triton kernels."""

import triton
import triton.language as tl


@triton.jit
def find_lower_bound(values: tl.tensor, start: tl.tensor, stop: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Return the first index in each sorted `values[start:stop]` whose value is at least `target`, or `stop`."""
    max_length = tl.max(stop - start)
    while max_length > 0:
        middle = (start + stop) >> 1
        is_active = start < stop
        is_below = tl.load(values + middle, is_active, 0) < target
        start = tl.where(is_active & is_below, middle + 1, start)
        stop = tl.where(is_active & ~is_below, middle, stop)
        max_length >>= 1
    return start


@triton.jit
def contains_value(values: tl.tensor, start: tl.tensor, stop: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Return whether each sorted `values[start:stop]` contains `target`."""
    offset = find_lower_bound(values, start, stop, target)
    return (offset < stop) & (tl.load(values + offset, offset < stop, 0) == target)


@triton.jit
def has_edge(indptr: tl.tensor, indices: tl.tensor, source: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Return whether each row `source` contains `target`. A source of -1 has no edges."""
    start = tl.load(indptr + source, source >= 0, 0)
    stop = tl.load(indptr + source + 1, source >= 0, 0)
    return contains_value(indices, start, stop, target)
