"""Processes that run a function as the ranks of torch.distributed, and what tests run on them. Ray is not imported."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.merge import merge_options
from dlsm.engine.runtime.distributed import DistributedContext, join_file_store_group
from dlsm.engine.training.runtime import TrainingRuntime
from dlsm.engine.training.trainer import STEPS_PER_CHECK
from dlsm.engine.workflows.create_run import RunRequest, create_run
from dlsm.engine.workflows.fit import fit_run

TIMEOUT_SECONDS = 900  # Ends a hung test. A cold start also compiles kernels.
_rank_processes = []  # Kept until the interpreter exits, since loading the kernels takes longer than most tests.


def run_on_ranks(world_size, function, *arguments, backend="gloo", **options):
    """Return each rank's `function(distributed, *arguments, **options)`."""
    while len(_rank_processes) < world_size:
        _rank_processes.append(ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")))
    with tempfile.TemporaryDirectory() as directory:
        group = (str(Path(directory, "store")), backend, world_size)
        futures = [
            process.submit(_run_as_rank, rank, *group, dict(os.environ), function, arguments, options)
            for rank, process in enumerate(_rank_processes[:world_size])
        ]
        errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise ExceptionGroup("ranks failed", errors)
    return [future.result() for future in futures]


def _run_as_rank(rank, store_path, backend, world_size, environment, function, arguments, options):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    join_file_store_group(store_path, backend, rank, world_size, TIMEOUT_SECONDS)
    try:
        return function(DistributedContext(is_distributed=True), *arguments, **options)
    finally:
        dist.destroy_process_group()


def create_untrained_run(edges, output_directory, **options):
    """Create an untrained run from the keywords of `dlsm.train`."""
    merged = merge_options(None, None, options)
    create_run(output_directory, RunRequest(edges=edges, settings=merged.settings, graph_options=merged.graph_options))
    return RunDirectory(output_directory)


def train_rank(distributed, location, device="cpu", stop_at=None):
    """Return the run's summary, or None after an interrupt on the last rank at step `stop_at`."""
    check_count = 0

    def is_interrupted():
        nonlocal check_count
        check_count += 1
        is_last_rank = distributed.rank == distributed.world_size - 1
        return stop_at is not None and is_last_rank and STEPS_PER_CHECK * check_count >= stop_at

    runtime = TrainingRuntime(device=torch.device(device), distributed=distributed, is_interrupted=is_interrupted)
    try:
        return fit_run(RunDirectory(location), runtime)
    except KeyboardInterrupt:
        return None


def read_result_files(location):
    """Return the bytes of each file of a finished run's model and embeddings."""
    run = RunDirectory(location)
    directories = (run.fetch_directory(name) for name in ("model", "embeddings"))
    return {path.name: path.read_bytes() for directory in directories for path in directory.iterdir()}
