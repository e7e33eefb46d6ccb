"""What the released version stored opens with the same results. These tests use the documented interface only."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import dlsm

ARTIFACTS = Path(__file__).parent / "format_1"
EXPECTED = json.loads((ARTIFACTS / "expected.json").read_text())
# Training amplifies the rounding differences between processors and library versions.
TRAINING_TOLERANCE = 2e-3


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ARTIFACTS, tmp_path / "artifacts"))


def read_losses(run_directory):
    return [json.loads(line)["loss"] for line in Path(run_directory, "log.jsonl").read_text().splitlines()]


def train(edges, run_directory, options):
    return dlsm.train(edges, run_directory, **options | {"progress": False, "device": "cpu", "workers": 1})


@pytest.mark.parametrize("name", EXPECTED["finished_runs"])
def test_finished_run_gives_the_recorded_results(name):
    expected = EXPECTED["finished_runs"][name]
    run = dlsm.load(name, "cpu")
    assert {key: run.summary[key] for key in expected["summary"]} == expected["summary"]
    np.testing.assert_allclose(run.score("pairs.csv")["score"], expected["scores"], rtol=1e-4, atol=1e-4)
    assert run.recommend(["n3", "n77"], k=3)["target"].to_pylist() == expected["recommendations"]
    metrics = run.evaluate()
    assert {key: metrics[key] for key in expected["metrics"]} == pytest.approx(expected["metrics"], abs=2e-3)
    if "new_node" in expected:
        new_features = {"features": "new_features.csv"} if "features" in expected["options"] else {}
        position = run.embed("new_edges.csv", **new_features)["z"].to_pylist()[0]
        np.testing.assert_allclose(position, expected["new_node"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", EXPECTED["finished_runs"])
def test_repeating_the_training_command_accepts_the_finished_run(name):
    expected = EXPECTED["finished_runs"][name]
    run = train(expected["edges"], name, expected["options"])
    assert run.summary["resumed_from_step"] == expected["summary"]["steps"]
    np.testing.assert_allclose(run.score("pairs.csv")["score"], expected["scores"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", EXPECTED["interrupted_runs"])
def test_checkpoint_resumes_to_the_recorded_results(name):
    expected = EXPECTED["interrupted_runs"][name]
    run = train(expected["edges"], name, expected["options"])
    assert run.summary["resumed_from_step"] == 10
    np.testing.assert_allclose(read_losses(name), expected["losses"], rtol=TRAINING_TOLERANCE)
    np.testing.assert_allclose(run.score("pairs.csv")["score"], expected["scores"], atol=10 * TRAINING_TOLERANCE)


@pytest.mark.parametrize("name", EXPECTED["loss_curves"])
def test_seeded_training_follows_the_recorded_loss_curve(name):
    expected = EXPECTED["loss_curves"][name]
    train("edges.csv", "new-run", expected["options"])
    np.testing.assert_allclose(read_losses("new-run"), expected["losses"], rtol=TRAINING_TOLERANCE)


def test_prepared_graph_trains_with_its_features_and_labels():
    data = train("graph", "new-run", {"steps": 2}).to_pyg()
    expected = dlsm.load("dlsm-features", "cpu").to_pyg()
    assert data.node_id == expected.node_id == [f"n{node}" for node in range(120)]
    for name in "edge_index", "x", "y":
        assert data[name].equal(expected[name])


def test_preparing_the_same_input_accepts_the_prepared_graph():
    graph = dlsm.prepare("edges.csv", "graph", nodes="nodes.txt", features="features.csv", labels="labels.csv")
    assert graph.counts == json.loads((ARTIFACTS / "graph" / "graph.json").read_text())["counts"]


def test_export_equals_the_recorded_export():
    dlsm.load("dlsm", "cpu").export("new.parquet")
    assert pq.read_table("new.parquet").equals(pq.read_table("dlsm.parquet"), check_metadata=True)


@pytest.mark.parametrize("command", EXPECTED["flags"])
def test_command_keeps_its_flags(command):
    help_text = subprocess.check_output([sys.executable, "-m", "dlsm", command, "--help"], text=True)
    assert set(EXPECTED["flags"][command]) <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", help_text))
