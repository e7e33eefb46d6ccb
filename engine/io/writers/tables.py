"""Writing a stream of Arrow batches in the table format that a path's extension names."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from dlsm.engine.io.writers.delimited import format_delimited
from dlsm.engine.io.writers.formats import DELIMITERS, TABLE_FORMATS, get_file_format
from dlsm.engine.io.writers.formulas import check_no_formulas
from dlsm.engine.storage.atomic import write_file_atomically
from dlsm.engine.storage.paths import StrPath


def get_table_format(path: StrPath) -> str:
    """Return the extension of `path`. Raise `DlsmError` unless `write_table` supports it."""
    return get_file_format(path, TABLE_FORMATS)


def write_table(
    path: StrPath, batches: Iterable[pa.RecordBatch], allow_formulas: bool = False, *, header: bool = True
) -> int:
    """Write one or more `batches` atomically as Parquet, TSV or CSV, and return the row count.

    Args:
        path: Ends in `.parquet`, `.tsv` or `.csv`. A further `.gz` compresses a text format.
        allow_formulas: Write text that a spreadsheet would execute, instead of raising `DlsmError`.
        header: Start a text format with the column names.
    """
    extension = get_table_format(path)
    row_count = 0

    def check_batches() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in batches:
            if not allow_formulas:
                check_no_formulas(path, batch.columns)
            row_count += len(batch)
            yield batch

    with write_file_atomically(path) as temporary_path:
        if extension in DELIMITERS:
            with pa.output_stream(temporary_path, "gzip" if extension.endswith(".gz") else None) as stream:
                for text in format_delimited(check_batches(), DELIMITERS[extension], header):
                    stream.write(text)
        else:
            from dlsm.engine.io.writers.parquet import write_parquet

            write_parquet(temporary_path, check_batches())
    return row_count
