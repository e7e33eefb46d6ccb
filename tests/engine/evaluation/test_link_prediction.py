import numpy as np
import pytest

import dlsm
from dlsm import DlsmError
from dlsm.engine.artifacts.run_directory import RunDirectory
from tests.support.graphs import generate_edges

NODE_COUNT = 200
EDGES = np.random.default_rng(0).permutation(generate_edges(NODE_COUNT, 2400))
NEW_EDGES, TRAINING_EDGES = EDGES[:200], EDGES[200:]
OPTIONS = {"steps": 30, "batch_edges": 512, "validations": 1, "progress": False, "device": "cpu"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return dlsm.train(TRAINING_EDGES, tmp_path_factory.mktemp("run"), test_fraction=0, **OPTIONS)


@pytest.fixture(scope="module")
def metrics(run):
    return run.evaluate(NEW_EDGES)


def test_edges_without_labels_get_sampled_non_edges(metrics):
    assert metrics["auc"] > 0.8
    assert (metrics["skipped_training_edges"], metrics["skipped_unknown_ids"]) == (0, 0)


def test_training_edges_and_unknown_ids_are_skipped_and_counted(run, metrics):
    is_training_edge = RunDirectory(run.path).split.train.has_edges(*TRAINING_EDGES.T)
    pairs = np.concatenate([TRAINING_EDGES[is_training_edge][:500], NEW_EDGES, [(1, 999), (999, 1)]])
    assert run.evaluate(pairs, unknown_ids="skip") == metrics | {
        "skipped_training_edges": 500,
        "skipped_unknown_ids": 2,
    }
    with pytest.raises(DlsmError, match=r"no node '?999"):
        run.evaluate(pairs)
    with pytest.raises(DlsmError, match="500 are training edges"):
        run.evaluate(pairs[:500])


def test_a_run_without_test_pairs_asks_for_pairs(run):
    with pytest.raises(DlsmError, match="has no test pairs"):
        run.evaluate()


def test_recall_is_close_to_that_of_recommend(run, metrics):
    """They differ only because `recommend` also sees the validation edges."""
    for scorer, measured in (("ranker", metrics), ("embedding", metrics["embedding"])):
        table = run.recommend(scorer=scorer)
        listed = set(zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True))
        hits = [edge in listed for edge in map(tuple, NEW_EDGES.tolist())]
        counts = np.bincount(NEW_EDGES[:, 0])
        recall = np.mean(np.bincount(NEW_EDGES[:, 0], hits)[counts > 0] / counts[counts > 0])
        assert measured["recall@10"] == pytest.approx(recall, abs=0.06)
    assert metrics["recall@10"] > 3 * metrics["baselines"]["popularity"]["recall@10"]


def test_list_metrics_follow_k(run):
    metrics = run.evaluate(NEW_EDGES, k=10**6)
    for lists in (metrics, metrics["embedding"], *metrics["baselines"].values()):
        assert (lists["recall@1000000"], lists["coverage@1000000"]) == (1, 1)


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_every_metric_is_at_chance_on_a_random_graph(is_symmetric, tmp_path):
    edges = np.random.default_rng(1).integers(NODE_COUNT, size=(2000, 2))
    edges = np.concatenate([edges, edges[:, ::-1]]) if is_symmetric else edges
    metrics = dlsm.train(edges, tmp_path, test_fraction=0.2, **OPTIONS).evaluate()
    assert metrics["auc"] == pytest.approx(0.5, abs=0.07)
    assert len(metrics["baselines"]) == 3
    for lists in (metrics, metrics["embedding"], *metrics["baselines"].values()):
        assert lists["recall@10"] == pytest.approx(10 / NODE_COUNT, abs=0.04)
