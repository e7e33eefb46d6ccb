"""`.npy` files that are written and read in chunks, so that they need not fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from dlsm.engine.storage.manifest import make_corrupt_file_error

CHUNK_ROW_COUNT = 1 << 22


def map_array(path: Path) -> np.ndarray:
    """Memory-map a `.npy` file, copy-on-write because numba and torch require writable arrays.

    Raises:
        DlsmError: The file is missing or truncated.
    """
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="c"))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise make_corrupt_file_error(path, error) from None


@contextmanager
def open_array_writer(
    path: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows of shape `[row_count, *row_shape]` to a new `.npy` file."""
    row_count = 0
    with path.open("wb") as file:

        def write_header() -> None:
            # NumPy pads the header, so its length does not depend on the row count.
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (row_count, *row_shape)}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)

        def append_rows(chunk: np.ndarray) -> None:
            nonlocal row_count
            file.write(np.ascontiguousarray(chunk, dtype).data)
            row_count += len(chunk)

        write_header()
        yield append_rows
        write_header()


def read_array_rows(path: Path, start: int, stop: int) -> np.ndarray:
    """Return a copy of the rows `start:stop`. The file is unmapped at once, so its pages do not stay resident."""
    return np.array(map_array(path)[start:stop])


def iterate_chunks(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Yield all rows of a `.npy` file as (index of the first row, up to `CHUNK_ROW_COUNT` rows)."""
    for start in range(0, len(map_array(path)), CHUNK_ROW_COUNT):
        yield start, read_array_rows(path, start, start + CHUNK_ROW_COUNT)
