import numpy as np
import pyarrow as pa
import pytest

import dlsm
from dlsm.engine.evaluation.baselines import build_baselines, to_matrix
from dlsm.engine.retrieval.filters import PairFilter, get_valid_partners
from tests.support.graphs import build_graph, generate_edges

NODE_COUNT = 60
EDGES = generate_edges(NODE_COUNT, 500)


def compute_dense_scores(name):
    adjacency = np.zeros((NODE_COUNT, NODE_COUNT))
    adjacency[tuple(EDGES.T)] = 1
    undirected = np.maximum(adjacency, adjacency.T)
    forward = adjacency / adjacency.sum(1, keepdims=True).clip(1)
    in_degrees = adjacency.sum(0)
    scores = {
        "popularity": np.tile(in_degrees, (NODE_COUNT, 1)),
        "follow_back": 1000 * adjacency.T + undirected / undirected.sum(0) @ undirected,
        "random_walk": forward @ (adjacency / in_degrees.clip(1)).T @ forward / in_degrees.clip(1) ** 0.3,
    }[name]
    return np.where(adjacency + np.eye(NODE_COUNT) > 0, -np.inf, scores)


@pytest.mark.parametrize("name", ["popularity", "follow_back", "random_walk"])
def test_lists_hold_the_highest_dense_scores(name, tmp_path):
    graph = build_graph(tmp_path, EDGES, NODE_COUNT)
    batch = PairFilter(get_valid_partners(graph), [graph.out_edges]).build_batch(np.arange(NODE_COUNT, dtype=np.int32))
    lists = build_baselines(graph)[name].generate_candidates(batch, 30).node_indices
    scores = compute_dense_scores(name)
    np.testing.assert_allclose(np.take_along_axis(scores, lists, 1), -np.sort(-scores)[:, :30], rtol=1e-5)
    assert all(len(set(row)) == 30 for row in lists)


def list_top_targets(graph, name, count):
    sources = np.arange(len(graph.source_range), dtype=np.int32)
    batch = PairFilter(get_valid_partners(graph), [graph.out_edges]).build_batch(sources)
    return build_baselines(graph)[name].generate_candidates(batch, count).node_indices


def test_a_bipartite_graph_has_item_cosines_instead_of_follow_back(tmp_path):
    graph = dlsm.prepare(pa.table({"user": EDGES[:, 0], "item": EDGES[:, 1]}), tmp_path / "graph")
    assert list(build_baselines(graph)) == ["popularity", "item_cosine", "random_walk"]
    adjacency = to_matrix(graph.out_edges).toarray()[: graph.source_count, graph.source_count :]
    unit_columns = adjacency / np.linalg.norm(adjacency, axis=0)
    scores = np.where(adjacency > 0, -np.inf, adjacency @ unit_columns.T @ unit_columns)
    lists = list_top_targets(graph, "item_cosine", 10) - graph.source_count
    np.testing.assert_allclose(np.take_along_axis(scores, lists, 1), -np.sort(-scores)[:, :10], rtol=1e-5)


def test_recent_popularity_prefers_the_target_of_the_latest_rows(tmp_path):
    rows = pa.table({"source": [3, 4, 5, 6, 3], "target": [1, 1, 1, 1, 2], "time": [1, 2, 3, 4, 5]})
    graph = dlsm.prepare(rows, tmp_path / "graph", nodes=list(range(7)))
    assert list_top_targets(graph, "popularity", 2)[0].tolist() == [1, 2]
    assert list_top_targets(graph, "recent_popularity", 2)[0].tolist() == [2, 1]
