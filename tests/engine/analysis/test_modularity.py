import networkx as nx
import numpy as np
import pytest

from dlsm.engine.analysis import modularity
from dlsm.kernels.modularity import move_nodes
from tests.support.graphs import build_graph, generate_edges

NODE_COUNT = 200
EDGES = generate_edges(NODE_COUNT, 1500)


def compute_expected_modularity(assignments, undirected=False):
    network = (nx.Graph if undirected else nx.DiGraph)(EDGES.tolist())
    return nx.community.modularity(network, [np.flatnonzero(assignments == index) for index in np.unique(assignments)])


@pytest.mark.parametrize("undirected", [False, True])
def test_modularity_matches_networkx(undirected, tmp_path, monkeypatch):
    monkeypatch.setattr(modularity, "EDGE_CHUNK_SIZE", 100)
    assignments = np.arange(NODE_COUNT, dtype=np.int32) // 30
    actual = modularity.compute_modularity(build_graph(tmp_path, EDGES, undirected=undirected), assignments)
    assert actual == pytest.approx(compute_expected_modularity(assignments, undirected))


def test_local_moving_ends_where_no_single_move_raises_modularity(tmp_path):
    graph = build_graph(tmp_path, EDGES)
    assignments = np.random.default_rng(0).integers(8, size=NODE_COUNT, dtype=np.int32)
    while move_nodes(graph.out_edges, graph.in_edges, assignments):
        pass
    optimum = modularity.compute_modularity(graph, assignments)
    for node, neighbor in np.concatenate([EDGES, EDGES[:, ::-1]]):
        moved = assignments.copy()
        moved[node] = assignments[neighbor]
        assert modularity.compute_modularity(graph, moved) <= optimum + 1e-12
    with pytest.raises(ValueError, match="assignments"):
        move_nodes(graph.out_edges, graph.in_edges, assignments[1:])


def test_maximization_from_singletons_matches_louvain(tmp_path):
    network = nx.DiGraph(EDGES.tolist())
    expected = nx.community.modularity(network, nx.community.louvain_communities(network, seed=0))
    assignments = modularity.maximize_modularity(build_graph(tmp_path, EDGES), np.arange(NODE_COUNT, dtype=np.int32))
    assert compute_expected_modularity(assignments) > 0.99 * expected
