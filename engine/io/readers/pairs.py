"""Pairs of nodes and labels of nodes, read against a graph with the column names and the encoding of its input."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.config.options import DataSource, EdgeColumnOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.graph_index import SIDES
from dlsm.engine.graph.node_index import as_text, format_value
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.io.readers.columns import EDGE_LABEL, Column, get_endpoint_columns
from dlsm.engine.io.readers.labels import Labels, read_label_table
from dlsm.engine.io.readers.sources import open_tables
from dlsm.engine.io.readers.tables import ColumnBatch, Table
from dlsm.engine.storage.paths import is_location

LabelMode = Literal["ignore", "optional", "required"]
UnknownIdMode = Literal["error", "mark"]

UNKNOWN_ID_REMEDY = "ids must be spelled as in its input"
TRUE_VALUES = ["1", "1.0", "+1", "true", "yes"]
FALSE_VALUES = ["0", "0.0", "-1", "-1.0", "false", "no"]


def read_pairs(
    source: DataSource,
    graph: Graph,
    *,
    labels: LabelMode = "ignore",
    unknown_ids: UnknownIdMode = "error",
    options: EdgeColumnOptions | None = None,
    remedy: str = UNKNOWN_ID_REMEDY,
) -> Pairs:
    """Return all batches of `stream_pairs` as one."""
    batches = list(stream_pairs(source, graph, labels=labels, unknown_ids=unknown_ids, options=options, remedy=remedy))
    label_batches = [batch.labels for batch in batches if batch.labels is not None]
    has_labels = bool(label_batches) or labels == "required"
    return Pairs(
        np.concatenate([np.empty(0, np.int32), *(batch.sources for batch in batches)]),
        np.concatenate([np.empty(0, np.int32), *(batch.targets for batch in batches)]),
        np.concatenate([np.empty(0, bool), *label_batches]) if has_labels else None,
    )


def stream_pairs(
    source: DataSource,
    graph: Graph,
    *,
    labels: LabelMode = "ignore",
    unknown_ids: UnknownIdMode = "error",
    options: EdgeColumnOptions | None = None,
    remedy: str = UNKNOWN_ID_REMEDY,
) -> Iterator[Pairs]:
    """Yield the rows of a file or table as node indices, in order and with duplicates, in batches.

    Args:
        labels: With "optional", `Pairs.labels` is None unless a column has a label's name, or holds truth values of
            which some are false.
        unknown_ids: With "mark", an id that is not a node becomes -1.
        options: Columns and an encoding that override those of the graph's input.
        remedy: Ends the message for an unknown id.

    Raises:
        DlsmError: A file has no pairs, an id is unknown, or a label is not a truth value.
    """
    options = options or {}
    endpoints = get_endpoint_columns(options, graph.input_schema.columns)
    required = (*endpoints, EDGE_LABEL) if labels == "required" else endpoints
    is_first_batch = True
    for table in open_tables(source, required, graph.index, options.get("encoding") or graph.input_schema.encoding):
        if labels == "optional" and is_first_batch and _has_label_column(table, endpoints):
            required = (*endpoints, EDGE_LABEL)
        for batch in table.read(required):
            sources, targets = map(graph.index.find, batch.columns, SIDES)
            if unknown_ids == "error" and min(sources.min(), targets.min()) < 0:
                row = int(np.minimum(sources, targets).argmin())
                position = 0 if sources[row] < 0 else 1
                unknown_node = (
                    f"{graph.describe_side(SIDES[position])} {format_value(batch.columns[position][row].as_py())}"
                )
                if is_first_batch and table.header is None and max(sources[0], targets[0]) < 0:
                    remedy += "; if this row is a header, name its columns source and target"
                raise DlsmError(f"{batch.describe_row(row)}: the graph has no {unknown_node}; {remedy}.")
            is_first_batch = False
            yield Pairs(sources, targets, _parse_labels(batch) if EDGE_LABEL in required else None)
    if is_first_batch and is_location(source):
        raise DlsmError(f"{table.name} holds no pairs; expected a source and a target on each line.")


def read_labels(source: DataSource, graph: Graph) -> Labels:
    """Read labels for the nodes of `graph`. See `read_label_table`."""
    return read_label_table(source, graph.index, graph.input_schema.columns, graph.input_schema.encoding)


def _has_label_column(table: Table, endpoints: Sequence[Column]) -> bool:
    if table.column_count < 3:
        return False
    unused = sorted(set(range(table.column_count)).difference(table.select_columns(endpoints)))
    if EDGE_LABEL.find(table.header or []) in unused:
        return True
    try:
        position = table.select_columns((*endpoints, EDGE_LABEL))[2]
        for (column,), _ in table.read_positions([position]):
            is_true, is_false = _match_truth_values(column)
            if (is_true | is_false).mean() < 0.9:
                return False
            if is_false.any():
                return True
    except DlsmError:
        pass  # The column is incomplete or cannot hold labels. Reading the pairs reports any other fault.
    return False


def _match_truth_values(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    text = pc.ascii_lower(as_text(column))
    is_true, is_false = (
        pc.is_in(text, pa.array(values, text.type)).to_numpy(zero_copy_only=False)
        for values in (TRUE_VALUES, FALSE_VALUES)
    )
    return is_true, is_false


def _parse_labels(batch: ColumnBatch) -> np.ndarray:
    is_true, is_false = _match_truth_values(batch.columns[2])
    if not (is_valid := is_true | is_false).all():
        row = int(is_valid.argmin())
        label = format_value(batch.columns[2][row].as_py())
        raise DlsmError(f"{batch.describe_row(row)}: the label is {label}; expected 1 for an edge or 0 for a non-edge.")
    return is_true
