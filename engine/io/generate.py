"""Writing a generated graph as an edge table."""

import filecmp
from collections.abc import Iterable
from typing import NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import GenerateOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.synthetic import PlantedGraph
from dlsm.engine.io.writers.tables import get_table_format, write_table
from dlsm.engine.storage.atomic import write_file_atomically
from dlsm.engine.storage.paths import StrPath, expand_path


class Generated(NamedTuple):
    """The size and the planted communities of a generated graph."""

    nodes: int
    edges: int
    memberships: np.ndarray  # int32 [nodes, 2]: each node's community, and its second one or -1


def generate(out: StrPath, nodes: int, edges: int, **options: Unpack[GenerateOptions]) -> Generated:
    """Write the edges of a `PlantedGraph` to `out`, and each node's first community to `labels` if it is given.

    Raises:
        DlsmError: An option is out of range, or a path has an unsupported extension or other content.
    """
    labels = options.pop("labels", None)
    for path in filter(None, (out, labels)):
        get_table_format(path)
    graph = PlantedGraph(nodes, edges, **options)  # type: ignore[misc]
    edge_count = _write_columns(out, ("source", "target"), graph.batches())
    if labels:
        _write_columns(labels, ("id", "label"), [(np.arange(nodes), graph.memberships[:, 0])])
    return Generated(graph.nodes, edge_count, graph.memberships)


def _write_columns(path: StrPath, names: tuple[str, str], batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> int:
    """Write two integer columns and return the row count. A file with other content is not replaced."""
    schema = pa.schema(dict.fromkeys(names, pa.int64()))
    record_batches = (pa.record_batch(list(batch), names=names).cast(schema) for batch in batches)
    has_header = not get_table_format(path).startswith(".tsv")  # Graph collections publish bare pairs.
    target = expand_path(path)
    with write_file_atomically(path) as temporary_path:
        row_count = write_table(temporary_path, record_batches, header=has_header)
        if target.exists() and target.stat().st_size and not filecmp.cmp(target, temporary_path, shallow=False):
            raise DlsmError(f"{path} already exists with other content; remove it or choose another path.")
    return row_count
