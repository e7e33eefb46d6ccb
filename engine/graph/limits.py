"""Limits on the size of an input, and estimates of the resources that preparing it takes."""

import shutil
from pathlib import Path

from dlsm.engine.errors import DlsmError
from dlsm.engine.runtime.memory import GIB, get_memory_limit

MAX_NODE_COUNT = 2**31 - 1
MAX_UNLISTED_NODE_COUNT = 10_000_000  # Nodes that exist only because a file declares their count.
MAX_COLUMN_COUNT = 100_000
MAX_FEATURE_COUNT = 1 << 24
MAX_NESTING_DEPTH = 100
MEMORY_BYTES_PER_NODE = 120  # The peak while preparing, with short ids.
DISK_BYTES_PER_EDGE = 32  # While preparing: the spooled pairs, two sorts, and the 8 bytes that remain.


def check_node_count(name: str, node_count: int) -> None:
    """Raise `DlsmError` if the nodes of the input `name` exceed the int32 indices or the memory limit."""
    if node_count > MAX_NODE_COUNT:
        raise DlsmError(f"{name} has {node_count:,} nodes and the limit is {MAX_NODE_COUNT:,}; use a subgraph.")
    required_bytes = node_count * MEMORY_BYTES_PER_NODE
    if required_bytes > (limit_bytes := get_memory_limit()):
        raise DlsmError(
            f"{name} has at least {node_count:,} nodes, which need about {required_bytes / GIB:.1f} GiB of memory, "
            f"and the limit is {limit_bytes / GIB:.1f} GiB; use a larger machine."
        )


def check_declared_node_count(name: str, node_count: int, max_edge_count: int) -> None:
    """Raise `DlsmError` if an input declares far more nodes than its edges can refer to."""
    limit = min(MAX_UNLISTED_NODE_COUNT + 2 * max_edge_count, MAX_NODE_COUNT)
    if not 0 <= node_count <= limit:
        raise DlsmError(
            f"{name} declares {node_count:,} nodes, and for its size the limit is {limit:,}; "
            "correct the count, or pass an edge table with `nodes`."
        )
    check_node_count(name, node_count)


def check_column_count(name: str, column_count: int) -> None:
    """Raise `DlsmError` if a table has more than `MAX_COLUMN_COUNT` columns."""
    if column_count > MAX_COLUMN_COUNT:
        raise DlsmError(
            f"{name} has {column_count:,} columns and the limit is {MAX_COLUMN_COUNT:,}; "
            "save a wider matrix as .npy or .npz."
        )


def check_nesting_depth(name: str, depth: int) -> None:
    """Raise `DlsmError` if a structured file nests deeper than `MAX_NESTING_DEPTH`."""
    if depth > MAX_NESTING_DEPTH:
        raise DlsmError(f"{name} is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit.")


def check_disk_space(name: str, edge_count: int, directory: Path) -> None:
    """Raise `DlsmError` if the disk of `directory` cannot hold the temporary files for `edge_count` edges."""
    required_bytes = edge_count * DISK_BYTES_PER_EDGE
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise DlsmError(
            f"Preparing {name} needs at least {required_bytes / GIB:.1f} GiB of disk and {free_bytes / GIB:.1f} GiB "
            "is free; choose an `out` on a larger disk."
        )
