"""Separate feature tables for the two sides of a bipartite graph, read as parts of one table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from dlsm.engine.config.options import Side
from dlsm.engine.graph.graph_index import SIDES
from dlsm.engine.io.readers.columns import FRAME_INDEX, normalize_column_name
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.engine.io.readers.tables import ColumnBatch, Table

KEY_NAMES = ["id", "side"]


def align_side_tables(tables: list[Table], columns: NodeColumns, expected_names: Sequence[str]) -> list[Table]:
    """Give tables of different sides the same columns, with names such as `source.age`. Return others unchanged.

    Each table's id column must be named like an edge column. Its cells in the other side's columns are missing.

    Args:
        expected_names: The feature columns of a stored graph. If they are such names, one side's table suffices.
    """
    parts = []
    for table in tables:
        position = columns.id_column.find(table.header or [])
        if position is None or not table.header or (side := columns.find_named_side(table.header[position])) is None:
            return tables
        parts.append(_SideTable(table, position, side))
    sides = {part.side for part in parts}
    expected_sides = [name.partition(".")[0] for name in expected_names]
    if len(sides) < len(SIDES) and set(expected_sides) != set(SIDES):
        return tables
    absent_names = [name for name, side in zip(expected_names, expected_sides, strict=True) if side not in sides]
    header = list(dict.fromkeys([*KEY_NAMES, *(name for part in parts for name in part.positions), *absent_names]))
    for part in parts:
        part.header = header
        part.column_count = len(header)
    return list(parts)


class _SideTable(Table):
    def __init__(self, table: Table, id_position: int, side: Side) -> None:
        self.name = table.name
        self.row_count = table.row_count
        self.side = side
        self.positions = {"id": id_position} | {
            f"{side}.{name}": position
            for position, name in enumerate(table.header or [])
            if position != id_position and not FRAME_INDEX.fullmatch(normalize_column_name(name))
        }
        self._table = table

    def read_positions(self, positions: Sequence[int], optional_count: int = 0) -> Iterator[ColumnBatch]:
        assert self.header is not None
        names = [self.header[position] for position in positions]
        for columns, describe_row in self._table.read_positions(list(self.positions.values())):
            row_count = len(columns[0])
            by_name = dict(zip(self.positions, columns, strict=True), side=pa.repeat(self.side, row_count))
            yield ColumnBatch([by_name.get(name, pa.nulls(row_count)) for name in names], describe_row)
