"""A table that is read a range of rows at a time, so that no vector column is ever whole in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

BINARY_CHUNK_ELEMENT_COUNT = 2**22
TEXT_CHUNK_ELEMENT_COUNT = 2**19  # Smaller, since several chunks are formatted at once and text is larger.


@dataclass(frozen=True)
class ChunkedTable:
    """The first column holds the ids. A vector column is a fixed-size list of float32."""

    schema: pa.Schema
    row_count: int
    read_column: Callable[[str, slice], pa.Array]  # From a column name and a row range with explicit bounds.

    @property
    def vector_dims(self) -> dict[str, int]:
        """The width of each vector column."""
        return {field.name: field.type.list_size for field in self.schema if pa.types.is_fixed_size_list(field.type)}

    def read_full_column(self, name: str) -> pa.Array:
        """Return every row of the column `name`."""
        return pa.concat_arrays([self.read_column(name, rows) for rows in self.split_rows()])

    def split_rows(self, element_count: int = BINARY_CHUNK_ELEMENT_COUNT) -> list[slice]:
        """Return consecutive row ranges whose vectors hold about `element_count` numbers each."""
        step = max(1, element_count // sum(self.vector_dims.values()))
        return [slice(start, min(start + step, self.row_count)) for start in range(0, self.row_count, step)]

    def iterate_batches(self, element_count: int = BINARY_CHUNK_ELEMENT_COUNT) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each range of `split_rows`."""
        for rows in self.split_rows(element_count):
            yield pa.record_batch([self.read_column(name, rows) for name in self.schema.names], schema=self.schema)
