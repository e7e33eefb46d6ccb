"""Parallel CPU tasks on Ray, and outputs that such tasks write as a directory of Parquet parts."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from dlsm.engine.config.resources import resolve_resources
from dlsm.engine.errors import DlsmError
from dlsm.engine.io.writers.tables import write_table
from dlsm.engine.storage.atomic import write_directory_atomically
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import LockToken, acquire_lock
from dlsm.engine.storage.paths import StrPath
from dlsm.launch.ray_launcher.cluster import connect_cluster
from dlsm.launch.ray_launcher.shared_storage import check_outside_job_directory, check_shared_storage

SUCCESS_MARKER = "_SUCCESS"

type BatchReader = Callable[[slice], Iterable[pa.RecordBatch]]
type TaskHandle = Any  # Ray's reference to the result of a task, or its generator of such references.


def map_tasks[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], cluster_timeout: float
) -> list[Result]:
    """Return `function(item)` for each item, computed by one-CPU Ray tasks. Ray repeats the task of a lost worker.

    The tasks start as soon as one CPU is free, and the waiting ones make an autoscaler add nodes.

    Raises:
        DlsmError: A task raised it, or the cluster had no CPU for `cluster_timeout` seconds.
    """
    # `ray.remote` rejects a `partial`.
    with _submit_tasks(lambda item: function(item), items, cluster_timeout) as (references, wait_for_task):
        import ray

        pending_references = list(references)
        while pending_references:
            finished_reference = wait_for_task(pending_references)
            ray.get(finished_reference)  # Raises the first error without waiting for the other tasks.
            pending_references.remove(finished_reference)
        return ray.get(references)


def stream_tasks[Item, Result](
    function: Callable[[Item], Iterable[Result]], items: Sequence[Item], cluster_timeout: float
) -> Iterator[Result]:
    """Yield the results of `function(item)` for each item, in order. Tasks and errors are as in `map_tasks`.

    The driver holds one result at a time. The others wait in Ray's object store, which spills to disk.
    """

    def generate_results(item: Item) -> Iterator[Result]:
        yield from function(item)

    with _submit_tasks(generate_results, items, cluster_timeout) as (generators, wait_for_task):
        import ray

        for generator in generators:
            while (reference := next(wait_for_task([generator]), None)) is not None:
                yield ray.get(reference)


@contextmanager
def _submit_tasks[Item](
    function: Callable[[Item], object], items: Sequence[Item], cluster_timeout: float
) -> Iterator[tuple[list[TaskHandle], Callable[[list[TaskHandle]], TaskHandle]]]:
    """Yield a handle for each item's task, and a function that waits until one of some handles is ready.

    On exit, unfinished tasks are canceled and Ray's errors are translated.
    """
    resources = resolve_resources(device="cpu", workers=f"1:{len(items)}", threads=1, cluster_timeout=cluster_timeout)
    with connect_cluster(resources) as cluster, cluster.start_nodes() as request:
        import ray

        from dlsm.launch.ray_launcher.autoscaling import POLL_SECONDS, list_nodes, make_timeout_error

        def wait_for_task(handles: list[TaskHandle]) -> TaskHandle:
            last_capacity_time = time.monotonic()
            while not (ready_handles := ray.wait(handles, timeout=POLL_SECONDS)[0]):
                if request.count_capacity(list_nodes()):
                    last_capacity_time = time.monotonic()
                elif time.monotonic() - last_capacity_time > cluster_timeout:
                    raise make_timeout_error(request, cluster_timeout)
            return ready_handles[0]

        task: Any = ray.remote(function)
        handles = [task.remote(item) for item in items]
        try:
            yield handles, wait_for_task
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, DlsmError | OSError):
                raise error.cause from None
            raise
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError):
            raise DlsmError("Ray lost a task's worker repeatedly; see Ray's logs, and repeat the command.") from None
        finally:
            # Ray aborts the driver if a task is canceled just as it finishes, so finished tasks must be left alone.
            completions = [each.completed() if isinstance(each, ray.ObjectRefGenerator) else each for each in handles]
            _, unfinished = ray.wait(completions, num_returns=len(completions), timeout=0, fetch_local=False)
            for reference in unfinished:
                ray.cancel(reference, force=True)


def write_parquet_parts(
    out: StrPath, read_batches: BatchReader, item_count: int, worker_count: int, cluster_timeout: float
) -> list[int]:
    """Write the new directory `out` with a Parquet part per task, and return each part's row count.

    Args:
        read_batches: Returns the rows for a range of the `item_count` items. It is pickled and called on a worker, so
            it must open the run by its location.

    Raises:
        DlsmError: `out` exists or does not end in .parquet, or a worker cannot see it. See also `map_tasks`.
    """
    storage = Storage(out)
    if not storage.name.rstrip("/").lower().endswith(".parquet"):
        raise DlsmError(f"`workers={worker_count}` writes only Parquet, and {storage.name} does not end in .parquet.")
    check_outside_job_directory(out)
    part_count = max(1, min(worker_count, item_count))
    bounds = [item_count * index // part_count for index in range(part_count + 1)]
    parts = [(f"part-{index:05}.parquet", slice(*pair)) for index, pair in enumerate(pairwise(bounds))]
    with _stage_directory(storage) as (directory, token):
        return map_tasks(partial(_write_part, directory.location, token, read_batches), parts, cluster_timeout)


@contextmanager
def _stage_directory(storage: Storage) -> Iterator[tuple[Storage, LockToken]]:
    """Yield a locked directory that becomes `storage` on success. In an object store, a marker shows completion."""
    exists_error = DlsmError(f"{storage.name} already exists; remove it or choose another name.")
    if storage.is_remote:
        with acquire_lock(storage) as token:
            if not storage.is_unused(SUCCESS_MARKER):
                raise exists_error
            with storage.begin_upload():
                yield storage, token
                storage.write_bytes(SUCCESS_MARKER, b"")
        return
    if not storage.is_unused(SUCCESS_MARKER):
        raise exists_error
    with write_directory_atomically(storage.location) as path, acquire_lock(Storage(path)) as token:
        yield Storage(path), token


def _write_part(location: str, token: LockToken, read_batches: BatchReader, part: tuple[str, slice]) -> int:
    name, item_range = part
    storage = Storage(location)
    check_shared_storage(storage, token)
    with storage.stage_file(name) as path:
        return write_table(path, read_batches(item_range))
