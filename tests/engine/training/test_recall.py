import numpy as np
import pytest
import torch

import dlsm
from dlsm.engine.artifacts.training_log import read_log
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.training.recall import RecallEvaluator
from dlsm.engine.training.validation import compute_selection_score
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, score_pairs
from tests.support.graphs import generate_edges
from tests.support.kernels import make_decoder_tensors


@pytest.mark.parametrize("bipartite", [False, True])
def test_recall_equals_that_of_sorting_every_score(bipartite, tmp_path):
    graph = dlsm.prepare(generate_edges(60, 400), tmp_path / "graph", bipartite=bipartite)
    node_count = graph.node_count
    sources, targets = np.indices((node_count, node_count), np.int32).reshape(2, -1)
    is_allowed = ~graph.has_edges(sources, targets) & (sources != targets)
    is_allowed &= (sources < graph.source_range.stop) & (targets >= graph.target_range.start)
    is_held_out = is_allowed & (np.random.default_rng(0).random(len(sources)) < 0.05)
    inputs = DecoderInputs(LinkFunction.DISTANCE, *make_decoder_tensors(LinkFunction.DISTANCE, node_count, 8))
    scores = score_pairs(inputs, torch.from_numpy(sources), torch.from_numpy(targets)).numpy()
    lists = np.argsort(np.where(is_allowed, -scores, np.inf).reshape(node_count, -1))[:, :10]
    held_out = is_held_out.reshape(node_count, -1)
    rows = held_out.any(1)
    expected = np.mean(np.take_along_axis(held_out, lists, 1).sum(1)[rows] / held_out.sum(1)[rows])

    pairs = Pairs(sources[is_held_out], targets[is_held_out], np.ones(is_held_out.sum(), bool))
    actual = RecallEvaluator(pairs, graph, 0, DistributedContext()).compute_recall(inputs)
    assert float(actual) == pytest.approx(expected)


def test_recall_outweighs_the_mrr_in_the_selection_score():
    lower = {"auc": 0.97, "mrr": 0.3, "recall@10": 0.40}
    assert compute_selection_score(lower | {"mrr": 0.1, "recall@10": 0.41}) > compute_selection_score(lower)


@pytest.mark.parametrize(("later_recall", "is_selected"), [(0.395, True), (0.38, False)])
def test_later_step_is_selected_unless_it_is_clearly_worse(later_recall, is_selected):
    best_score = compute_selection_score({"auc": 0.97, "recall@10": 0.40})
    assert (compute_selection_score({"auc": 0.97, "recall@10": later_recall}, 0.5) > best_score) == is_selected


@pytest.mark.parametrize("sampler", ["full", "subgraph"])
def test_run_keeps_the_step_with_the_best_score_and_reports_its_recall(sampler, tmp_path):
    options = {"steps": 30, "batch_edges": 512, "validations": 3, "test_fraction": 0.01, "valid_fraction": 0.2}
    options |= {"softmax_share": 0.25, "sampler": sampler}
    run = dlsm.train(generate_edges(200, 1500), tmp_path / "run", ranker=False, **options)
    records = read_log(tmp_path / "run" / "log.jsonl")
    best_record = max(records, key=lambda record: compute_selection_score(record["validation"], record["done"]))
    assert (run.summary["best_step"], run.summary["validation"]) == (best_record["step"], best_record["validation"])
    assert run.summary["validation"]["recall@10"] > 0.3  # A random list has 0.05.
