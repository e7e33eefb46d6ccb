"""Node labels."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph_index import GraphIndex, NodeKeys
from dlsm.engine.graph.node_index import NodeIndex, argsort_ids, as_text, format_value
from dlsm.engine.graph.schema import EdgeColumns
from dlsm.engine.io.readers.columns import LABEL
from dlsm.engine.io.readers.in_memory import is_instance
from dlsm.engine.io.readers.sides import SIDE, NodeColumns
from dlsm.engine.io.readers.sources import open_tables

log = logging.getLogger("dlsm")


class Labels(NamedTuple):
    """At most one label per node."""

    labels: np.ndarray  # int32 [node_count]: an index into `names`, or -1 for an unlabeled node
    names: list[str]  # Sorted, if they come from one table.


def read_label_table(
    source: DataSource, index: GraphIndex, edge_columns: EdgeColumns | None, encoding: str | None
) -> Labels:
    """Read a table of id and label, or a mapping from id to label. Ids outside `index` are ignored with a warning.

    Raises:
        DlsmError: A node has two labels, no node has one, or the side of an id is ambiguous.
    """
    if is_instance(source, "pandas", "Series") and index.is_bipartite and source.index.name is not None:
        source = source.to_frame("label")  # The name of its index gives the side.
    elif isinstance(source, Mapping) or is_instance(source, "pandas", "Series"):
        source = list(source.items())
    names = NodeIndex()
    labels = np.full(index.count, -1, np.int32)
    unknown_count = 0
    columns = NodeColumns(index.is_bipartite, edge_columns)
    for table in open_tables(source, (columns.id_column, LABEL), index, encoding):
        required = [columns.id_column, LABEL, *([SIDE] if columns.find_side_positions(table) else [])]
        for batch in table.read(required):
            (ids, values, *_), describe_row = batch
            is_target = columns.read_sides(table, table.select_columns(required)[0], batch)
            nodes = index.find_keys(table.name, NodeKeys(ids, is_target))
            if not unknown_count and nodes.min() < 0:
                row = int(nodes.argmin())
                first_unknown = f"{describe_row(row)} has {format_value(ids[row].as_py())}"
            unknown_count += int((nodes < 0).sum())
            text = as_text(values).fill_null("")
            rows = np.flatnonzero((nodes >= 0) & (pc.binary_length(text).to_numpy() > 0))
            nodes = nodes[rows]
            codes = names.add(text.take(rows))
            is_unset = labels[nodes] < 0
            labels[nodes[is_unset][::-1]] = codes[is_unset][::-1]  # Reversed, so that a node's first row wins.
            if (is_conflict := labels[nodes] != codes).any():
                row = int(rows[is_conflict.argmax()])
                node_id = format_value(ids[row].as_py())
                raise DlsmError(f"{describe_row(row)}: node {node_id} has a second label; expected one per node.")
    if not names.count:
        raise DlsmError(f"{table.name} labels no node of the graph; expected a node id and its label on each line.")
    if unknown_count:
        log.warning("Ignoring %d labels of nodes that are not in the graph; %s.", unknown_count, first_unknown)
    order = argsort_ids(names.get_ids())
    sorted_codes = np.append(np.argsort(order), -1).astype(np.int32)
    return Labels(sorted_codes[labels], names.get_ids().take(order).to_pylist())
