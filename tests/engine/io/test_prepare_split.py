import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.split import Split
from dlsm.engine.io.prepare_split import prepare_split
from dlsm.engine.storage import arrays
from tests.support.edge_sets import get_edge_set, list_entries


def list_pairs(pairs, label):
    mask = pairs.labels == label
    return list(zip(pairs.sources[mask].tolist(), pairs.targets[mask].tolist(), strict=True))


@pytest.mark.parametrize("undirected", [False, True])
def test_parts_are_disjoint_and_complete(load_graph, tmp_path, monkeypatch, undirected):
    monkeypatch.setattr(arrays, "CHUNK_ROW_COUNT", 100)
    graph = load_graph(np.tile(np.random.default_rng(0).integers(0, 60, (1500, 2)), (3, 1)), undirected=undirected)
    parts = prepare_split(graph, tmp_path / "split", seed=1)

    def add_reverses(pairs):
        return pairs + [(b, a) for a, b in pairs if undirected]

    held_out = add_reverses(list_pairs(parts.valid, True) + list_pairs(parts.test, True))
    assert sorted([*get_edge_set(parts.train), *held_out]) == list_entries(graph.out_edges)
    non_edges = add_reverses(list_pairs(parts.valid, False) + list_pairs(parts.test, False))
    assert len(set(non_edges)) == len(held_out)
    assert not set(non_edges) & get_edge_set(graph) and all(a != b for a, b in non_edges)
    assert (parts.valid.labels.sum(), parts.test.labels.sum()) == (graph.edge_count // 20, graph.edge_count // 10)
    assert parts.train.edge_count == graph.edge_count - graph.edge_count // 20 - graph.edge_count // 10
    assert list_pairs(parts.test, True) != sorted(list_pairs(parts.test, True))


def test_non_edges_are_uniform(load_graph, tmp_path):
    # Node 0 points at half of the others, so it has half as many non-edges as they have.
    graph = load_graph([(0, i) for i in range(1, 21)] + [(i, i - 1) for i in range(2, 41)])
    drawn = np.concatenate(
        [
            list_pairs(prepare_split(graph, tmp_path / str(seed), seed=seed, test_fraction=0.9).test, False)
            for seed in range(60)
        ]
    )
    is_non_edge = ~np.eye(41, dtype=bool)
    is_non_edge[tuple(np.array(list_entries(graph.out_edges)).T)] = False
    for axis in (0, 1):
        expected = is_non_edge.sum(axis=1 - axis) * len(drawn) / is_non_edge.sum()
        assert ((np.bincount(drawn[:, axis], minlength=41) - expected) ** 2 / expected).sum() < 74  # χ²(40) at 0.001


def test_a_split_repeats_reopens_and_shares_the_nodes(load_graph, tmp_path):
    graph = load_graph("demo", features=np.ones((1500, 2)))
    first = prepare_split(graph, tmp_path / "a", seed=3)
    assert (
        prepare_split(graph, tmp_path / "b", seed=3).fingerprint
        == prepare_split(graph, tmp_path / "a", seed=3).fingerprint
    )
    assert np.array_equal(Split(tmp_path / "a", graph).test, first.test)
    assert (
        first.train.features is graph.features
        and first.train.labels is graph.labels
        and first.train.node_ids is graph.node_ids
    )
    assert pickle.loads(pickle.dumps(first.train)).label_names == graph.label_names
    untested = prepare_split(graph, tmp_path / "c", seed=3, test_fraction=0)
    assert np.array_equal(untested.valid, first.valid) and len(untested.test.sources) == 0
    with pytest.raises(DlsmError, match="another split"):
        prepare_split(graph, tmp_path / "a", seed=4)
    with pytest.raises(DlsmError, match="another graph"):
        Split(tmp_path / "a", load_graph("demo"))


def test_parts_are_capped(load_graph, tmp_path):
    graph = load_graph(np.random.default_rng(0).integers(0, 100_000, (500_000, 2)))
    parts = prepare_split(graph, tmp_path / "split", seed=0)
    assert (len(parts.valid.labels), len(parts.test.labels), parts.train.edge_count) == (
        40_000,
        40_000,
        graph.edge_count - 40_000,
    )
    assert not parts.train.has_edges(*parts.test[:2]).any()
    assert np.array_equal(graph.has_edges(*parts.test[:2]), parts.test.labels)


def test_given_pairs_replace_a_part_and_leave_training(load_graph, write_file, tmp_path):
    graph = load_graph([(i, i + 1) for i in range(20)], undirected=True)
    parts = prepare_split(
        graph, tmp_path / "split", seed=0, valid_fraction=0.9, test=write_file("1 0 1\n0 5 1\n0 9 0\n")
    )
    assert (list_pairs(parts.test, True), list_pairs(parts.test, False)) == ([(1, 0), (0, 5)], [(0, 9)])
    assert not {(0, 1), (1, 0)} & (get_edge_set(parts.train) | set(list_pairs(parts.valid, True)))
    assert not {(0, 5), (5, 0)} & set(list_pairs(parts.valid, False))
    assert parts.train.edge_count == 1
    with pytest.raises(DlsmError, match=r"line 1: .*'99'.*`nodes`"):
        prepare_split(graph, tmp_path / "other", seed=0, valid=write_file("0 99 1\n"))


def test_a_tiny_graph_keeps_a_training_edge(load_graph, tmp_path):
    graph = load_graph([(0, 1), (1, 2), (2, 0)])
    assert prepare_split(graph, tmp_path / "a", seed=0).train.edge_count == 3
    parts = prepare_split(graph, tmp_path / "b", seed=0, test_fraction=0.9)
    assert parts.train.edge_count == 1 and set(list_pairs(parts.test, False)) < {(1, 0), (2, 1), (0, 2)}
    with pytest.raises(DlsmError, match="every edge"):
        prepare_split(graph, tmp_path / "c", seed=0, test=[(0, 1, 1), (1, 2, 1), (2, 0, 1), (1, 0, 0)])
    for fractions in ({"valid_fraction": 0.9}, {"test_fraction": 0.96}):
        with pytest.raises(DlsmError, match="fraction"):
            prepare_split(graph, tmp_path / "c", seed=0, **fractions)


def test_complete_and_nearly_complete_graphs(load_graph, tmp_path, caplog):
    complete = list(itertools.permutations(range(30), 2))
    parts = prepare_split(load_graph(complete), tmp_path / "a", seed=0)
    assert (parts.train.edge_count, len(parts.valid.labels), len(parts.test.labels)) == (870, 0, 0)
    assert "complete" in caplog.text
    assert list_pairs(prepare_split(load_graph(complete[1:]), tmp_path / "b", seed=0).valid, False) == [(0, 1)]


def sample_symmetric_edges(one_way_count):
    edges = np.random.default_rng(0).integers(0, 200, (2000, 2))
    return np.concatenate([edges, edges[one_way_count:, ::-1]])


@pytest.mark.parametrize("one_way_count", [0, 150])
def test_symmetric_graph_holds_out_both_directions(load_graph, tmp_path, one_way_count):
    graph = load_graph(sample_symmetric_edges(one_way_count))
    parts = prepare_split(graph, tmp_path / "split", seed=0)
    assert parts.both_directions and parts.train.is_training_split and not graph.is_training_split
    assert graph.is_symmetric == (one_way_count == 0)
    for part in (parts.valid, parts.test):
        assert np.array_equal(graph.has_edges(part.sources, part.targets), part.labels)
        assert not parts.train.has_edges(part.targets, part.sources)[part.labels].any()
    assert len(get_edge_set(parts.train)) == parts.train.edge_count == pytest.approx(0.85 * graph.edge_count, rel=0.01)


def test_reverses_of_given_pairs_leave_a_symmetric_graph(load_graph, tmp_path):
    graph = load_graph([(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)])
    parts = prepare_split(graph, tmp_path / "split", seed=0, test=[(0, 1, 1), (0, 3, 0)])
    assert get_edge_set(parts.train) == {(1, 2), (2, 1), (2, 3), (3, 2)}


def test_partly_reciprocal_graph_keeps_reverse_edges(load_graph, tmp_path):
    parts = prepare_split(load_graph(sample_symmetric_edges(1200)), tmp_path / "split", seed=0)
    assert parts.train.has_edges(parts.test.targets, parts.test.sources)[parts.test.labels].mean() > 0.3


@pytest.mark.parametrize("features", [np.eye(1500, 2), scipy.sparse.eye_array(1500, 2)])
def test_every_missing_or_truncated_file_is_named(load_graph, tmp_path, features):
    graph = load_graph("demo", features=features)
    split_path = prepare_split(graph, tmp_path / "split", seed=0).path
    for path in [*graph.path.iterdir(), *split_path.iterdir()]:
        content = path.read_bytes()
        for size in (None, 0, len(content) // 2, len(content) - 3):
            path.unlink()
            if size is not None:
                path.write_bytes(content[:size])
            with pytest.raises(DlsmError, match=path.name):
                assert Split(split_path, Graph(graph.path)).train.label_names
            path.write_bytes(content)
    np.save(graph.path / "in_indices.npy", np.zeros(5, np.int32))
    with pytest.raises(DlsmError, match=r"in_indices\.npy.*\(5,\)"):
        Graph(graph.path)
