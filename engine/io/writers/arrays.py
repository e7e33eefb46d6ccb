"""A table's columns as streamed NumPy arrays, for the formats that store one array per column."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsm.engine.graph.node_index import as_text, text_buffers
from dlsm.engine.io.writers.chunked_table import ChunkedTable


class StreamedArray(NamedTuple):
    """An array whose consecutive row ranges `chunks` yields."""

    dtype: np.dtype
    shape: tuple[int, ...]
    chunks: Iterable[np.ndarray]

    def iterate_bytes(self) -> Iterator[memoryview]:
        """Yield the data in C order."""
        for chunk in self.chunks:
            yield np.ascontiguousarray(chunk, self.dtype).reshape(-1).view(np.uint8).data


def stream_numeric_column(table: ChunkedTable, name: str) -> StreamedArray:
    """Return the column `name` as `[row_count]`, or as `[row_count, width]` if it holds vectors."""
    columns = (table.read_column(name, rows) for rows in table.split_rows())
    if name in table.vector_dims:
        shape = (table.row_count, table.vector_dims[name])
        return StreamedArray(np.dtype("<f4"), shape, (column.flatten().to_numpy() for column in columns))
    dtype = pa.array([], table.schema.field(name).type).to_numpy().dtype
    return StreamedArray(dtype, (table.row_count,), (column.to_numpy() for column in columns))


def stream_text_buffers(name: str, column: pa.Array) -> dict[str, StreamedArray]:
    """Return text as `<name>_offsets`, int64 `[row_count + 1]`, and `<name>_utf8`, the bytes that they index."""
    offsets, data = text_buffers(as_text(column))
    return {
        f"{name}_offsets": StreamedArray(offsets.dtype, offsets.shape, [offsets]),
        f"{name}_utf8": StreamedArray(data.dtype, data.shape, [data]),
    }
