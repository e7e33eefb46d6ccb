import numpy as np
import pandas as pd
import pytest

from dlsm.engine.graph import held_out, updated_split
from dlsm.engine.graph.changes import find_changes
from dlsm.engine.io.merge import merge_graph
from dlsm.engine.io.prepare import prepare
from dlsm.engine.io.prepare_split import prepare_split
from tests.support.edge_sets import get_edge_set
from tests.support.graphs import generate_edges

EDGES = np.random.default_rng(0).permutation(generate_edges(300, 4000))
FRACTIONS = {"valid": 0.05, "test": 0.1}
OLD_COUNT = 2000


def update_table(directory, old_rows, new_rows, fractions=FRACTIONS, **options):
    """Return the parent's split and the updated one."""
    graph = prepare(old_rows, directory / "old-graph", options)
    parent = prepare_split(graph, directory / "old-split", seed=0)
    merged = merge_graph(graph, new_rows, directory / "graph", {})
    return parent, updated_split.update_split(parent, merged, directory / "split", 1, fractions)


def list_pairs(split, name, label=True):
    part = getattr(split, name)
    sources, targets = (split.train.node_ids.take(nodes[part.labels == label]).to_pylist() for nodes in part[:2])
    return set(zip(sources, targets, strict=True))


@pytest.mark.parametrize("kind", ["directed", "undirected", "bipartite"])
def test_random_parts_keep_their_edges_and_gain_new_ones(tmp_path, kind):
    rows = pd.DataFrame(EDGES, columns=["source", "target"])
    is_old = (rows.index < OLD_COUNT) & (rows["source"] > 5)
    options = {} if kind == "directed" else {kind: True}
    parent, split = update_table(tmp_path, rows[is_old], rows, weight=False, **options)
    graph = split.train.parent
    assert get_edge_set(parent.train) < get_edge_set(split.train)
    for name, fraction in FRACTIONS.items():
        edges = list_pairs(split, name)
        assert list_pairs(parent, name) < edges and len(edges) == pytest.approx(fraction * graph.edge_count, rel=0.15)
        assert edges <= get_edge_set(graph) - get_edge_set(split.train)
        assert list_pairs(split, name, label=False).isdisjoint(get_edge_set(graph))
    assert list_pairs(split, "valid").isdisjoint(list_pairs(split, "test"))
    changes = find_changes(parent.train, split.train)
    new_edges = get_edge_set(split.train) - get_edge_set(parent.train)
    assert set(graph.node_ids.take(changes.sources).to_pylist()) == {source for source, _ in new_edges}
    assert changes.fraction == pytest.approx(len(new_edges) / len(get_edge_set(split.train)))


def test_full_part_stays_a_uniform_sample_and_an_explicit_part_is_unchanged(tmp_path, monkeypatch):
    for module in (held_out, updated_split):
        monkeypatch.setattr(module, "MAX_HELD_OUT_COUNT", 150)
    rows = pd.DataFrame(EDGES, columns=["source", "target"])
    parent, split = update_table(tmp_path, rows[:OLD_COUNT], rows[OLD_COUNT:], {"test": 0.1})
    assert list_pairs(split, "valid") == list_pairs(parent, "valid")
    edges = list_pairs(split, "test")
    assert len(edges) == 150 and edges.isdisjoint(get_edge_set(parent.train))
    assert len(edges & list_pairs(parent, "test")) / 150 == pytest.approx(OLD_COUNT / len(EDGES), abs=0.1)


@pytest.mark.parametrize("new_start_time", [0, OLD_COUNT])
def test_split_by_time_holds_out_no_edge_that_the_parent_trained_on(tmp_path, new_start_time):
    rows = pd.DataFrame(EDGES, columns=["source", "target"]).assign(time=np.arange(len(EDGES)))
    new_rows = rows[OLD_COUNT:].assign(time=new_start_time + np.arange(len(EDGES) - OLD_COUNT))
    parent, split = update_table(tmp_path, rows[:OLD_COUNT], new_rows)
    assert split.is_temporal
    for name in FRACTIONS:
        edges = list_pairs(split, name)
        assert edges and edges.isdisjoint(get_edge_set(parent.train) | get_edge_set(split.train))
