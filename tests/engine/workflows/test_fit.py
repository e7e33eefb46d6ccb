"""Recovery from interrupts and failures, and refusal of jobs that cannot fit."""

import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import dlsm
from dlsm.engine.artifacts import sharded_array
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import LockToken
from dlsm.engine.training import resource_estimate
from dlsm.engine.training.runtime import TrainingRuntime
from dlsm.engine.workflows.fit import fit_run
from tests.support.graphs import build_graph, generate_edges
from tests.support.ranks import create_untrained_run, read_result_files, run_on_ranks, train_rank

SETTINGS = {"sampler": "subgraph", "steps": 60, "batch_edges": 512, "smoothing": 3, "hidden": 16, "ranker": False}
KILL_DURING_WRITE = """
import os, signal, sys
import dlsm
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.storage import atomic
from tests.support.ranks import train_rank

def truncate_and_die(path):
    if sys.argv[2] in path.name:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

atomic._sync_to_disk = truncate_and_die
"""


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("graph"), generate_edges(3001, 20_000))


@pytest.fixture(scope="module")
def uninterrupted_run(graph, tmp_path_factory):
    path = create_untrained_run(graph.path, tmp_path_factory.mktemp("uninterrupted"), **SETTINGS).path
    run_on_ranks(2, train_rank, path)
    return path


@pytest.fixture(scope="module")
def original_interrupted_run(graph, tmp_path_factory):
    path = create_untrained_run(graph.path, tmp_path_factory.mktemp("interrupted"), **SETTINGS).path
    assert run_on_ranks(2, train_rank, path, stop_at=30) == [None, None]
    return path


@pytest.fixture
def interrupted_run(original_interrupted_run, tmp_path):
    """A run with a checkpoint of two ranks at step 30."""
    return shutil.copytree(original_interrupted_run, tmp_path / "interrupted")


def fit_on_cpu(path, distributed=None, **options):
    runtime = TrainingRuntime(device=torch.device("cpu"), distributed=distributed or DistributedContext(), **options)
    return fit_run(RunDirectory(path), runtime)


def assert_resumes_to_the_same_bytes(interrupted_run, uninterrupted_run):
    assert run_on_ranks(2, train_rank, interrupted_run)[0]["resumed_from_step"] == 30
    assert read_result_files(interrupted_run) == read_result_files(uninterrupted_run)


@pytest.mark.parametrize("world_size", [1, 3])
def test_run_resumes_on_another_number_of_workers(interrupted_run, uninterrupted_run, world_size):
    summary = run_on_ranks(world_size, train_rank, interrupted_run)[0]
    assert (summary["resumed_from_step"], summary["steps"], summary["workers"]) == (30, 60, world_size)
    expected_auc = RunDirectory(uninterrupted_run).summary["validation"]["auc"]
    assert summary["validation"]["auc"] == pytest.approx(expected_auc, abs=0.02)


def train_until_disk_is_full(distributed, path, array_name):
    open_array_writer = sharded_array.open_array_writer

    def open_or_fail(file, *arguments):
        if distributed.rank == 1 and array_name in file.name:
            file.write_bytes(b"partial")
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_array_writer(file, *arguments)

    # Rank 0 fails when its peer disconnects, as it would under Ray.
    expected_error = OSError if distributed.rank == 1 else RuntimeError
    with mock.patch.object(sharded_array, "open_array_writer", open_or_fail), pytest.raises(expected_error):
        fit_on_cpu(path, distributed, checkpoint_interval=0 if array_name == "best" else None)


@pytest.mark.parametrize("array_name", ["best", "gamma"], ids=["checkpoint", "embeddings"])
def test_full_disk_on_one_rank_keeps_the_last_checkpoint(interrupted_run, uninterrupted_run, array_name):
    run_on_ranks(2, train_until_disk_is_full, interrupted_run, array_name)
    assert RunDirectory(interrupted_run).summary is None
    assert_resumes_to_the_same_bytes(interrupted_run, uninterrupted_run)


def kill_during_write(statement, run_path, file_name):
    """Execute `statement` in a process that is killed when it has written half of a file with `file_name`."""
    command = [sys.executable, "-c", KILL_DURING_WRITE + statement, run_path, file_name]
    assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -signal.SIGKILL


def test_kill_during_a_checkpoint_keeps_the_previous_one(interrupted_run, uninterrupted_run):
    kill_during_write("train_rank(DistributedContext(), sys.argv[1], stop_at=10)", interrupted_run, "best-")
    assert_resumes_to_the_same_bytes(interrupted_run, uninterrupted_run)


def test_kill_during_an_export_keeps_the_previous_one(uninterrupted_run, tmp_path):
    path = tmp_path / "nodes.parquet"
    dlsm.load(uninterrupted_run).export(path, ["z"])
    content = path.read_bytes()
    kill_during_write(f"dlsm.load(sys.argv[1]).export({str(path)!r})", uninterrupted_run, path.name)
    assert path.read_bytes() == content


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_damaged_checkpoint_file_is_named(interrupted_run, damage):
    paths = list((interrupted_run / "checkpoints" / "step-30").iterdir())
    if damage == "truncated":
        paths.append(interrupted_run / "checkpoints" / "latest.json")
    for path in paths:
        content = path.read_bytes()
        path.unlink()
        if damage == "truncated":
            path.write_bytes(content[:-4])
        with pytest.raises(dlsm.DlsmError, match=str(path.relative_to(interrupted_run))):
            fit_on_cpu(interrupted_run)
        path.write_bytes(content)


def test_run_that_lost_its_lock_writes_no_checkpoint(interrupted_run):
    storage = Storage(interrupted_run)
    with pytest.raises(dlsm.DlsmError, match="lost its lock"):
        fit_on_cpu(interrupted_run, checkpoint_interval=0, check_lock=lambda: LockToken("lock-0").check_held(storage))
    assert storage.list_names("checkpoints") == ["latest.json", "step-30"]
    assert json.loads(storage.read_bytes("checkpoints/latest.json"))["folder"] == "step-30"


def test_job_that_exceeds_the_memory_is_refused_with_the_estimate(interrupted_run, monkeypatch):
    run = RunDirectory(interrupted_run)
    run.graph.node_count = 10**8
    monkeypatch.setattr(resource_estimate, "get_memory_limit", lambda: 16 * 2**30)
    with pytest.raises(dlsm.DlsmError, match=r"needs about \d\d+\.\d GiB of memory on a machine that has 16.0"):
        fit_run(run, TrainingRuntime(device=torch.device("cpu"), distributed=DistributedContext()))
    assert resource_estimate.estimate_host_memory(run.config, run.graph, 32, local_world_size=1) < 16 * 2**30
    assert resource_estimate.estimate_host_memory(run.config, run.graph, 32, local_world_size=32) > 16 * 2**30


def test_disk_estimate_is_the_peak_usage(graph, interrupted_run, uninterrupted_run, tmp_path, monkeypatch):
    directories = interrupted_run / "checkpoints", uninterrupted_run / "model", uninterrupted_run / "embeddings"
    peak_bytes = sum(path.stat().st_size for directory in directories for path in directory.rglob("*.npy"))
    run = create_untrained_run(graph.path, tmp_path / "run", **SETTINGS)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0.95 * peak_bytes))
    with pytest.raises(dlsm.DlsmError, match=r"need about .* GiB of disk"):
        fit_on_cpu(run.path)
    assert not run.log_path.exists()
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1.05 * peak_bytes))
    assert fit_on_cpu(run.path)["steps"] == 60
