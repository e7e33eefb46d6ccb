import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from dlsm import DlsmError
from dlsm.engine.evaluation.sampled import RankingEvaluator, summarize_outcomes
from dlsm.engine.graph.pairs import Pairs
from tests.support.graphs import build_graph

NODE_COUNT = 10**6  # No sampled target is then one of the few nodes that have edges.


def evaluate_target_scores(graph, rows, score_targets):
    """Return the metrics of a scorer that depends on the target alone, for (source, target, label) `rows`."""
    sources, targets, labels = np.array(rows, np.int32).T.copy()
    evaluator = RankingEvaluator(Pairs(sources, targets, labels.astype(bool)), graph, seed=0)
    scores = torch.tensor(score_targets(evaluator.node_indices)).float()
    return summarize_outcomes(evaluator.compute_outcomes(lambda _, targets: scores[targets], torch.device("cpu")))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("metrics"), [(1, 0), (2, 3)], NODE_COUNT)


def test_ties_count_as_one_half(graph):
    metrics = evaluate_target_scores(graph, [(4, 5, 1), (6, 7, 0)], np.zeros_like)
    assert metrics == pytest.approx({"auc": 0.5, "ap": 0.5, "mrr": 1 / 501, "hits@10": 0, "direction": 0.5})


def test_nan_scores_raise(graph):
    with pytest.raises(DlsmError, match="not finite"):
        evaluate_target_scores(graph, [(4, 5, 1), (6, 7, 0)], lambda nodes: np.where(nodes > 1000, np.nan, 0))


def test_direction_counts_one_way_edges_only(graph):
    metrics = evaluate_target_scores(graph, [(0, 1, 1), (5, 4, 1), (7, 6, 1), (6, 7, 1), (8, 9, 0)], np.negative)
    assert (metrics["direction"], metrics["mrr"]) == (1, 1)


def test_auc_and_average_precision_equal_scikit_learn(graph):
    random = np.random.default_rng(0)
    rows = np.c_[random.integers(100, size=(300, 2)), random.integers(2, size=300)]
    metrics = evaluate_target_scores(graph, rows, lambda nodes: nodes % 7)
    assert metrics["auc"] == pytest.approx(roc_auc_score(rows[:, 2], rows[:, 1] % 7))
    assert metrics["ap"] == pytest.approx(average_precision_score(rows[:, 2], rows[:, 1] % 7))
