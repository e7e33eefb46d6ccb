"""A table as NumPy's `.npz`, without pickles."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.writers.arrays import StreamedArray, stream_numeric_column, stream_text_buffers
from dlsm.engine.io.writers.chunked_table import ChunkedTable
from dlsm.engine.io.writers.delimited import is_text

logger = logging.getLogger("dlsm")

# Fixed-width text may take this many times the size of the unpadded text, plus this many bytes.
MAX_PADDING_FACTOR = 16
MAX_PADDING_BYTES = 2**26
BYTES_PER_CHARACTER = 4


def write_npz(path: Path, table: ChunkedTable) -> None:
    """Write an array for each column, and a scalar string for each entry of the schema's metadata."""
    arrays: dict[str, StreamedArray] = {}
    for field in table.schema:
        if is_text(field):
            arrays |= _stream_text_column(table, field.name)
        else:
            arrays[field.name] = stream_numeric_column(table, field.name)
    for key, value in (table.schema.metadata or {}).items():
        scalar = np.array(value.decode())
        arrays[key.decode()] = StreamedArray(scalar.dtype, (), [scalar])
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(array.iterate_bytes())


def _stream_text_column(table: ChunkedTable, name: str) -> dict[str, StreamedArray]:
    """Return fixed-width text, unless that would drop a trailing NUL or one long value would inflate the others."""
    column = table.read_full_column(name)
    lengths = pc.utf8_length(column).to_numpy()
    max_length = int(lengths.max())
    max_character_count = MAX_PADDING_FACTOR * int(lengths.sum()) + MAX_PADDING_BYTES // BYTES_PER_CHARACTER
    if len(column) * max_length > max_character_count:
        unsupported_row = int(lengths.argmax())
    else:
        unsupported_row = pc.index(pc.ends_with(column, "\0"), pa.scalar(True)).as_py()
    if unsupported_row >= 0:
        value = format_value(column[unsupported_row])
        logger.warning(
            "Fixed-width text does not suit the value %s; writing %s_utf8 and %s_offsets.", value, name, name
        )
        return stream_text_buffers(name, column)
    chunks = (column[rows].to_numpy(zero_copy_only=False) for rows in table.split_rows())
    return {name: StreamedArray(np.dtype(f"<U{max(1, max_length)}"), (len(column),), chunks)}
