"""float32 arrays with one row per node, stored as one `.npy` file for each worker's range of rows."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.arrays import open_array_writer
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.manifest import make_corrupt_file_error

HEADER_BYTES = 128  # Of a .npy file with one or two dimensions.


@contextmanager
def open_shard_writer(
    storage: Storage, directory: str, name: str, row_range: slice, row_shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends rows to the shard for `row_range`. The file appears when the block ends."""
    with (
        storage.stage_file(f"{directory}/{name}-{row_range.start}-{row_range.stop}.npy") as path,
        open_array_writer(path, np.float32, row_shape) as append_rows,
    ):
        yield append_rows


class _Shard(NamedTuple):
    start: int
    stop: int
    file_name: str


class ShardedArray:
    """Reads the shards of one array. Each read maps a file anew, so that its pages do not stay resident.

    Raises:
        DlsmError: A shard is missing or truncated.
    """

    def __init__(self, run: RunDirectory, directory: str, name: str, row_shape: tuple[int, ...]) -> None:
        self.run = run
        self.row_shape = row_shape
        self.row_count = run.graph.node_count
        self._row_bytes = 4 * math.prod(row_shape)
        self._shards = []
        for file in run.storage.list_files(directory):
            if match := re.fullmatch(rf"{re.escape(name)}-(\d+)-(\d+)\.npy", file.base_name):
                shard = _Shard(int(match[1]), int(match[2]), f"{directory}/{file.base_name}")
                expected_bytes = HEADER_BYTES + (shard.stop - shard.start) * self._row_bytes
                if file.size != expected_bytes:
                    raise self._make_error(shard.file_name, f"it has {file.size} bytes instead of {expected_bytes}")
                if shard.start < shard.stop:
                    self._shards.append(shard)
        self._shards.sort()
        stops = [0, *(shard.stop for shard in self._shards)]
        starts = [*(shard.start for shard in self._shards), self.row_count]
        for gap_start, gap_stop in zip(stops, starts, strict=True):
            if gap_start != gap_stop:
                raise self._make_error(f"{directory}/{name}-{gap_start}-{gap_stop}.npy", FileNotFoundError())

    def read_range(self, row_range: slice) -> np.ndarray:
        """Return consecutive rows. An object store sends only those."""
        rows = np.empty((row_range.stop - row_range.start, *self.row_shape), np.float32)
        for shard in self._shards:
            start = max(shard.start, row_range.start)
            stop = min(shard.stop, row_range.stop)
            if start < stop:
                with self.run.storage.open_input(shard.file_name) as file:
                    file.seek(HEADER_BYTES + (start - shard.start) * self._row_bytes)
                    file.readinto(rows[start - row_range.start : stop - row_range.start].data.cast("B"))
        return rows

    def take(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return a copy of any rows, read from local copies of the shards that hold them."""
        indices = np.arange(*rows.indices(self.row_count)) if isinstance(rows, slice) else np.asarray(rows)
        indices = indices % self.row_count
        values = np.empty((*indices.shape, *self.row_shape), np.float32)
        for shard in self._shards:
            in_shard = (indices >= shard.start) & (indices < shard.stop)
            if in_shard.any():
                shape = (shard.stop - shard.start, *self.row_shape)
                mapped = np.asarray(
                    np.memmap(self.run.fetch_file(shard.file_name), np.float32, "r", HEADER_BYTES, shape)
                )
                if in_shard.all():
                    return mapped.take(indices - shard.start, 0)
                values[in_shard] = mapped.take(indices[in_shard] - shard.start, 0)
        return values

    def _make_error(self, file_name: str, cause: Exception | str) -> DlsmError:
        return make_corrupt_file_error(f"{self.run.storage.name}/{file_name}", cause)
