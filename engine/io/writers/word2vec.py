"""word2vec's text format: a line of the row count and the width, then a line of an id and its numbers per row."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.writers.chunked_table import TEXT_CHUNK_ELEMENT_COUNT, ChunkedTable
from dlsm.engine.io.writers.delimited import format_rows, map_in_threads

WHITESPACE_PATTERN = r"[\s\pZ\x0b\x1c-\x1f\x{85}]"  # Every character at which Python's `str.split` splits.


def write_word2vec(path: Path, table: ChunkedTable) -> None:
    """Write the vector columns side by side. Raise `DlsmError` for an id with whitespace, or one of both sides."""
    ids = table.read_full_column(table.schema.names[0]).cast(pa.large_string())
    invalid_ids = ids.filter(pc.match_substring_regex(ids, WHITESPACE_PATTERN))
    if len(invalid_ids):
        raise DlsmError(
            f"word2vec text cannot store the id {format_value(invalid_ids[0])}, which contains whitespace; "
            "export .parquet."
        )
    if "side" in table.schema.names and len(ids.unique()) < len(ids):
        raise DlsmError("word2vec text has no side column, and both sides use some ids; export .parquet or .csv.")

    def format_chunk(rows: slice) -> pa.Buffer:
        return format_rows([ids[rows], *(table.read_column(name, rows) for name in table.vector_dims)], " ")

    with path.open("wb") as file:
        file.write(f"{table.row_count} {sum(table.vector_dims.values())}\n".encode())
        file.writelines(map_in_threads(format_chunk, table.split_rows(TEXT_CHUNK_ELEMENT_COUNT)))
