import time

import pytest

from bench import scale, scaling
from bench.timing import CommandMeasurement
from dlsm.engine.workflows import build_retriever
from dlsm.launch.cli.main import main
from tests.bench.running import run_benchmark


def test_scale_measures_each_stage_at_both_sizes(monkeypatch, capsys):
    def measure_in_process(*arguments):
        capsys.readouterr()
        start_time = time.perf_counter()
        main([str(argument) for argument in arguments])
        return CommandMeasurement(time.perf_counter() - start_time, 1.0, capsys.readouterr().out)

    monkeypatch.setattr(scale, "measure_dlsm", measure_in_process)
    monkeypatch.setattr(build_retriever, "MAX_TRAINING_LIST_COUNT", 500)
    results = run_benchmark(scale, "--nodes 2000 --edges 20000 --smoothing 1 --steps 20")
    commands = [row for row in results["stages"] if "peak GiB" in row]
    assert [(row["nodes"], row["stage"]) for row in commands] == [
        (node_count, name) for node_count in (200, 2000) for name in ("generate", "prepare", "train", "export")
    ]
    small_run, large_run = (row for row in commands if row["stage"] == "train")
    phases = [row["seconds"] for row in results["stages"] if row["nodes"] == 2000 and row["stage"].startswith("train:")]
    assert sum(phases) == pytest.approx(large_run["seconds"])
    assert min(phases) > 0
    assert large_run["steps"] == 20
    assert large_run["validation AUC"] > 0.7
    assert results["step_time_ratio"] == large_run["step ms"] / small_run["step ms"]


def test_projection_adds_transfer_and_latency_to_the_step():
    unsharded = scaling.StepMeasurement(1e-3, 10_000, 0, 0, True)
    nvlink, ethernet = scaling.project_scaling(unsharded, unsharded._replace(seconds=1.1e-3, bytes_sent=5e6))
    assert nvlink["step ms"] == pytest.approx(1.1 + 0.025 + 0.08)
    assert ethernet["step ms"] == pytest.approx(1.1 + 0.4 + 0.08)
    assert ethernet["speedup"] == pytest.approx(8 / 1.58)


@pytest.mark.gpu
def test_scaling_captures_a_rank_of_eight_on_a_gpu():
    unsharded, sharded, *_ = run_benchmark(scaling, "--device cuda --nodes 30000 --edges 200000 --steps 30")["measured"]
    assert unsharded["CUDA graph"]
    assert sharded["CUDA graph"]
    assert unsharded["bytes per edge"] == 0 < sharded["bytes per edge"]
