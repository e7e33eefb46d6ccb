"""Buffering the edges of an input on disk until all of its ids, and thus the node order, are known."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import GraphOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.edge_attributes import EdgeRows
from dlsm.engine.graph.graph_index import NodeKeys
from dlsm.engine.graph.limits import check_node_count
from dlsm.engine.graph.node_index import NodeIndex, as_text, format_value
from dlsm.engine.graph.schema import EdgeBatch
from dlsm.engine.io.readers.edges import EdgeList
from dlsm.engine.io.readers.node_order import order_nodes
from dlsm.engine.io.readers.nodes import read_node_list
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.engine.storage.arrays import iterate_chunks, open_array_writer, read_array_rows


class EdgeSpool:
    """Reads `edges` into the file `path`, as pairs of provisional indices. Times and weights go beside it.

    Attributes:
        node_ids: The ids as text, in their final order.
        id_types: The Arrow types in which the input held ids.
        source_count: How many of them are sources, or None unless the graph is bipartite.
        row_keys: The nodes in the order that the user gave, which the rows of a matrix follow; None without one.

    Raises:
        DlsmError: The input is invalid or has no edges, or names a node that the `nodes` option lacks.
    """

    def __init__(self, path: Path, edges: EdgeList, options: GraphOptions) -> None:
        self._path = path
        self.id_types: set[pa.DataType] = set()
        self._attribute_paths: dict[str, Path] = {}
        self.row_keys: NodeKeys | None = None
        # The first id space holds the sources, and the last one the targets.
        spaces = [NodeIndex() for _ in range(2 if edges.bipartite else 1)]
        if options.get("nodes") is not None:
            columns = NodeColumns(edges.bipartite, edges.columns)
            self.row_keys = read_node_list(options["nodes"], columns, options.get("encoding"), path.parent, spaces)
        listed_counts = [space.count for space in spaces]
        for space, declared_ids in zip(spaces, (edges.node_ids, edges.target_ids), strict=False):
            if declared_ids is not None:
                space.add(declared_ids)
                self.id_types.add(declared_ids.type)
        declared_counts = [space.count for space in spaces]

        self._write_rows(edges, spaces, listed_counts)
        id_spaces = [space.get_ids() for space in spaces]
        del spaces, space
        is_text = not all(map(pa.types.is_integer, self.id_types))
        orders = [order_nodes(edges.name, *entry, is_text) for entry in zip(id_spaces, declared_counts, strict=True)]
        self.node_ids, self._source_indices = orders[0]
        self._target_indices = self._source_indices
        self.source_count = None
        is_target = None
        if edges.bipartite:
            target_ids, target_indices = orders[1]
            self.source_count = len(self.node_ids)
            self._target_indices = np.where(target_indices >= 0, target_indices + self.source_count, -1)
            self.node_ids = pa.concat_arrays([self.node_ids, target_ids])
            is_target = np.arange(len(self.node_ids)) >= self.source_count
        if self.row_keys is None and all(declared_counts) and edges.is_user_order:
            self.row_keys = edges.row_keys or NodeKeys(self.node_ids, is_target)

    def iterate_rows(self) -> Iterator[EdgeRows]:
        """Yield the rows as final node indices, with self-loops and duplicates, and without null endpoints."""
        has_nulls = min(self._source_indices.min(), self._target_indices.min()) < 0
        for start, chunk in iterate_chunks(self._path):
            attributes = {
                name: read_array_rows(path, start, start + len(chunk)) for name, path in self._attribute_paths.items()
            }
            rows = EdgeRows(self._source_indices[chunk[:, 0]], self._target_indices[chunk[:, 1]], **attributes)
            yield rows.select(np.minimum(rows.sources, rows.targets) >= 0) if has_nulls else rows

    def _write_rows(self, edges: EdgeList, spaces: list[NodeIndex], listed_counts: list[int]) -> None:
        with ExitStack() as stack:
            append_pairs = stack.enter_context(open_array_writer(self._path, np.int32, (2,)))
            appenders = {}
            for batch in _prefetch(self._convert_to_text(edges.batches)):
                append_pairs(np.stack([spaces[0].add(batch.sources), spaces[-1].add(batch.targets)], axis=1))
                for name, values in (("times", batch.times), ("weights", batch.weights)):
                    if values is not None:
                        if name not in appenders:
                            path = self._attribute_paths[name] = self._path.with_stem(name)
                            appenders[name] = stack.enter_context(open_array_writer(path, values.dtype))
                        appenders[name](values)
                check_node_count(edges.name, sum(space.count for space in spaces))
                for space, listed_count in zip(spaces, listed_counts, strict=True):
                    if 0 < listed_count < space.count:
                        node_id = format_value(space.get_ids()[listed_count])
                        raise DlsmError(f"{edges.name} names node {node_id}, which `nodes` lacks; list every id there.")
        if not all(space.count for space in spaces):
            raise DlsmError(f"{edges.name} holds no edges; expected a source and a target on each line.")

    def _convert_to_text(self, batches: Iterable[EdgeBatch]) -> Iterator[EdgeBatch]:
        for batch in batches:
            self.id_types |= {batch.sources.type, batch.targets.type}
            yield batch._replace(sources=as_text(batch.sources), targets=as_text(batch.targets))


def _prefetch(batches: Iterator[EdgeBatch]) -> Iterator[EdgeBatch]:
    """Parse the next batch in a thread while the caller indexes the current one."""
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = pool.submit(next, batches, None)
            yield batch
