"""Updating a run with new edges."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dlsm
from bench.update import measure_mean_cosine
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.training import trainer
from dlsm.launch import training
from dlsm.launch.cli.main import main
from tests.support.edge_sets import get_edge_set, get_edge_weights
from tests.support.graphs import GROUP_SIZE, generate_edges, make_edge_table
from tests.support.ranks import run_on_ranks, train_rank

RELEASED_RUNS = Path(__file__).parents[2] / "compatibility/format_1"
OPTIONS = {"device": "cpu", "progress": False}
SETTINGS = {"steps": 30, "validations": 1, "ranker": False, **OPTIONS}
NODE_COUNT = 200
EDGES = np.random.default_rng(0).permutation(generate_edges(NODE_COUNT, 2500))
NEW_NODES = np.arange(0, NODE_COUNT, GROUP_SIZE) + 7
IS_NEW = np.isin(EDGES, NEW_NODES).any(1) | (np.arange(len(EDGES)) < 60)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent") / "run"
    return dlsm.train(make_edge_table(EDGES[~IS_NEW]), directory, sampler="subgraph", batch_edges=256, **SETTINGS)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_edge_table(EDGES[IS_NEW]).to_pandas()[["target", "source"]].to_csv("new.csv", index=False)


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_positions(run):
    table = run.embeddings(["z"])
    return dict(zip(table["id"].to_pylist(), table["z"].to_numpy(), strict=True))


def test_command_merges_and_keeps_the_coordinates_and_the_parent(parent, capsys):
    parent_files = read_tree(parent.path)
    main(["update", str(parent.path), "new.csv", "--out", "new", "--no-progress", "--device", "cpu", "--json"])
    run = RunDirectory("new")
    assert json.loads(capsys.readouterr().out) == run.summary and 1 < run.summary["steps"] <= 30
    assert read_tree(parent.path) == parent_files
    assert run.parent == {"id": RunDirectory(parent.path).manifest["id"], "location": str(parent.path)}
    assert get_edge_set(run.graph) == set(map(tuple, EDGES.tolist()))
    assert not Path("new/initial").exists()
    assert 0.95 < measure_mean_cosine(parent.path, Path("new")) < 0.9999

    positions = read_positions(dlsm.load("new"))
    groups = np.array([positions[node] for node in range(NODE_COUNT)]).reshape(-1, GROUP_SIZE, len(positions[0]))
    centers = np.delete(groups, 7, axis=1).mean(1)
    nearest_centers = np.linalg.norm(groups[:, 7, None] - centers, axis=2).argmin(1)
    assert nearest_centers.tolist() == list(range(len(NEW_NODES)))


@pytest.mark.parametrize("text", ["", "source,target\n", "source,target\n{},{}\n".format(*EDGES[~IS_NEW][0])])
def test_update_without_a_change_keeps_every_embedding(parent, text):
    Path("new.csv").write_text(text)
    assert dlsm.update(parent, "new.csv", "new", **OPTIONS).embeddings().equals(parent.embeddings())


def test_new_sources_leave_the_targets_of_a_bipartite_graph_unchanged():
    edges = pd.DataFrame(EDGES, columns=["user", "item"])
    old_run = dlsm.train(edges, "old", **SETTINGS | {"steps": 2})
    new_run = dlsm.update("old", edges[:1], "new", nodes=pd.DataFrame({"user": [-1, -2]}), **OPTIONS)
    old_table = old_run.embeddings(["z"]).to_pandas()
    new_table = new_run.embeddings(["z"]).to_pandas()
    assert new_table.query("id < 0")["side"].tolist() == ["source"] * 2
    np.testing.assert_allclose(np.stack(new_table.query("id >= 0")["z"]), np.stack(old_table["z"]), atol=1e-5)


def test_table_with_times_and_weights_gets_a_later_split_and_a_ranker():
    rows = pd.DataFrame(EDGES, columns=["user", "item"]).assign(count=2, timestamp=1.7e9 + np.arange(len(EDGES)))
    dlsm.train(rows[:1500], "old", **SETTINGS | {"steps": 2, "ranker": True})
    new_rows = pd.concat([rows[1490:1600], rows[:1].assign(timestamp=1.8e9)])
    new_run = dlsm.update("old", new_rows[["timestamp", "item", "count", "user"]], "new", **OPTIONS)
    shutil.rmtree("old")
    run = RunDirectory("new")
    assert get_edge_weights(run.graph) == dict.fromkeys(map(tuple, EDGES[:1600].tolist()), 2) | {tuple(EDGES[0]): 4}
    assert run.split.is_temporal and run.split.train.edge_count == 1600 - 160 - 80
    user, item = EDGES[1599].tolist()
    assert item not in new_run.recommend(user, k=NODE_COUNT, scorer="ranker")["target"].to_pylist()


@pytest.mark.parametrize("name", ["dlsm-features", "dlsm-paper", "dlsm-two-workers", "lgvg", "vgae", "gravity"])
def test_released_run_is_updated(name, monkeypatch):
    monkeypatch.setattr("dlsm.engine.workflows.fit.build_retriever", lambda *arguments: None)
    features = RELEASED_RUNS / "new_features.csv" if "features" in name else None
    run = dlsm.update(RELEASED_RUNS / name, RELEASED_RUNS / "new_edges.csv", "new", features=features, **OPTIONS)
    assert run.embeddings()["id"].to_pylist() == [
        *dlsm.load(RELEASED_RUNS / name).embeddings()["id"].to_pylist(),
        "new",
    ]
    assert measure_mean_cosine(RELEASED_RUNS / name, run.path) > 0.98
    assert RunDirectory("new").graph.label_names == RunDirectory(RELEASED_RUNS / name).graph.label_names


def test_labels_add_a_class_to_the_classifier(monkeypatch):
    monkeypatch.setattr("dlsm.engine.workflows.fit.build_retriever", lambda *arguments: None)
    old_run = dlsm.load(RELEASED_RUNS / "lgvg-x-undirected")
    run = dlsm.update(old_run, [("n1", "n77")], "new", labels={"n1": "added"}, steps=1, **OPTIONS)
    assert run.metadata["classes"] == [*old_run.metadata["classes"], "added"]
    old_classes, classes = (np.stack(each.embeddings()["class_probabilities"].to_numpy()) for each in (old_run, run))
    assert (classes[:, :-1].argmax(1) == old_classes.argmax(1)).mean() > 0.95


def test_killed_update_resumes_without_its_parent(parent, monkeypatch):
    expected = dlsm.update(parent, "new.csv", "expected", steps=20, **OPTIONS)
    shutil.copytree(parent.path, "old")
    for last_step in (10, 20):  # Before any checkpoint, and after that of step 10.

        def fail_at_last_step(self, loss, last_step=last_step):
            if self.progress.step == last_step:
                raise SystemExit

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(trainer.Trainer, "_check_finite", fail_at_last_step)
            dlsm.update("old", "new.csv", "new", steps=20, checkpoint_seconds=0, **OPTIONS)
        shutil.rmtree("old", ignore_errors=True)
    with pytest.raises(dlsm.DlsmError, match="has not finished"):
        dlsm.update("new", "new.csv", "newer")
    run = dlsm.update("old", "new.csv", "new", steps=20, **OPTIONS)
    assert run.summary["resumed_from_step"] == 10 and run.embeddings().equals(expected.embeddings())


def test_two_ranks_update_like_one(parent, monkeypatch):
    expected = dlsm.update(parent, "new.csv", "expected", steps=10, **OPTIONS)
    monkeypatch.setattr(training, "train_locally", lambda run, *_: run_on_ranks(2, train_rank, run.path))
    run = dlsm.update(parent, "new.csv", "new", steps=10, **OPTIONS)
    assert run.summary["workers"] == 2 and measure_mean_cosine(expected.path, run.path) > 0.98


def test_output_must_not_be_the_parent_or_another_run(parent):
    Path("link").symlink_to(parent.path)
    for out in (parent.path, parent.path / "next", "link"):
        with pytest.raises(dlsm.DlsmError, match="the run to update"):
            dlsm.update(parent, "new.csv", out, overwrite=True)
    shutil.copytree(parent.path, "new")
    with pytest.raises(dlsm.DlsmError, match="is not an update of"):
        dlsm.update(parent, "new.csv", "new")

    edges = make_edge_table(EDGES[IS_NEW])
    dlsm.update(parent, edges, "new", steps=1, overwrite=True, **OPTIONS)
    assert dlsm.update(parent, edges, "new", steps=1).summary["resumed_from_step"] == 1
    with pytest.raises(dlsm.DlsmError, match="`steps=1`"):
        dlsm.update(parent, edges, "new")
    with pytest.raises(dlsm.DlsmError, match="other data"):
        dlsm.update(parent, edges[1:], "new", steps=1)
