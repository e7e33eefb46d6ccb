"""Tables in memory: data frames, Arrow tables, dicts of columns, arrays and sequences of rows."""

import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import to_arrow
from dlsm.engine.io.readers.arrow import ArrowTable, convert_column
from dlsm.engine.io.readers.columns import Column
from dlsm.engine.io.readers.tables import ColumnarTable, Table


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` without importing `module`: a library that is not loaded has no instances."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def open_memory_table(source: DataSource, required: Sequence[Column], name: str = "The table") -> Table:
    """Wrap an object as a table. Raise `DlsmError` if it holds neither rows nor columns."""
    if is_instance(source, "pandas", "Series") and source.index.nlevels > 1:  # The result of a `groupby`.
        source = source.to_frame("value")
    if is_instance(source, "pandas", "DataFrame"):
        return _open_frame(source, len(required), name)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return ArrowTable(pa.table(source), name)
    if is_tensor := is_instance(source, "torch", "Tensor"):
        source = source.detach().cpu().numpy()
    try:
        if isinstance(source, Mapping):
            return LazyTable(list(source.values()), list(map(str, source)), name)
        if isinstance(source, np.ndarray) and source.ndim == 2:
            # Two rows are PyG's `edge_index`, except that a 2 x 2 NumPy array is two pairs.
            is_edge_index = len(source) == len(required) == 2 and (is_tensor or source.shape[1] != 2)
            return LazyTable(list(source if is_edge_index else source.T), None, name)
        if len(required) == 1:
            return LazyTable([to_arrow(source)], None, name)
        rows = list(source)
        if not any(isinstance(row, str | bytes) for row in rows):
            return LazyTable(list(zip(*rows, strict=True)) or [()] * len(required), None, name)
    except (TypeError, ValueError):
        pass
    roles = ", ".join(column.role for column in required)
    raise DlsmError(f"This {type(source).__name__} does not hold rows of ({roles}); expected a file or a table.")


class LazyTable(ColumnarTable):
    """Converts only the columns that are read, since the others may hold arbitrary objects."""

    def __init__(self, columns: list[DataSource], header: list[str] | None, name: str) -> None:
        self.name = name
        self.header = header
        self.column_count = len(columns)
        self.row_count = len(columns[0]) if columns else 0
        self._columns = columns

    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        columns = [self._columns[position] for position in positions]
        if len(set(map(len, columns))) > 1:
            raise DlsmError(f"{self.name} has columns of different lengths; expected a value in every row.")
        for start in range(0, len(columns[0]), batch_size):
            yield [convert_column(getattr(column, "iloc", column)[start : start + batch_size]) for column in columns]


def _open_frame(frame: DataSource, required_count: int, name: str) -> Table:
    """The index supplies leading columns if it is named, has several levels, or is needed for a required column."""
    header = list(map(str, frame.columns))
    columns = [column for _, column in frame.items()]
    index = frame.index
    is_needed = len(columns) < required_count and not is_instance(index, "pandas", "RangeIndex")
    if index.nlevels > 1 or (index.name is not None and str(index.name) not in header) or is_needed:
        header[:0] = [f"level_{level}" if label is None else str(label) for level, label in enumerate(index.names)]
        columns[:0] = [index.get_level_values(level).to_series() for level in range(index.nlevels)]
    return LazyTable(columns, header, name)
