"""Reading node features from a matrix, or from a table that is keyed by id."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph_index import GraphIndex, NodeKeys
from dlsm.engine.graph.node_index import as_text, format_value
from dlsm.engine.io.readers.cell_values import combine_column
from dlsm.engine.io.readers.columns import FRAME_INDEX, LABEL, NODE, NUMBER, Column, normalize_column_name
from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.header_detection import COLUMN_NAME
from dlsm.engine.io.readers.in_memory import is_instance, open_memory_table
from dlsm.engine.io.readers.locations import LocalInput, open_location
from dlsm.engine.io.readers.matrices import MATRIX_FORMATS, Matrix, load_matrix, to_matrix
from dlsm.engine.io.readers.side_tables import align_side_tables
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.engine.io.readers.sources import assume_nodes, open_parts, open_table
from dlsm.engine.io.readers.tables import DescribeRow, Table, check_ids
from dlsm.engine.storage.paths import is_location

log = logging.getLogger("dlsm")


class FeatureTable(NamedTuple):
    """The feature columns of the parts of a table."""

    parts: list[Table]
    positions: list[int]
    descriptions: list[str]  # The quoted name or the number of each column.
    row_count: int
    number_error: DlsmError | None  # Names the first cell that is not a number.

    def read_columns(self) -> list[pa.Array]:
        """Load each column as `combine_column` returns it."""
        batches = [batch.columns for part in self.parts for batch in part.read_positions(self.positions)]
        return [
            combine_column(f"{self.parts[0].name}, column {description}", list(chunks))
            for description, chunks in zip(self.descriptions, zip(*batches, strict=True), strict=True)
        ]


class FeatureRows(NamedTuple):
    """Features in the row order of their input."""

    name: str
    matrix: Matrix  # [row_count, feature_count]; None if `table` holds something other than numbers.
    keys: NodeKeys | None = None  # The node of each row, if the input has them.
    column_names: list[str] | None = None  # A column of lists has one name for several features.
    encoding_path: Path | None = None  # The stored transform that made `matrix`.
    table: FeatureTable | None = None

    @property
    def row_count(self) -> int:
        """The number of rows of the input."""
        return self.table.row_count if self.table else next(iter(self.matrix.shape), 0)


@contextmanager
def open_features(
    source: DataSource,
    index: GraphIndex,
    node_columns: NodeColumns,
    encoding: str | None,
    temp_directory: Path,
    column_names: list[str] | None = None,
) -> Iterator[FeatureRows]:
    """Yield a matrix, or a table whose numbers are spooled to `temp_directory`. It is readable until the block ends.

    Args:
        index: The nodes, by which the id column is recognized.
        column_names: The columns to read, in order, from a table that has a header.

    Raises:
        DlsmError: The input is malformed, or lacks one of `column_names`.
    """
    if not is_location(source):
        if (matrix := to_matrix(source)) is not None:
            yield FeatureRows("The feature matrix", matrix)
            return
        is_frame_list = isinstance(source, list | tuple) and source and hasattr(source[0], "columns")
        tables = [_open_feature_frame(frame, index) for frame in (source if is_frame_list else [source])]
        yield _read_tables(tables, index, node_columns, temp_directory, column_names)
        return
    with open_location(source, encoding, temp_directory) as local_input:
        parts = local_input.list_parts()
        if len(parts) == 1 and parts[0].extension in MATRIX_FORMATS:
            yield FeatureRows(local_input.name, load_matrix(parts[0], ("x", "features", "node_feat", "feat")))
            return
        tables = open_parts(parts, (node_columns.id_column,), index.has_any)
        for table in tables:
            _detect_header_above_words(table, index)
        yield _read_tables(tables, index, node_columns, temp_directory, column_names)


def read_unkeyed_features(file: LocalInput, temp_directory: Path) -> FeatureRows:
    """Read a text file in which every column is a number. Raise `DlsmError` for any other cell."""
    tables = [open_table(file, (NODE,), assume_nodes)]
    features = _read_tables(tables, None, NodeColumns(False, None), temp_directory, None)
    if features.table and features.table.number_error:
        raise features.table.number_error
    return features._replace(table=None)


def _open_feature_frame(frame: DataSource, index: GraphIndex) -> Table:
    has_index = is_instance(frame, "pandas", "DataFrame") and not is_instance(frame.index, "pandas", "RangeIndex")
    if has_index and (frame.index.name is None or not index.is_bipartite):  # Otherwise its name gives the side.
        frame = frame.rename_axis("__index_level_0__").reset_index()  # As Parquet would store it.
    return open_memory_table(frame, (NODE, LABEL), "The feature table")


def _detect_header_above_words(table: Table, index: GraphIndex) -> None:
    """Take a first row of names as the header if it has no node, and no field of it recurs in its column."""
    if not isinstance(table, DelimitedTable) or table.header is not None or len(table.sample_rows) < 2:
        return
    first_row, *rows = table.sample_rows
    has_names = len(first_row) == table.column_count > 1 and all(map(COLUMN_NAME.fullmatch, first_row))
    recurs = any(name == field for row in rows for name, field in zip(first_row, row, strict=False))
    if has_names and not recurs and not index.has_any(first_row):
        table.header = first_row
        table.first_data_line += 1


def _read_tables(
    tables: list[Table],
    index: GraphIndex | None,
    node_columns: NodeColumns,
    temp_directory: Path,
    column_names: list[str] | None,
) -> FeatureRows:
    tables = align_side_tables(tables, node_columns, column_names or [])
    first = tables[0]
    header = first.header or []
    index_positions = [
        position for position, name in enumerate(header) if FRAME_INDEX.fullmatch(normalize_column_name(name))
    ]
    id_position = None
    if index is not None:
        id_position = _find_id_column(first, node_columns.id_column, index_positions, index, column_names or [])
    key_positions = [] if id_position is None else [id_position, *node_columns.find_side_positions(first)]
    positions = sorted(set(range(first.column_count)).difference(index_positions, key_positions))
    if header and column_names:
        positions = _match_feature_names(first.name, header, positions, column_names)
    if not positions:
        raise DlsmError(f"{first.name} has no column of features; expected a node id and features on each line.")
    names = [header[position] for position in positions] if header else None
    descriptions = list(map(format_value, names)) if names else [str(position + 1) for position in positions]

    id_batches = []
    side_batches = []
    feature_counts = set()
    row_count = 0
    number_error = None
    path = temp_directory / "features.float32"
    with path.open("wb") as file:
        for table in tables:
            if table.header != first.header or table.column_count != first.column_count:
                raise DlsmError(f"{table.name} has other columns than {first.name}; all parts must have the same.")
            for batch in table.read_positions([*positions, *key_positions]):
                row_count += len(batch.columns[0])
                if id_position is not None:
                    id_batches.append(as_text(check_ids(batch.columns[len(positions)], "id", batch.describe_row)))
                    if (is_target := node_columns.read_sides(table, id_position, batch)) is not None:
                        side_batches.append(is_target)
                if number_error:
                    continue
                try:
                    entries = zip(batch.columns, descriptions, strict=False)
                    block = np.hstack([_parse_numbers(*entry, batch.describe_row) for entry in entries])
                except DlsmError as error:
                    number_error = error
                else:
                    file.write(block.tobytes())
                    feature_counts.add(block.shape[1])
    matrix = None
    if not number_error:
        if len(feature_counts) != 1 or 0 in feature_counts:
            raise DlsmError(
                f"{first.name} has no rows, or rows of different lengths; all nodes need the same features."
            )
        matrix = np.asarray(np.memmap(path, np.float32, "r")).reshape(-1, feature_counts.pop())
    keys = None
    if id_batches:
        keys = NodeKeys(pa.concat_arrays(id_batches), np.concatenate(side_batches) if side_batches else None)
    feature_table = FeatureTable(tables, positions, descriptions, row_count, number_error)
    return FeatureRows(first.name, matrix, keys, names, table=feature_table)


def _match_feature_names(name: str, header: list[str], positions: list[int], expected_names: list[str]) -> list[int]:
    """Return the positions of `expected_names`. Repeated names are matched in order."""
    positions_by_name: dict[str, list[int]] = {}
    for position in positions:
        positions_by_name.setdefault(header[position], []).append(position)
    selected = []
    for expected_name in expected_names:
        if not positions_by_name.get(expected_name):
            raise DlsmError(f"{name} has no column {format_value(expected_name)}, a feature of this run; add it.")
        selected.append(positions_by_name[expected_name].pop(0))
    if ignored := [format_value(column_name) for column_name, unused in positions_by_name.items() if unused]:
        log.warning("%s: ignoring %s, which the run was not trained with.", name, ", ".join(ignored[:8]))
    return selected


def _find_id_column(
    table: Table, id_column: Column, index_positions: list[int], index: GraphIndex, feature_names: Sequence[str]
) -> int | None:
    """Return the column with an id's name; else the first, or a data frame's index, if it holds nodes or text.

    A candidate that holds nodes is preferred, since a column `name` may be a feature beside the ids.
    """
    feature_name_set = set(feature_names)
    header = ["" if name in feature_name_set else name for name in table.header or []]
    named_position = id_column.find(header)
    if named_position is not None and normalize_column_name(header[named_position]) != "name":
        return named_position
    candidates = [0] if named_position is not None else table.select_columns([NODE])
    if header and feature_names:
        candidates = [position for position, name in enumerate(header) if name]
    named_positions = [] if named_position is None else [named_position]
    text_positions = list(named_positions)
    partial_positions = []  # Of distinct numbers, of which a minority are nodes.
    for position in [*named_positions, *candidates, *index_positions]:
        for (column,), _ in islice(table.read_positions([position]), 1):
            if pa.types.is_nested(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
                continue
            text = as_text(column[:1000]).fill_null("")
            node_fraction = index.contains(text).mean()
            is_text = not any(map(NUMBER.fullmatch, text.to_pylist()))
            is_distinct = len(text.unique()) == len(text)
            is_preferred = is_text or position == named_position
            if (is_distinct and node_fraction > 0.5) or (is_preferred and node_fraction > 0):
                return position
            if is_distinct and is_text:
                text_positions.append(position)
            elif is_distinct and node_fraction > 0 and header and (named_positions or _has_id_suffix(header[position])):
                partial_positions.append(position)
    return next(iter([*partial_positions, *text_positions]), None)


def _has_id_suffix(name: str) -> bool:
    return normalize_column_name(name).endswith("id")


def _parse_numbers(column: pa.Array, name: str, describe_row: DescribeRow) -> np.ndarray:
    """Return a column of numbers, or of lists of numbers, as float32 `[row_count, list_length]`."""
    row_count = len(column)
    if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        if (is_irregular := (lengths != lengths[0]) | (lengths < 0)).any():
            location = describe_row(int(is_irregular.argmax()))
            raise DlsmError(f"{location}: column {name} has another length; expected lists of one length.")
        column = column.flatten()
    if (numbers := _cast_to_float(column)) is not None:
        return numbers.reshape(row_count, len(numbers) // row_count)
    low = 0
    high = len(column)
    while high - low > 1:  # Bisect for the first value that is not a number.
        middle = (low + high) // 2
        if _cast_to_float(column[low:middle]) is None:
            high = middle
        else:
            low = middle
    raise DlsmError(
        f"{describe_row(low * row_count // len(column))}: column {name} holds {format_value(column[low].as_py())}; "
        "expected a number with a decimal point."
    )


def _cast_to_float(values: pa.Array) -> np.ndarray | None:
    try:
        return values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
