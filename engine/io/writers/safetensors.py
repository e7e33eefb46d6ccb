"""A table as safetensors. The library's own writer needs every tensor in memory, so this one streams the format."""

import json
import math
from pathlib import Path

from dlsm.engine.io.writers.arrays import StreamedArray, stream_numeric_column, stream_text_buffers
from dlsm.engine.io.writers.chunked_table import ChunkedTable
from dlsm.engine.io.writers.delimited import is_text

HEADER_ALIGNMENT = 8


def write_safetensors(path: Path, table: ChunkedTable) -> None:
    """Write a tensor for each numeric column, two for each text column, and the schema's metadata."""
    arrays: dict[str, StreamedArray] = {}
    for field in table.schema:
        if is_text(field):
            arrays |= stream_text_buffers(field.name, table.read_full_column(field.name))
        else:
            arrays[field.name] = stream_numeric_column(table, field.name)
    # In order of decreasing element size, every tensor is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize))

    metadata = {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
    header: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, array in arrays.items():
        byte_count = array.dtype.itemsize * math.prod(array.shape)
        dtype_name = f"{array.dtype.kind.upper()}{8 * array.dtype.itemsize}"
        header[name] = {"dtype": dtype_name, "shape": array.shape, "data_offsets": [offset, offset + byte_count]}
        offset += byte_count
    encoded_header = json.dumps(header).encode()
    encoded_header += b" " * (-len(encoded_header) % HEADER_ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(encoded_header).to_bytes(8, "little") + encoded_header)
        for array in arrays.values():
            file.writelines(array.iterate_bytes())
