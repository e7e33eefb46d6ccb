import json
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch

import dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.sampling.registry import SAMPLERS
from dlsm.engine.training import step_runners
from dlsm.engine.training.schedule import compute_learning_rates
from dlsm.engine.training.step import TrainingStep
from dlsm.engine.training.validation import compute_selection_score
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.models import EDGES, NODE_COUNT, compute_scores, train_model
from tests.support.ranks import read_result_files


def call_before_step(monkeypatch, step_index, action):
    """Call `action(training_step)` once, before the zero-based `step_index` of this process."""
    update_weights = TrainingStep.update_weights
    counter = iter(range(10**6))

    def update_after_action(training_step, *arguments):
        if next(counter) == step_index:
            action(training_step)
        update_weights(training_step, *arguments)

    monkeypatch.setattr(TrainingStep, "update_weights", update_after_action)


def interrupt_process(_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_training_learns_planted_groups(sampler, tmp_path):
    run = train_model(
        tmp_path, generate_edges(300, 3000), sampler=sampler, steps=100, batch_edges=None, validations=None
    )
    assert run.evaluate()["auc"] > 0.88
    records = [json.loads(line) for line in (run.path / "log.jsonl").read_text().splitlines()]
    assert records[-1]["loss"] < records[0]["loss"]
    assert records[-1]["step"] == run.summary["steps"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_hub_points_at_its_leaves(sampler, tmp_path):
    star = np.array([(0, leaf) for leaf in range(1, 60)])
    run = train_model(tmp_path, star, sampler=sampler)
    assert (compute_scores(run, star) > compute_scores(run, star[:, ::-1])).all()


@pytest.mark.parametrize("edges", [[(i, j) for i in range(6) for j in range(6) if i != j], [(0, 1)]])
def test_complete_graph_and_single_edge_train(edges, tmp_path):
    assert np.isfinite(compute_scores(train_model(tmp_path, edges, steps=20, ranker=True), [(0, 1), (1, 0)])).all()


def test_isolated_nodes_share_one_embedding(tmp_path):
    run = train_model(tmp_path, nodes=list(range(NODE_COUNT + 3)), steps=20)
    scores = compute_scores(run, [(0, NODE_COUNT + offset) for offset in range(3)])
    assert len(set(scores)) == 1
    assert np.isfinite(scores).all()


def test_test_edges_do_not_reach_training(tmp_path):
    """Two inputs that differ only in their test edges give the same weights and table."""
    common_edges = EDGES[100:]
    valid = [(*pair, 1) for pair in common_edges[:50].tolist()] + [(node, node + 100, 0) for node in range(50)]
    models = []
    for name, test_edges in {"first": EDGES[:50], "second": EDGES[50:100]}.items():
        test = [(*pair, 1) for pair in test_edges.tolist()] + [(0, NODE_COUNT - 1, 0)]
        options = {"nodes": list(range(NODE_COUNT)), "valid": valid, "test": test, "smoothing": 3, "steps": 30}
        train_model(tmp_path / name, np.concatenate([common_edges, test_edges]), sampler="subgraph", **options)
        models.append({path.name: path.read_bytes() for path in (tmp_path / name / "model").iterdir()})
    assert models[0] == models[1]


def test_step_moves_only_the_rows_of_its_batch(tmp_path):
    graph = build_graph(tmp_path, generate_edges(5000, 20_000))
    step = make_training_step(graph, sampler="neighbor", batch_edges=16, hidden=8)
    initial_values = step.state.embedding_table.values.clone()
    inputs = step.prepare_inputs(step.derive_seeds(0))
    step.update_weights(inputs, torch.tensor([0.01, 0.1]))
    moved_rows = set((step.state.embedding_table.values != initial_values).any(1).nonzero().flatten().tolist())
    assert 16 < len(moved_rows) < 2500
    assert moved_rows <= set(inputs.batch.subgraph.node_indices.tolist())


def test_interrupted_run_resumes_to_the_uninterrupted_result(tmp_path, monkeypatch):
    train_model(tmp_path / "uninterrupted", dropout=0.2)
    call_before_step(monkeypatch, 25, interrupt_process)
    with pytest.raises(KeyboardInterrupt):
        train_model(tmp_path / "interrupted", dropout=0.2)
    with pytest.raises(dlsm.DlsmError, match="not finished"):
        dlsm.load(tmp_path / "interrupted")
    assert train_model(tmp_path / "interrupted", dropout=0.2).summary["resumed_from_step"] == 30
    assert read_result_files(tmp_path / "interrupted") == read_result_files(tmp_path / "uninterrupted")


@pytest.mark.parametrize("softmax_share", [0, 0.5])
def test_run_that_stops_early_in_its_first_interval_has_a_throughput(softmax_share, tmp_path, monkeypatch):
    options = {"steps": 100, "validations": 10, "patience": 1, "learning_rate": 0, "table_rate": 0}
    options["softmax_share"] = softmax_share
    call_before_step(monkeypatch, 3, interrupt_process)
    with pytest.raises(KeyboardInterrupt):
        train_model(tmp_path, **options)
    summary = train_model(tmp_path, **options).summary
    assert (summary["resumed_from_step"], summary["steps"], summary["best_step"]) == (10, 20, 10)
    assert 0 < summary["edges_per_second"] < np.inf


def test_finished_run_is_unchanged_and_other_data_or_settings_are_refused(tmp_path):
    train_model(tmp_path, steps=10)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
    assert train_model(tmp_path, steps=10).summary["resumed_from_step"] == 10
    with pytest.raises(dlsm.DlsmError, match="`dimensions"):
        train_model(tmp_path, steps=10, dimensions=8)
    with pytest.raises(dlsm.DlsmError, match="`out`"):
        train_model(tmp_path, EDGES[:, ::-1], steps=10)
    assert modification_times == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}


def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(tmp_path, monkeypatch):
    call_before_step(monkeypatch, 25, lambda step: step.state.embedding_table.values[3].fill_(torch.nan))
    with pytest.raises(dlsm.DlsmError, match=r"not finite at step 30.*checkpoint of step 20 is intact"):
        train_model(tmp_path, checkpoint_seconds=0)
    summary = train_model(tmp_path).summary
    assert summary["resumed_from_step"] == 20
    assert summary["validation"]["auc"] > 0.8


def test_gpu_memory_error_names_the_settings_and_keeps_the_checkpoint(tmp_path, monkeypatch):
    def raise_memory_error(_):
        raise torch.OutOfMemoryError

    call_before_step(monkeypatch, 15, raise_memory_error)
    with pytest.raises(dlsm.DlsmError, match="`batch_edges`"):
        train_model(tmp_path, checkpoint_seconds=0)
    assert train_model(tmp_path).summary["resumed_from_step"] == 10


def test_early_stopping_keeps_the_best_model(tmp_path, monkeypatch):
    def corrupt_weights(step):
        step.state.optimizer.weights.normal_(std=0.01)
        monkeypatch.setattr(step_runners, "compute_learning_rates", lambda *_: torch.zeros(2))

    call_before_step(monkeypatch, 40, corrupt_weights)
    run = train_model(tmp_path, steps=200, validations=20, patience=3)
    assert run.summary["best_step"] <= 40
    assert run.summary["steps"] == run.summary["best_step"] + 30
    valid = RunDirectory(tmp_path).split.valid
    node_ids = RunDirectory(tmp_path).graph.node_ids.to_numpy()
    pairs = np.stack([node_ids[valid.sources], node_ids[valid.targets], valid.labels], 1)
    assert run.evaluate(pairs)["auc"] == pytest.approx(run.summary["validation"]["auc"], abs=0.002)


def test_mrr_decides_once_auc_has_saturated():
    assert compute_selection_score({"auc": 0.999, "mrr": 0.966}) > compute_selection_score(
        {"auc": 0.9995, "mrr": 0.962}
    )
    assert compute_selection_score({"auc": 0.96, "mrr": 0.22}) < compute_selection_score({"auc": 0.97, "mrr": 0.21})


def test_max_seconds_ends_a_long_schedule(tmp_path):
    assert train_model(tmp_path, steps=10**7, max_seconds=0.2).summary["steps"] < 10**5


def test_embeddings_do_not_depend_on_the_chunk_size(tmp_path, monkeypatch):
    expected = compute_scores(train_model(tmp_path / "whole", steps=10), EDGES)
    monkeypatch.setattr("dlsm.engine.inference.layerwise.CHUNK_NODE_COUNTS", {"cpu": 37})
    assert compute_scores(train_model(tmp_path / "chunked", steps=10), EDGES) == pytest.approx(expected, abs=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_star_of_a_million_leaves_stays_within_memory(tmp_path):
    script = (
        "import dlsm, numpy as np, pathlib, sys; leaves = np.arange(1, 10**6 + 1);"
        "run = dlsm.train(np.stack([0 * leaves, leaves], 1), sys.argv[1], steps=10, smoothing=1, device='cpu');"
        "run.evaluate(); print(run.export(sys.argv[1] + '.parquet', ['z'])['nodes']);"
        "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    node_count, peak_kib = map(int, subprocess.check_output([sys.executable, "-c", script, tmp_path / "run"]).split())
    assert node_count == 10**6 + 1
    assert peak_kib < 2.5 * 2**20


def compute_loss_curve(step, step_count):
    """On the CPU there is no prefetch thread, since Triton's interpreter cannot run two kernels at once."""
    losses = []
    with closing(step_runners.build_step_runner(step)) as runner:
        for index in range(step_count):
            if step.device.type == "cuda":
                runner.run_step(index, 0.0)
            else:
                inputs = step.prepare_inputs(step.derive_seeds(index))
                step.update_weights(inputs, compute_learning_rates(step.config, index, 0.0))
            losses.append(step.collect_totals().loss)
    return losses


@pytest.mark.triton
@pytest.mark.parametrize("sampler", ["full", "subgraph"])
def test_triton_follows_the_loss_curve_of_numba(sampler, tmp_path, request):
    graph = build_graph(tmp_path, generate_edges(24, 120))
    widths = {"input_width": 16, "hidden": 16, "ladder": (4, 16), "dimensions": 16}
    settings = {"sampler": sampler, "dropout": 0, "batch_edges": 48, "fanout": 4, "steps": 10, "smoothing": 1, **widths}
    numba_step = make_training_step(graph, **settings)
    initial_values = numba_step.state.embedding_table.values.clone()
    expected = compute_loss_curve(numba_step, 8)
    triton_step = make_training_step(graph, request.getfixturevalue("triton_device"), **settings)
    triton_step.state.embedding_table.values.copy_(initial_values)  # A GPU has another random generator.
    assert compute_loss_curve(triton_step, 8) == pytest.approx(expected, rel=5e-3)
    assert min(expected[4:]) < expected[0]
