"""Reading a graph from tables with one edge per row."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import as_integers, as_text, format_value
from dlsm.engine.graph.schema import EdgeBatch, EdgeColumns
from dlsm.engine.io.readers.attribute_columns import ROLES, Role, describe_column, find_chosen_position, is_explicit
from dlsm.engine.io.readers.attribute_dicts import expand_attribute_dicts
from dlsm.engine.io.readers.attributes import AttributeReader
from dlsm.engine.io.readers.columns import FRAME_INDEX, NUMBER, Column, has_known_names, normalize_column_name
from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.edges import ATTRIBUTE_HINT, EdgeList
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sides import choose_bipartite, find_two_kinds, has_two_kinds
from dlsm.engine.io.readers.tables import Table
from dlsm.engine.io.readers.text_layouts import read_text_layout

log = logging.getLogger("dlsm")

UNDIRECTED_COMMENT = re.compile(r"%\s*sym\b|[#%]\s*undirected\b", re.IGNORECASE)  # KONECT and SNAP.
BIPARTITE_COMMENT = re.compile(r"%\s*bip\b")
KONECT_COMMENT = re.compile(r"%\s*(a?sym|bip)\b")
KONECT_POSITIONS: dict[Role, int] = {"weight": 2, "time": 3}
NEGATIVE_NUMBER = re.compile(r"-[\d.,]*[1-9][\d.,]*")
NEO4J_ID_SPACE = re.compile(r"_ID\((.*)\)$")
DIRECTION = Column("type", "type")  # Gephi's column.
ARROW = re.compile(r"[-=]*>|→")
REVERSE_ARROW = re.compile(r"<[-=]*|←")
UNDIRECTED_ARROW = re.compile(r"--+|<[-=]+>|↔")
SAMPLE_ROW_COUNT = 50_000
MAX_CANDIDATE_COUNT = 5
MIN_SHARED_NUMBER_COUNT = 20


def read_edge_tables(
    name: str, tables: Sequence[Table], required: Sequence[Column], request: EdgeRequest, infer: bool = True
) -> EdgeList:
    """Return the edges of the parts of one table.

    Args:
        infer: If neither the user nor the header identifies the endpoints, infer the layout from the values.
    """
    tables = list(map(expand_attribute_dicts, tables))
    first = tables[0]
    bipartite = request.bipartite
    undirected = any(UNDIRECTED_COMMENT.match(comment) for table in tables for comment in table.comments)
    is_chosen = any(column.choice is not None for column in required)
    declares_sides = any(BIPARTITE_COMMENT.match(comment) for table in tables for comment in table.comments)
    header = first.header or []
    is_identified = is_chosen or has_known_names(header, required)
    if infer and not is_identified and bipartite is not False and (kind_positions := find_two_kinds(header)):
        required = _choose_positions(first, required, kind_positions)
        is_identified = True
    if not is_identified:
        required = _avoid_attribute_columns(first, required, request)
        is_identified = required[0].choice is not None
    if infer and not is_identified:
        if len(tables) == 1 and isinstance(first, DelimitedTable) and (edges := read_text_layout(first, request)):
            edges.undirected = undirected
            return edges
        default = first.select_columns(required)
        # The inference looks for columns that share ids, which those of a bipartite graph need not.
        has_sides = bipartite or (bipartite is None and _describe_sides(first, default, declares_sides))
        if not has_sides and (inferred := _infer_endpoints(first, default)):
            *endpoints, has_undirected_arrow = inferred
            undirected = undirected or has_undirected_arrow
            required = _choose_positions(first, required, endpoints)
    directions = [_read_directions(table, required) for table in tables]
    undirected = undirected or set().union(*directions) == {"undirected"}
    positions = first.select_columns(required)
    is_konect = not header and any(map(KONECT_COMMENT.match, first.comments))
    attributes = AttributeReader(tables, required, request, KONECT_POSITIONS if is_konect else None)
    direction_positions = _find_direction_column(first) if directions[0] else []
    _warn_ignored_columns(first, positions, [*direction_positions, *attributes.get_positions(first)])
    bipartite = choose_bipartite(name, bipartite, _describe_sides(first, positions, declares_sides))
    if has_prefixes := declares_sides and not bipartite:
        log.warning("%s numbers its two sides separately; calling their nodes left:N and right:N.", name)

    def iterate_batches() -> Iterator[EdgeBatch]:
        for table, table_directions in zip(tables, directions, strict=True):
            is_mixed = "undirected" in table_directions and not undirected and not bipartite
            yield from _iterate_edges(table, required, attributes, is_mixed, has_prefixes)
        attributes.log_warnings()

    source, target = [first.header[position] for position in positions] if first.header else positions
    return EdgeList(
        name,
        iterate_batches(),
        undirected,
        min_edge_count=sum(table.row_count for table in tables),
        columns=EdgeColumns(source, target, first.column_count),
        bipartite=bipartite,
        get_attributes=attributes.get_schema,
    )


def _describe_sides(table: Table, endpoints: list[int], declares_sides: bool) -> str | None:
    """Return the evidence that the columns at `endpoints` have separate id spaces, if there is any."""
    if declares_sides:
        return "it declares `% bip`"
    names = [table.header[position] for position in endpoints] if table.header else []
    id_spaces = {match[1] for name in names if (match := NEO4J_ID_SPACE.search(name))}
    if len(id_spaces) > 1 or has_two_kinds(names):
        return f"its columns {' and '.join(map(format_value, names))} hold different kinds of node"
    return None


def _iterate_edges(
    table: Table, required: Sequence[Column], attributes: AttributeReader, is_mixed: bool, has_prefixes: bool
) -> Iterator[EdgeBatch]:
    direction_positions = _find_direction_column(table) if is_mixed else []
    for batch in table.read(required, [*direction_positions, *attributes.get_positions(table)]):
        sources, targets = batch.columns[:2]
        if has_prefixes:
            sources = pc.binary_replace_slice(sources, 0, 0, "left:")
            targets = pc.binary_replace_slice(targets, 0, 0, "right:")
        values = attributes.parse(batch)
        yield EdgeBatch(sources, targets, *values)
        if is_mixed:
            directions = pc.ascii_lower(as_text(batch.columns[2])).fill_null("")
            rows = np.flatnonzero(pc.equal(directions, "undirected").to_numpy(zero_copy_only=False))
            mirrored_values = (None if column is None else column[rows] for column in values)
            yield EdgeBatch(targets.take(rows), sources.take(rows), *mirrored_values)


def _infer_endpoints(table: Table, default: list[int]) -> tuple[int, int, bool] | None:
    """Return (source position, target position, undirected) if the values contradict the `default` positions.

    The two endpoint columns of a graph share ids. Row numbers, times, relations and arrows share none with them.
    """
    columns = _sample_id_columns(table)
    if len(columns) < 3:
        return None
    values = {position: set(column.unique().to_pylist()) for position, column in columns.items()}
    if len(values.get(1, ())) == 1:
        (symbol,) = values[1]
        if REVERSE_ARROW.fullmatch(symbol):
            return 2, 0, False
        if ARROW.fullmatch(symbol) or UNDIRECTED_ARROW.fullmatch(symbol):
            return 0, 2, not ARROW.fullmatch(symbol)
    if not values.keys() >= set(default):
        return None
    has_row_numbers = _is_row_number(columns[default[0]])
    if values[default[0]] & values[default[1]] and not has_row_numbers:
        return None

    for source, target in combinations([position for position in values if position > 0 or not has_row_numbers], 2):
        shared = values[source] & values[target]
        overlap = len(shared) / max(len(values[source]), len(values[target]))
        if not all(map(NUMBER.fullmatch, shared)):
            is_endpoint_pair = overlap >= 0.05
        else:  # Counts and ratings coincide with small integer ids, so numbers need stronger evidence.
            skipped_count = max((len(values.get(position, ())) for position in range(source + 1, target)), default=0)
            is_endpoint_pair = overlap >= 0.5 and len(shared) >= max(MIN_SHARED_NUMBER_COUNT, 4 * skipped_count)
        if is_endpoint_pair:
            return source, target, False
    return None


def _sample_id_columns(table: Table) -> dict[int, pa.Array]:
    """Return the first rows of the leading columns as text, by position. Nested columns are left out."""
    if table.column_count < 3:
        return {}
    columns = {}
    for position in range(min(table.column_count, MAX_CANDIDATE_COUNT)):
        try:
            for (column,), _ in islice(table.read_positions([position]), 1):
                columns[position] = as_text(column[:SAMPLE_ROW_COUNT]).fill_null("")
        except DlsmError:
            continue  # The column is optional, or cannot hold ids. Reading the edges reports any real fault.
    return columns


def _is_row_number(column: pa.Array) -> bool:
    numbers = as_integers(column, pa.int64())
    return numbers is not None and len(numbers) > 3 and bool((np.diff(numbers.to_numpy()) == 1).all())


def _find_direction_column(table: Table) -> list[int]:
    position = DIRECTION.find(table.header or [])
    return [] if position is None else [position]


def _read_directions(table: Table, required: Sequence[Column]) -> set[str]:
    """Return the values of Gephi's `Type` column; none if there is no such column or it means something else."""
    directions: set[str] = set()
    positions = _find_direction_column(table)
    if positions and positions[0] not in table.select_columns(required):
        for (column,), _ in table.read_positions(positions):
            if pa.types.is_nested(column.type):
                return set()
            directions |= {str(value or "directed").lower() for value in column.unique().to_pylist()}
            if not directions <= {"directed", "undirected"}:
                return set()
    return directions


