import json

import numpy as np
import pyarrow as pa
import pytest
import torch

import dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.retrieval import pipeline
from dlsm.engine.retrieval.budget import plan_budget
from dlsm.engine.retrieval.reranker import RULES
from dlsm.engine.retrieval.store import load_retriever
from dlsm.engine.training.ranker import select_method
from dlsm.engine.training.ranker_examples import collect_examples, iterate_training_examples
from dlsm.engine.workflows.build_retriever import build_retriever
from tests.support.graphs import generate_edges

CPU = torch.device("cpu")
NODE_COUNT = 200
OPTIONS = {"nodes": list(range(NODE_COUNT)), "steps": 10, "batch_edges": 512, "validations": 1, "progress": False}


def make_reciprocal_edges():
    """Return uniform edges, half of which have a reverse. The reverse edge is the only evidence for an edge."""
    edges = np.random.default_rng(0).integers(NODE_COUNT, size=(2000, 2))
    return np.concatenate([edges, edges[:1000, ::-1]])


def label_pairs(edges):
    non_edges = np.random.default_rng(2).integers(NODE_COUNT, size=(1, 2))
    return np.concatenate([np.c_[edges, np.ones(len(edges), int)], np.c_[non_edges, [0]]])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ranker_learns_to_follow_back_and_is_selected_by_validation(device, tmp_path):
    run = dlsm.train(make_reciprocal_edges(), tmp_path, device=device, **OPTIONS)
    manifest = json.loads((tmp_path / "retriever/retriever.json").read_text())
    recalls = manifest["validation_recalls"]
    assert manifest["method"] in ("network", "follow_back")
    assert recalls["network"] > max(0.9 * recalls["follow_back"], recalls["embedding"] + 0.1)
    metrics = run.evaluate()
    assert metrics["recall@10"] > 0.9 * metrics["baselines"]["follow_back"]["recall@10"]


def test_test_edges_do_not_change_the_ranker(tmp_path):
    edges = np.random.default_rng(1).permutation(generate_edges(NODE_COUNT, 2400))
    valid, test, training = label_pairs(edges[:100]), edges[100:300], edges[300:]
    options = OPTIONS | {"valid": valid, "device": "cpu"}
    dlsm.train(training, tmp_path / "without", test_fraction=0, **options)
    dlsm.train(np.concatenate([training, test]), tmp_path / "with", test=label_pairs(test), **options)
    first, second = (tmp_path / name / "retriever/retriever.safetensors" for name in ("without", "with"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("undirected", [False, True])
def test_no_feature_contains_its_label(undirected, tmp_path):
    """In a perfect matching of mutual edges, a masked pair has no path, no reverse edge and no degree left."""
    edges = np.arange(NODE_COUNT).reshape(-1, 2)
    dlsm.train(np.concatenate([edges, edges[:, ::-1]]), tmp_path, undirected=undirected, ranker=False, **OPTIONS)
    split = RunDirectory(tmp_path).split
    chunks = iterate_training_examples(split, plan_budget(split.train).features, 1000, CPU, np.random.default_rng(0))
    features, _ = collect_examples(chunks, 1000)
    assert len(features.sources) > 50
    np.testing.assert_allclose(features.source_values, 0, atol=1e-6)


def test_lists_through_the_index_match_exact_candidates(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    run = dlsm.train(generate_edges(NODE_COUNT, 2400), tmp_path, device="cpu", **OPTIONS)
    expected = run.recommend()["target"].to_numpy()
    monkeypatch.setattr(pipeline, "MIN_INDEXED_NODE_COUNT", 0)
    monkeypatch.delattr(pipeline.ExactSearch, "generate_candidates")
    assert np.mean(run.recommend()["target"].to_numpy() == expected) > 0.9


def test_run_that_exceeds_the_memory_gives_the_same_lists_without_an_index(tmp_path, monkeypatch):
    run = dlsm.train(generate_edges(NODE_COUNT, 2400), tmp_path, device="cpu", **OPTIONS)
    expected_lists, expected_metrics = run.recommend(), run.evaluate()
    monkeypatch.setattr(pipeline, "MIN_INDEXED_NODE_COUNT", 0)
    monkeypatch.setattr(pipeline, "get_memory_limit", lambda: 2**10)
    monkeypatch.setattr("dlsm.engine.runtime.device.MAX_RESIDENT_TENSOR_BYTES", 2**10)
    monkeypatch.delattr(pipeline.IndexSearch, "generate_candidates")
    monkeypatch.delattr(pipeline.EmbeddingScorer, "load_into_memory")
    reloaded_run = dlsm.load(tmp_path, device="cpu")
    assert reloaded_run.recommend()["target"] == expected_lists["target"]
    assert reloaded_run.evaluate() == expected_metrics


@pytest.mark.parametrize(("network_hit_count", "expected"), [(60, "network"), (49, "network"), (40, "popularity")])
def test_a_rule_is_selected_only_if_it_is_clearly_better(network_hit_count, expected):
    lists = torch.arange(100)
    recalls = dict.fromkeys(RULES, torch.zeros(100)) | {"popularity": (lists >= 50).float()}
    assert select_method(recalls | {"network": (lists < network_hit_count).float()}) == expected
    assert select_method(recalls) == "popularity"


def make_trending_table():
    """Return uniform sources, and targets from a range of 10 nodes that moves twice over all nodes."""
    random = np.random.default_rng(0)
    times = np.arange(3000)
    targets = (times * 2 * NODE_COUNT // len(times) + random.integers(10, size=len(times))) % NODE_COUNT
    sources = random.integers(NODE_COUNT, size=len(times))
    return pa.table({"source": sources, "target": targets, "time": 1_700_000_000 + 60 * times})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ranker_learns_recency_and_final_lists_follow_the_latest_edges(device, tmp_path):
    run = dlsm.train(make_trending_table(), tmp_path, device=device, test_fraction=0.1, **OPTIONS)
    targets = np.array(run.recommend(k=3)["target"].to_pylist(), int)
    # The next targets start at node 0 again. After the training edges alone they would be nodes 140 to 199.
    assert np.mean(targets < 60) > 0.8
    assert "recent_popularity" in run.evaluate()["baselines"]


def test_an_update_keeps_the_networks_only_for_the_same_features(tmp_path):
    dlsm.train(generate_edges(NODE_COUNT, 2400), tmp_path, device="cpu", **OPTIONS)
    run = RunDirectory(tmp_path)
    previous = load_retriever(run, CPU)
    previous.ranker.networks[0].output_layer.bias.fill_(7)
    for features, is_kept in ((previous.features, True), (previous.features._replace(rank=0), False)):
        build_retriever(run, CPU, previous=previous._replace(features=features))
        assert (load_retriever(run, CPU).ranker.networks[0].output_layer.bias.item() == 7) is is_kept


def test_a_rule_is_used_if_no_window_has_a_new_edge(tmp_path):
    """The training rows repeat the same 500 edges, and only the held-out edges are new."""
    edges = np.random.default_rng(0).permutation(generate_edges(50, 1500))
    rows = np.concatenate([np.tile(edges[:500], (4, 1)), edges[500:515]])
    table = pa.table({"source": rows[:, 0], "target": rows[:, 1], "time": np.arange(len(rows))})
    run = dlsm.train(table, tmp_path, test_fraction=0, valid_fraction=0.03, device="cpu", **OPTIONS)
    assert load_retriever(RunDirectory(tmp_path), CPU).ranker.method in RULES
    assert len(run.recommend([0], 5)) == 5
