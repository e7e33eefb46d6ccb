"""Tables as streams of Arrow columns, independent of their storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import as_text
from dlsm.engine.io.readers.columns import Column, select_columns

BATCH_ELEMENT_COUNT = 1 << 20

DescribeRow = Callable[[int], str]  # Names the origin of a row of a batch, such as "edges.tsv, line 7".


class ColumnBatch(NamedTuple):
    """Consecutive rows of some columns of a table. It is never empty."""

    columns: list[pa.Array]
    describe_row: DescribeRow


class Table(ABC):
    """A table that can be read repeatedly."""

    name: str
    header: list[str] | None
    column_count: int
    row_count: int  # For text, an underestimate that is 0 only if the file is empty.
    comments: Sequence[str] = ()  # The comments above the first row.

    @abstractmethod
    def read_positions(self, positions: Sequence[int], optional_count: int = 0) -> Iterator[ColumnBatch]:
        """Yield the columns at `positions` as they are stored. A row may omit the last `optional_count` of them."""

    def select_columns(self, required: Sequence[Column]) -> list[int]:
        """Return the position of each required column. Raise `DlsmError` if one is missing."""
        return select_columns(self.name, self.header, self.column_count, required)

    def read(self, required: Sequence[Column], extra_positions: Sequence[int] = ()) -> Iterator[ColumnBatch]:
        """Yield the required columns, then `extra_positions`. Id columns have passed `check_ids`."""
        positions = [*self.select_columns(required), *extra_positions]
        for columns, describe_row in self.read_positions(positions, len(extra_positions)):
            for index, column in enumerate(required):
                if column.holds_ids:
                    columns[index] = check_ids(columns[index], column.role, describe_row)
            yield ColumnBatch(columns, describe_row)


class ColumnarTable(Table):
    """A table whose rows have numbers but no lines."""

    @abstractmethod
    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        """Yield the columns at `positions`, up to `batch_size` rows at a time."""

    def read_positions(self, positions: Sequence[int], optional_count: int = 0) -> Iterator[ColumnBatch]:
        start = 0
        for columns in self.iterate_columns(positions, max(1, BATCH_ELEMENT_COUNT // len(positions))):
            if row_count := len(columns[0]):
                yield ColumnBatch(columns, partial(self.describe_row, start))
            start += row_count

    def describe_row(self, start: int, row: int) -> str:
        """Name the row `start + row`, counted from 0, for a message."""
        return f"{self.name}, row {start + row + 1}"


def check_ids(ids: pa.Array, role: str, describe_row: DescribeRow) -> pa.Array:
    """Return `ids` as integers or text. Raise `DlsmError` for an id that is null, empty or a fraction."""
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    if ids.null_count:
        row = pc.index(ids.is_null(), True).as_py()
        raise DlsmError(f"{describe_row(row)}: the {role} is missing; fill or remove the row.")
    if pa.types.is_floating(ids.type):
        try:
            return ids.cast(pa.int64())
        except pa.ArrowInvalid:
            ids = ids.cast(pa.float64())
            row = max(0, pc.index(pc.not_equal(pc.floor(ids), ids), True).as_py())
            raise DlsmError(f"{describe_row(row)}: the {role} is {ids[row]}; ids must be text or integers.") from None
    if pa.types.is_integer(ids.type):
        return ids
    ids = as_text(ids)
    if (row := pc.index(pc.binary_length(ids), 0).as_py()) >= 0:
        raise DlsmError(f"{describe_row(row)}: the {role} is empty; fill or remove the row.")
    return ids
