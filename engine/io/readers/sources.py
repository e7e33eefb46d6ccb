"""Opening a table, whatever file or object holds it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph_index import GraphIndex
from dlsm.engine.io.readers.arrow import ArrowTable, JsonLinesTable, ParquetTable
from dlsm.engine.io.readers.columns import Column
from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.dialects import DELIMITERS
from dlsm.engine.io.readers.header_detection import HasNode
from dlsm.engine.io.readers.in_memory import open_memory_table
from dlsm.engine.io.readers.locations import LocalInput, make_read_error, open_location
from dlsm.engine.io.readers.matrices import load_matrix
from dlsm.engine.io.readers.tables import Table
from dlsm.engine.storage.paths import is_location

PICKLE_FORMATS = (".pkl", ".pickle", ".gpickle", ".pt", ".pth")
UNSUPPORTED_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".dot", ".mat", ".html")


def open_tables(
    source: DataSource, required: Sequence[Column], index: GraphIndex, encoding: str | None
) -> Iterator[Table]:
    """Yield each part of `source`, a table that refers to the nodes of `index`."""
    if not is_location(source):
        yield open_memory_table(source, required)
        return
    with open_location(source, encoding) as local_input:
        yield from open_parts(local_input.list_parts(), required, index.has_any)


def open_parts(parts: Sequence[LocalInput], required: Sequence[Column], has_node: HasNode | None = None) -> list[Table]:
    """Open the files of one table. The first non-empty file defines the columns; later ones may omit the header."""
    tables: list[Table] = []
    for part in parts:
        table = open_table(part, required, assume_nodes if tables else has_node)
        if not table.row_count:
            continue
        if tables and table.header is None:
            if table.column_count != tables[0].column_count:
                raise DlsmError(f"{table.name} has other columns than {tables[0].name}; all parts must have the same.")
            table.header = tables[0].header
        tables.append(table)
    return tables or [table]


def assume_nodes(ids: list[str]) -> bool:
    """A `HasNode` under which only known column names make a header."""
    return True


def open_table(
    file: LocalInput,
    required: Sequence[Column],
    has_node: HasNode | None = None,
    delimiters: Sequence[str] = DELIMITERS,
) -> Table:
    """Open one file according to its extension and magic bytes. Raise `DlsmError` if it is not a readable table."""
    if file.extension in PICKLE_FORMATS:
        raise DlsmError(f"{file.name} is a pickle, which can run code; load it in Python and pass the object instead.")
    if file.extension in UNSUPPORTED_FORMATS:
        raise DlsmError(f"{file.name}: {file.extension} files are not supported; save the table as CSV or Parquet.")
    if file.extension in (".jsonl", ".ndjson"):
        return JsonLinesTable(file)
    if file.extension == ".npy":
        return open_memory_table(np.asarray(load_matrix(file, ())), required, file.name)
    try:
        with file.path.open("rb") as stream:
            magic = stream.read(6)
        if magic == b"ARROW1":
            table = pa.ipc.open_file(pa.memory_map(str(file.path))).read_all()
            table.validate(full=True)
            return ArrowTable(table, file.name)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise make_read_error(file.name, "a table", error) from None
    if file.extension in (".parquet", ".pq") or (magic.startswith(b"PAR1") and not file.extension):
        return ParquetTable(file, required)
    return DelimitedTable(file, required, has_node, delimiters)
