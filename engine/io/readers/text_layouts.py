"""Text files that do not hold one edge per row: adjacency matrices, adjacency lists, and a leading row of counts."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched, islice

import numpy as np
import pyarrow as pa

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.schema import EdgeBatch
from dlsm.engine.io.readers.attribute_dicts import has_attribute_dicts
from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.edges import EdgeList, IndexedEdges, read_matrix_entries
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sides import choose_bipartite

log = logging.getLogger("dlsm")

OVERRIDE_HINT = "if it is an edge table, name its columns with `source` and `target`"
MIN_ROW_COUNT = 5  # Fewer rows are no evidence for a layout.
ROW_BATCH_SIZE = 1 << 10


def read_text_layout(table: DelimitedTable, request: EdgeRequest) -> EdgeList | None:
    """Return the graph of an adjacency matrix or list. Return None for an edge table, and skip its row of counts.

    Raises:
        DlsmError: The file is not an edge table, and its layout is ambiguous.
    """
    rows = [row for row in table.sample_rows if _is_data(row)]
    if len(rows) < 3:
        return None
    if edges := _read_matrix(table, rows, request) or _read_adjacency_list(table, rows, bool(request.bipartite)):
        return edges
    if table.header is None and not has_attribute_dicts(rows) and len(set(map(len, rows[1:]))) > 3:
        raise DlsmError(
            f"{table.name} has rows of many different lengths, and does not list each node once as an adjacency list "
            f"does; {OVERRIDE_HINT}."
        )
    _skip_counts_row(table, rows)
    return None


def _is_data(row: list[str]) -> bool:
    return not row[0].startswith(("#", "%"))


def _iterate_rows(table: DelimitedTable) -> Iterator[list[str]]:
    return (row for _, row in table.iterate_rows() if _is_data(row))


def _parse_numbers(rows: list[list[str]]) -> np.ndarray | None:
    """Return rows of equal length as float64 `[row_count, column_count]`, in which an empty field is 0."""
    try:
        return np.array([[field or "0" for field in row] for row in rows], np.float64)
    except ValueError:
        return None


def _read_matrix(table: DelimitedTable, rows: list[list[str]], request: EdgeRequest) -> EdgeList | None:
    """Read a matrix, with or without ids as its first row and column. It is bipartite if the two differ."""
    bipartite = request.bipartite
    column_count = len(rows[-1])
    if column_count < 3 or (values := _parse_numbers([row[1:] for row in rows[1:]])) is None:
        return None
    column_ids = rows[0][1 - column_count :]
    numbered_ids = [str(number) for number in range(column_count)]
    has_ids = column_count > 3 and [row[0] for row in rows[1:]] == column_ids[: len(rows) - 1]
    has_numeric_first_row = _parse_numbers(rows[:1]) is not None
    has_row_ids = not rows[0][0] and len(rows) >= MIN_ROW_COUNT and len({row[0] for row in rows}) == len(rows)
    is_matrix_like = has_ids or column_count > 8 or np.isin(values, (0, 1)).all() or not values.diagonal().any()
    is_square = is_matrix_like and sum(1 for _ in islice(_iterate_rows(table), column_count + 2)) == column_count
    if is_square and (has_ids or (has_numeric_first_row and not has_row_ids)):
        row_ids = column_ids = column_ids if has_ids else numbered_ids
        bipartite = bool(bipartite)
    else:
        is_sparse = (values == 0).mean() >= 0.5 and (values[:, 0] == 0).mean() >= 0.5
        if column_count <= 4 or len(rows) < MIN_ROW_COUNT or not is_sparse:
            return None
        first_column = [row[0] for row in _iterate_rows(table)]
        has_ids = len(set(first_column[1:])) == len(first_column) - 1
        first_values = _parse_numbers([first_column])
        has_sparse_first_column = first_values is not None and (first_values == 0).mean() >= 0.5
        has_column_ids = not has_numeric_first_row or not rows[0][0]
        if bipartite is False or not (has_column_ids if has_ids else has_sparse_first_column and has_numeric_first_row):
            raise DlsmError(f"{table.name} looks like a matrix whose rows and columns differ; {OVERRIDE_HINT}.")
        bipartite = choose_bipartite(table.name, bipartite, "its rows and columns differ")
        row_ids = first_column[1:] if has_ids else [str(number) for number in range(len(first_column))]
        column_ids = column_ids if has_ids else numbered_ids

    if any("" in ids or len(set(ids)) < len(ids) for ids in (row_ids, column_ids)):
        raise DlsmError(f"{table.name} is an adjacency matrix with empty or repeated ids; each must be unique.")
    source_ids, target_ids = (pa.array(ids, pa.large_string()) for ids in (row_ids, column_ids))
    first_row = 1 if has_ids else 0

    row_targets = []
    row_values = []
    for index, row in enumerate(islice(_iterate_rows(table), first_row, None)):
        cells = _parse_numbers([row[first_row:]])
        if cells is None or cells.size != len(column_ids) or (has_ids and row[0] != row_ids[index]):
            raise DlsmError(
                f"{table.name}: the row of node {row_ids[index]} is not {len(column_ids)} numbers; correct it."
            )
        row_targets.append(np.flatnonzero(np.nan_to_num(cells)))
        row_values.append(cells[0, row_targets[-1]])
    log.warning("Reading %s as an adjacency matrix, with an edge per nonzero entry; %s.", table.name, OVERRIDE_HINT)
    sources = np.arange(len(row_targets)).repeat(list(map(len, row_targets)))
    entries = IndexedEdges(source_ids, target_ids, sources, np.concatenate(row_targets), {})
    return replace(
        read_matrix_entries(table.name, entries, np.concatenate(row_values), request),
        node_ids=source_ids,
        bipartite=bipartite,
        target_ids=target_ids if bipartite else None,
    )


def _read_adjacency_list(table: DelimitedTable, rows: list[list[str]], bipartite: bool) -> EdgeList | None:
    """Read rows of a node and its targets. Each node has at most one row, and most later fields are such nodes.

    With `bipartite`, rows of many different lengths take the place of the second condition.
    """
    later_fields = [field for row in rows for field in row[2:] if field]
    if table.header is not None or len(rows) < MIN_ROW_COUNT or not later_fields or has_attribute_dicts(rows):
        return None
    if set(map(len, rows)) == {3} and _parse_numbers(rows) is not None:
        return None  # More likely a weighted forest.
    sources: dict[str, None] = {}
    for row in _iterate_rows(table):
        if row[0] in sources or not row[0]:
            return None
        sources[row[0]] = None
    # Weights and times are not nodes, or have few distinct values. Nodes without targets may have no row.
    has_many_lengths = len(set(map(len, rows))) > 3
    node_fraction = np.mean([field in sources for field in later_fields])
    is_varied = len(set(later_fields)) >= 0.3 * min(len(later_fields), len(sources))
    holds_targets = has_many_lengths if bipartite else node_fraction >= (0.5 if has_many_lengths else 0.9)
    if not is_varied or not holds_targets:
        return None

    def iterate_batches() -> Iterator[EdgeBatch]:
        for batch in batched(_iterate_rows(table), ROW_BATCH_SIZE):
            yield EdgeBatch(
                pa.array([row[0] for row in batch for target in row[1:] if target], pa.large_string()),
                pa.array([target for row in batch for target in row[1:] if target], pa.large_string()),
            )

    log.warning("Reading each row of %s as a node and its targets; %s.", table.name, OVERRIDE_HINT)
    node_ids = pa.array(list(sources), pa.large_string())
    return EdgeList(table.name, iterate_batches(), node_ids=node_ids, is_user_order=False, bipartite=bipartite)


def _skip_counts_row(table: DelimitedTable, rows: list[list[str]]) -> None:
    """Skip a first row of `nodes edges` or `nodes nodes edges`, if the rest of the file agrees with both counts."""
    counts = rows[0]
    if table.header is not None or len(counts) not in (2, 3) or len(set(counts[:-1])) > 1:
        return
    if not all(count.isdecimal() and len(count) < 20 for count in counts):
        return
    node_count = int(counts[0])
    edge_count = int(counts[-1])
    ids = _parse_numbers([row[:2] for row in rows[1:]])
    if ids is None or ids.max() > node_count or edge_count < max(len(rows) - 1, 2 * MIN_ROW_COUNT):
        return
    if sum(len(batch.columns[0]) for batch in table.read_positions([0])) == edge_count + 1:
        log.warning("%s, line %d: skipping the counts of nodes and edges.", table.name, table.first_data_line)
        table.first_data_line += 1
