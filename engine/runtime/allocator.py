"""Tuning of glibc's allocator, which would otherwise release a step's memory and fault in every page again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MAX_RETAINED_BLOCK_BYTES = 2**25  # Retaining larger blocks would fragment the heap.


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed blocks in the heap. On exit the thresholds are set to glibc's own dynamic maximum."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_RETAINED_BLOCK_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MAX_RETAINED_BLOCK_BYTES)
        libc.malloc_trim(0)