def _avoid_attribute_columns(table: Table, required: Sequence[Column], request: EdgeRequest) -> Sequence[Column]:
    """If the user chose a default endpoint column for weights or times, choose the first two others as endpoints."""
    choices = {role: getattr(request, role) for role in ROLES}
    chosen = {find_chosen_position(table, role, choice) for role, choice in choices.items() if is_explicit(choice)}
    others = [position for position in range(table.column_count) if position not in chosen]
    if len(others) < len(required) or not chosen.intersection(table.select_columns(required)):
        return required
    return _choose_positions(table, required, others[: len(required)])


def _choose_positions(table: Table, required: Sequence[Column], positions: Sequence[int]) -> list[Column]:
    return [
        column._replace(choice=table.header[position] if table.header else position + 1)
        for column, position in zip(required, positions, strict=True)
    ]


def _warn_ignored_columns(table: Table, endpoints: list[int], other_positions: list[int]) -> None:
    index_positions = [
        position
        for position, name in enumerate(table.header or [])
        if FRAME_INDEX.fullmatch(normalize_column_name(name))
    ]
    ignored = sorted(set(range(table.column_count)).difference(endpoints, other_positions, index_positions))
    if not ignored:
        return
    source, target, *names = (describe_column(table, position) for position in [*endpoints, *ignored[:8]])
    listing = ", ".join(names if len(ignored) <= 8 else [*names, "..."])
    log.warning("%s: edges run from %s to %s; ignoring %s (%s).", table.name, source, target, listing, ATTRIBUTE_HINT)
    if len(ignored) <= MAX_CANDIDATE_COUNT and not table.header and isinstance(table, DelimitedTable):
        for position in ignored:
            if any(len(row) > position and NEGATIVE_NUMBER.fullmatch(row[position]) for row in table.sample_rows):
                message = "%s: rows with a negative number in column %d are edges too, unless `weight=%d`."
                log.warning(message, table.name, position + 1, position + 1)
