import logging
from contextlib import closing

import numpy as np
import pytest
import scipy.sparse
import torch

import dlsm
from dlsm.engine.sampling.registry import SAMPLERS
from dlsm.engine.training.step import TrainingStep
from dlsm.engine.training.step_runners import WARMUP_STEP_COUNT, build_step_runner
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.models import ATTRIBUTES, EDGES, FEATURES, compute_scores, train_model

pytestmark = pytest.mark.gpu
METRICS = ("auc", "ap", "mrr", "direction")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_gpu_run_learns_and_both_devices_read_it_alike(sampler, tmp_path, caplog):
    run = train_model(tmp_path, sampler=sampler, steps=100, device="cuda", ranker=True)
    on_cpu = dlsm.load(tmp_path, "cpu")
    assert run.summary["backend"] == "triton"
    assert "capture failed" not in caplog.text
    gpu_metrics, cpu_metrics = run.evaluate(), on_cpu.evaluate()
    assert gpu_metrics["auc"] > 0.85
    assert [gpu_metrics[name] for name in METRICS] == pytest.approx([cpu_metrics[name] for name in METRICS], abs=2e-3)
    assert compute_scores(run, EDGES) == pytest.approx(compute_scores(on_cpu, EDGES), abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"model": "lgvg"}, {"model": "vgae"}, {"model": "gravity"}, {"preset": "paper"}, {"encoder": "sage"}],
    ids=str,
)
def test_other_models_learn_on_a_gpu(options, tmp_path, caplog):
    assert train_model(tmp_path, steps=150, device="cuda", **options).evaluate()["auc"] > 0.8
    assert "capture failed" not in caplog.text


@pytest.mark.parametrize("make_matrix", [np.asarray, scipy.sparse.csr_array])
def test_graph_and_table_stay_on_the_host_if_they_do_not_fit(make_matrix, tmp_path, monkeypatch, caplog):
    options = ATTRIBUTES | {"sampler": "subgraph", "features": make_matrix(FEATURES), "table": True, "device": "cuda"}
    expected = train_model(tmp_path / "device", **options).evaluate()["auc"]
    monkeypatch.setattr("dlsm.engine.runtime.device.USABLE_MEMORY_FRACTION", 0)
    with caplog.at_level(logging.INFO, "dlsm"):
        assert train_model(tmp_path / "host", **options).evaluate()["auc"] == pytest.approx(expected, abs=0.01)
    assert "pinned host memory" in caplog.text


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_step_never_waits_for_the_gpu(sampler, tmp_path):
    step = make_training_step(build_graph(tmp_path, generate_edges(3000, 30_000)), "cuda", sampler=sampler)
    with closing(build_step_runner(step)) as runner:
        for index in range(WARMUP_STEP_COUNT + 1):
            runner.run_step(index, 0.0)
        assert runner.graph is not None
        previous_weights = step.state.optimizer.weights.clone()
        torch.cuda.set_sync_debug_mode("error")
        try:
            runner.run_step(WARMUP_STEP_COUNT + 1, 0.0)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(step.state.optimizer.weights, previous_weights)


def test_failed_capture_falls_back_to_eager_steps(tmp_path, monkeypatch, caplog):
    update_weights = TrainingStep.update_weights

    def update_unless_capturing(*arguments):
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("operation not permitted when stream is capturing")
        update_weights(*arguments)

    monkeypatch.setattr(TrainingStep, "update_weights", update_unless_capturing)
    assert train_model(tmp_path, device="cuda", steps=100).evaluate()["auc"] > 0.85
    assert "capture failed (operation not permitted" in caplog.text
