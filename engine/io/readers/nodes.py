"""Lists of node ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.graph_index import SIDE_REMEDY, GraphIndex, NodeKeys
from dlsm.engine.graph.node_index import NodeIndex, as_text, format_value
from dlsm.engine.io.readers.columns import Column
from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.in_memory import open_memory_table
from dlsm.engine.io.readers.locations import open_location
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.engine.io.readers.sources import assume_nodes, open_table
from dlsm.engine.io.readers.tables import ColumnBatch, Table
from dlsm.engine.storage.paths import is_location


def read_node_ids(source: DataSource, graph: Graph, encoding: str | None = None) -> pa.Array:
    """Return the ids in a list of nodes of `graph`, as text. They are not looked up.

    Raises:
        DlsmError: The list is empty, or an id is empty or repeated.
    """
    column = NodeColumns(graph.is_bipartite, graph.input_schema.columns).id_column
    index = NodeIndex()
    for table in _open_node_tables(source, column, encoding or graph.input_schema.encoding, None):
        if _starts_with_node(table, graph.index):
            index.add(pa.array(table.header))
        for batch in table.read((column,)):
            _add_distinct_ids(index, batch, np.arange(len(batch.columns[0])))
    _check_not_empty(table, [index])
    return index.get_ids()


def read_node_list(
    source: DataSource, columns: NodeColumns, encoding: str | None, temp_directory: Path, spaces: list[NodeIndex]
) -> NodeKeys:
    """Add the listed ids to `spaces`, the empty indices of a graph's id spaces, and return them in the list's order.

    Raises:
        DlsmError: The list is empty, an id is empty or repeated, or the graph is bipartite and the list has no sides.
    """
    id_batches = []
    side_batches = []
    for table in _open_node_tables(source, columns.id_column, encoding, temp_directory):
        for batch in table.read((columns.id_column,), columns.find_side_positions(table)):
            if len(spaces) == 1:
                _add_distinct_ids(spaces[0], batch, np.arange(len(batch.columns[0])))
                continue
            is_target = columns.read_sides(table, table.select_columns([columns.id_column])[0], batch)
            if is_target is None:
                raise DlsmError(f"{table.name} does not give the sides of a bipartite graph's nodes; {SIDE_REMEDY}.")
            for space, is_member in zip(spaces, (~is_target, is_target), strict=True):
                _add_distinct_ids(space, batch, np.flatnonzero(is_member))
            id_batches.append(as_text(batch.columns[0]))
            side_batches.append(is_target)
    _check_not_empty(table, spaces)
    if len(spaces) == 1:
        return NodeKeys(spaces[0].get_ids())
    return NodeKeys(pa.concat_arrays(id_batches), np.concatenate(side_batches))


def _starts_with_node(table: Table, index: GraphIndex) -> bool:
    """Return whether a first line such as `name` is an id rather than a header."""
    return isinstance(table, DelimitedTable) and table.column_count == 1 and index.has_any(table.header or [])


def _add_distinct_ids(index: NodeIndex, batch: ColumnBatch, rows: np.ndarray) -> None:
    ids = batch.columns[0].take(rows)
    expected_indices = np.arange(index.count, index.count + len(ids))
    if (is_repeated := index.add(ids) != expected_indices).any():
        position = int(is_repeated.argmax())
        location = batch.describe_row(int(rows[position]))
        raise DlsmError(f"{location}: node {format_value(ids[position])} is listed twice; list it once.")


def _check_not_empty(table: Table, spaces: list[NodeIndex]) -> None:
    if not any(space.count for space in spaces):
        raise DlsmError(f"{table.name} lists no nodes; expected one id per line.")


def _open_node_tables(
    source: DataSource, column: Column, encoding: str | None, temp_directory: Path | None
) -> Iterator[Table]:
    """Yield each part of the list. Outside a `.csv` file, spaces and commas belong to the id."""
    if not is_location(source):
        yield open_memory_table(source, (column,), "The list of nodes")
        return
    with open_location(source, encoding, temp_directory) as local_input:
        for part in local_input.list_parts():
            delimiters = ("\t", ";", ",", ",") if part.extension == ".csv" else ("\t", "\t")
            yield open_table(part, (column,), assume_nodes, delimiters)
