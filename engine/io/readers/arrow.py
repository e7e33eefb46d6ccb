"""Arrow tables, Parquet files and JSON Lines files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, islice
from typing import TYPE_CHECKING

import pyarrow as pa

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import check_column_count
from dlsm.engine.graph.node_index import as_integers, to_arrow
from dlsm.engine.io.readers.columns import Column, has_known_names
from dlsm.engine.io.readers.locations import LocalInput, make_read_error
from dlsm.engine.io.readers.tables import ColumnarTable
from dlsm.engine.io.readers.text_blocks import BLOCK_SIZE

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
JSON_BATCH_SIZE = 1 << 16
JSON_SAMPLE_SIZE = 1000


class ArrowTable(ColumnarTable):
    """A table in memory or in a mapped IPC file."""

    def __init__(self, table: pa.Table, name: str) -> None:
        check_column_count(name, table.num_columns)
        self.name = name
        self._table = table.select(_order_index_first(table.schema))
        self.header = self._table.column_names
        self.column_count = table.num_columns
        self.row_count = table.num_rows

    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        for batch in self._table.select(positions).to_batches(batch_size):
            yield batch.columns


class ParquetTable(ColumnarTable):
    """A Parquet file. It is not kept open, since a directory may hold thousands of parts.

    The keys of a Hive-style partition become leading columns if the file lacks a required column without them.
    """

    def __init__(self, file: LocalInput, required: Sequence[Column]) -> None:
        self.name = file.name
        self._file = file
        with self._open() as parquet_file:
            schema = parquet_file.schema_arrow
            self.row_count = parquet_file.metadata.num_rows
            check_column_count(file.name, len(schema))
            stored_names = schema.names
            names = [stored_names[position] for position in _order_index_first(schema)]
        partition = {key: value for key, value in file.partition if key not in names}
        adds_names = has_known_names([*partition, *names], required) and not has_known_names(names, required)
        adds_choice = any(column.choice in partition for column in required)
        self._partition = partition if adds_names or adds_choice or len(names) < len(required) else {}
        self.header = self._names = [*self._partition, *names]
        self.column_count = len(self._names)

    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        names = [self._names[position] for position in positions]
        stored_names = [name for name in names if name not in self._partition]
        with self._open() as parquet_file:
            for batch in parquet_file.iter_batches(batch_size, columns=stored_names, use_threads=False):
                yield [
                    _repeat_partition_value(self._partition[name], len(batch))
                    if name in self._partition
                    else batch.column(name)
                    for name in names
                ]

    @contextmanager
    def _open(self) -> Iterator["ParquetFile"]:
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(self._file.path, buffer_size=1 << 20, pre_buffer=False) as parquet_file:
                yield parquet_file
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise make_read_error(self.name, "Parquet", error) from None


class JsonLinesTable(ColumnarTable):
    """One JSON object or array per line. The first array, or the keys of the first objects, define the columns.

    pyarrow's JSON reader is not used, because it converts ids that look like dates and has no nesting limit.
    """

    def __init__(self, file: LocalInput) -> None:
        self.name = file.name
        self._file = file
        first_records = list(islice(self._iterate_records(), JSON_SAMPLE_SIZE))
        self._keys = list(first_records[0]) if first_records else []
        if all(isinstance(key, str) for key in self._keys):  # An object may omit the keys of its missing values.
            self._keys = list(dict.fromkeys(key for record in first_records for key in record if isinstance(key, str)))
        self.header = [key for key in self._keys if isinstance(key, str)] or None
        self.column_count = len(self._keys)
        self.row_count = len(first_records)
        check_column_count(file.name, self.column_count)

    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        for records in batched(self._iterate_records(), min(batch_size, JSON_BATCH_SIZE)):
            yield [convert_column([record.get(self._keys[position]) for record in records]) for position in positions]

    def _iterate_records(self) -> Iterator[dict[str | int, object]]:
        with self._file.open_text() as file:
            for line_number, line in enumerate(iter(lambda: file.readline(BLOCK_SIZE), ""), 1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise make_read_error(f"{self.name}, line {line_number}", "JSON", error) from None
                if not isinstance(record, dict | list):
                    raise DlsmError(f"{self.name}, line {line_number}: expected a JSON object or array.")
                yield record if isinstance(record, dict) else dict(enumerate(record))


def convert_column(values: Sequence[object]) -> pa.Array:
    """Convert a column to Arrow. Values of mixed types become text."""
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        return to_arrow(values if is_arrow else pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return to_arrow(values)


def _order_index_first(schema: pa.Schema) -> list[int]:
    """Return the column order in which the named index of a pandas frame, which is stored last, comes first."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    is_multi_index = len(index_columns) > 1
    index_names = [name for name in index_columns if is_multi_index or name != "__index_level_0__"]
    names = schema.names
    return sorted(range(len(names)), key=lambda position: names[position] not in index_names)


def _repeat_partition_value(value: str, count: int) -> pa.Array:
    text = pa.array([None if value == HIVE_NULL else value], pa.large_string())
    integers = as_integers(text, pa.int64())
    return pa.repeat((text if integers is None else integers)[0], count)
