"""Splits of graphs with weights and times."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from dlsm.engine.io.prepare_split import prepare_split
from tests.support.edge_sets import get_edge_weights, list_events

ROW_COUNT = 3000


def generate_log(times=range(ROW_COUNT)):
    """Return rows with repeats, among a set of nodes that grows with time."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(np.linspace(60, 80, ROW_COUNT).astype(int), size=(2, ROW_COUNT))
    return pa.table({"source": sources, "target": targets, "time": times, "weight": rng.integers(1, 9, ROW_COUNT)})


def list_positives(graph, part):
    ids = np.array(graph.node_ids.to_pylist())
    return list(zip(ids[part.sources[part.labels]].tolist(), ids[part.targets[part.labels]].tolist(), strict=True))


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("test_fraction", [0, 0.1])
def test_held_out_edges_are_the_latest_new_pairs(tmp_path, load_graph, undirected, test_fraction):
    graph = load_graph(generate_log(np.arange(ROW_COUNT) // 7), undirected=undirected)
    split = prepare_split(graph, tmp_path / "split", seed=0, test_fraction=test_fraction)
    events = list_events(graph)
    training_events = list_events(split.train)
    assert split.is_temporal
    assert training_events == events[: len(training_events)]
    assert training_events[-1][2] < events[len(training_events)][2]

    expected_weights = Counter()
    for source, target, _, weight in training_events:
        expected_weights.update(dict.fromkeys([(source, target), (target, source)][: 2 if undirected else 1], weight))
    assert get_edge_weights(split.train) == expected_weights
    known_nodes = {node for pair in expected_weights for node in pair}
    first_times = {}
    for source, target, time, _ in events:
        if not (undirected and (target, source) in first_times):
            first_times.setdefault((source, target), time)
    valid, test = (list_positives(graph, part) for part in (split.valid, split.test))
    assert valid + test == [pair for pair in first_times if pair not in expected_weights and known_nodes >= set(pair)]
    assert all(first_times[valid[-1]] < first_times[pair] for pair in test)
    assert split.train.edge_count == pytest.approx((0.95 - test_fraction) * graph.edge_count, rel=0.01)
    for part in (split.valid, split.test):
        assert graph.has_edges(part.sources, part.targets).tolist() == part.labels.tolist()
        assert known_nodes >= {*part.sources, *part.targets}
        assert 2 * part.labels.sum() == len(part.labels)
    assert prepare_split(graph, split.path, seed=0, test_fraction=test_fraction).fingerprint == split.fingerprint


def test_a_large_tie_is_divided_without_leaking_a_repeat(tmp_path, load_graph):
    graph = load_graph(generate_log([2020] * ROW_COUNT))
    split = prepare_split(graph, tmp_path / "split", seed=0)
    assert len(list_positives(graph, split.test)) == pytest.approx(0.1 * graph.edge_count, rel=0.05)
    assert get_edge_weights(split.train).items() < get_edge_weights(graph).items()


def test_given_pairs_leave_the_training_events(tmp_path, load_graph):
    graph = load_graph(generate_log())
    pairs = [event[:2] for event in list_events(graph)[:10]]
    split = prepare_split(graph, tmp_path / "split", seed=0, test=[(*pair, 1) for pair in pairs])
    assert not {event[:2] for event in list_events(split.train)} & set(pairs)
    assert split.is_temporal
    assert split.train.events.times[-1] > 0.9 * ROW_COUNT


def test_the_split_is_random_if_late_edges_all_start_at_new_nodes(tmp_path, load_graph, caplog):
    sources = np.arange(1, 300).repeat(3)
    targets = np.random.default_rng(0).integers(sources)
    graph = load_graph(pa.table({"source": sources, "target": targets, "time": sources}))
    split = prepare_split(graph, tmp_path / "split", seed=0)
    assert not split.is_temporal
    assert "the split is random" in caplog.text
    held_out = set(list_positives(graph, split.valid) + list_positives(graph, split.test))
    assert list_events(split.train) == [event for event in list_events(graph) if event[:2] not in held_out]


@pytest.mark.parametrize("undirected", [False, True])
def test_a_random_split_keeps_the_weights_of_training_edges(tmp_path, load_graph, undirected):
    graph = load_graph(generate_log(), time=False, undirected=undirected)
    split = prepare_split(graph, tmp_path / "split", seed=0)
    assert get_edge_weights(split.train).items() < get_edge_weights(graph).items()
