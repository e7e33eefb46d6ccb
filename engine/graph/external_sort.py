"""Sorting more records than fit in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from dlsm.engine.storage.arrays import map_array, read_array_rows

RUN_BYTE_COUNT = 1 << 26  # The size of the records that are sorted in memory at once.
SAMPLES_PER_RUN = 1 << 12


def sort_externally(
    batches: Iterable[np.ndarray], sort_records: Callable[[np.ndarray], np.ndarray], directory: Path
) -> Iterator[np.ndarray]:
    """Yield the records of `batches` in order, about `RUN_BYTE_COUNT` bytes at a time.

    Sorted runs are spilled below `directory`; then each key range is gathered from every run. The ranges come from a
    sample of the keys, so that the edges of a hub are partitioned too.

    Args:
        batches: Arrays of keys, or structured arrays with a field `key`.
        sort_records: Sorts an array that it may modify. It may drop records with equal keys.
    """
    with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
        run_paths: list[Path] = []
        samples = []
        buffered: list[np.ndarray] = []

        def sort_buffered() -> np.ndarray:
            records = np.concatenate(buffered)
            buffered.clear()
            return sort_records(records)

        def spill_run() -> None:
            run = sort_buffered()
            run_paths.append(Path(temp_directory, f"{len(run_paths)}.npy"))
            np.save(run_paths[-1], run)
            samples.append(_get_keys(run)[:: max(1, RUN_BYTE_COUNT // SAMPLES_PER_RUN // run.itemsize)].copy())

        for batch in batches:
            buffered.append(batch)
            if sum(each.nbytes for each in buffered) >= RUN_BYTE_COUNT:
                spill_run()
        if not run_paths:
            if buffered:
                yield sort_buffered()
            return
        if buffered:
            spill_run()
        bounds = np.sort(np.concatenate(samples))[::SAMPLES_PER_RUN]
        run_offsets = np.array([_find_range_offsets(path, bounds) for path in run_paths])
        for starts, stops in pairwise(run_offsets.T):
            yield sort_records(np.concatenate(list(map(read_array_rows, run_paths, starts, stops))))


def _get_keys(records: np.ndarray) -> np.ndarray:
    return records["key"] if records.dtype.names else records


def _find_range_offsets(run_path: Path, bounds: np.ndarray) -> np.ndarray:
    keys = _get_keys(map_array(run_path))
    return np.append(np.searchsorted(keys, bounds), len(keys))
