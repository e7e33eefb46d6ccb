"""Writing a table of embeddings in the format that a path's extension names."""

import shutil
from pathlib import Path

from dlsm.engine.errors import DlsmError
from dlsm.engine.io.writers.chunked_table import TEXT_CHUNK_ELEMENT_COUNT, ChunkedTable
from dlsm.engine.io.writers.formats import DELIMITERS, EXPORT_FORMATS, get_file_format
from dlsm.engine.io.writers.formulas import check_no_formulas
from dlsm.engine.io.writers.npz import write_npz
from dlsm.engine.io.writers.safetensors import write_safetensors
from dlsm.engine.io.writers.tables import write_table
from dlsm.engine.io.writers.word2vec import write_word2vec
from dlsm.engine.storage.atomic import write_file_atomically
from dlsm.engine.storage.paths import StrPath

ARRAY_WRITERS = {".npz": write_npz, ".safetensors": write_safetensors, ".txt": write_word2vec}


def get_export_format(path: StrPath) -> str:
    """Return the extension of `path`. Raise `DlsmError` unless `write_embedding_table` supports it."""
    return get_file_format(path, EXPORT_FORMATS)


def write_embedding_table(path: StrPath, table: ChunkedTable, allow_formulas: bool = False) -> None:
    """Stream `table` to `path` atomically.

    Raises:
        DlsmError: The extension is unsupported, the disk is too small, or the format cannot store an id.
    """
    extension = get_export_format(path)
    _check_free_space(Path(path), 4 * table.row_count * sum(table.vector_dims.values()))
    if extension in ARRAY_WRITERS:
        with write_file_atomically(path) as temporary_path:
            ARRAY_WRITERS[extension](temporary_path, table)
    elif extension in DELIMITERS:
        if not allow_formulas:  # Fail before any vector is formatted.
            check_no_formulas(path, [table.read_full_column(table.schema.names[0])])
        write_table(path, table.iterate_batches(TEXT_CHUNK_ELEMENT_COUNT), allow_formulas)
    else:
        write_table(path, table.iterate_batches())


def _check_free_space(path: Path, byte_count: int) -> None:
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise DlsmError(
            f"{path} needs at least {byte_count / 2**30:.1f} GiB and {free_bytes / 2**30:.1f} GiB are free; "
            "free disk space or select fewer `columns`."
        )
