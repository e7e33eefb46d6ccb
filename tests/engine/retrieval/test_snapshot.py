import numpy as np
import pyarrow as pa
import pytest
import torch

import dlsm
from dlsm.engine.graph.csr_builder import build_rows
from dlsm.engine.graph.edge_attributes import Events
from dlsm.engine.retrieval import snapshot
from dlsm.engine.retrieval.filters import PairFilter, get_valid_partners, list_entry_rows
from dlsm.engine.retrieval.pair_features import FeatureConfig, PairFeatureExtractor
from dlsm.engine.retrieval.snapshot import RECENCY_AGE, TIME_NAMES, GraphSnapshot
from dlsm.kernels.pair_features import PathLimits

NODE_COUNT = 30
EVENT_COUNT = 300
CONFIG = FeatureConfig(PathLimits(64, 64, 4096), rank=8, uses_weights=True, uses_times=True)


def make_rows(weight_scale=1):
    random = np.random.default_rng(0)
    sources = random.integers(NODE_COUNT, size=EVENT_COUNT)
    targets = (sources + random.integers(1, NODE_COUNT, size=EVENT_COUNT)) % NODE_COUNT
    weights = weight_scale * random.uniform(1, 5, EVENT_COUNT)
    return pa.table({"source": sources, "target": targets, "time": np.arange(EVENT_COUNT), "weight": weights})


def prepare_rows(rows, directory, undirected=False):
    return dlsm.prepare(rows, directory, nodes=list(range(NODE_COUNT)), undirected=undirected)


def describe_all_pairs(graph_snapshot):
    sources, targets = np.divmod(np.arange(NODE_COUNT**2, dtype=np.int32), NODE_COUNT)
    return PairFeatureExtractor(graph_snapshot, CONFIG, torch.device("cpu")).describe_pairs(sources, targets)


def to_dense(edges, values):
    matrix = np.zeros((NODE_COUNT, NODE_COUNT))
    matrix[list_entry_rows(edges), edges.indices] = values
    return matrix


@pytest.mark.parametrize("undirected", [False, True])
def test_features_of_the_past_equal_those_of_a_graph_without_the_later_rows(undirected, tmp_path):
    graph = prepare_rows(make_rows(), tmp_path / "all", undirected)
    past = GraphSnapshot.from_events(graph, Events(*(column[:200] for column in graph.events)))
    expected = GraphSnapshot.from_graph(prepare_rows(make_rows()[:200], tmp_path / "past", undirected))
    torch.testing.assert_close(describe_all_pairs(past), describe_all_pairs(expected), rtol=1e-4, atol=1e-4)


def test_features_do_not_depend_on_the_unit_of_the_weights(tmp_path):
    graphs = (prepare_rows(make_rows(scale), tmp_path / str(scale)) for scale in (1, 1024))
    first, second = (describe_all_pairs(GraphSnapshot.from_graph(graph)) for graph in graphs)
    torch.testing.assert_close(first, second, rtol=1e-4, atol=1e-4)


def test_recencies_and_ages_follow_their_definitions(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_EVENT_COUNT", 64)
    rows = make_rows()
    result = GraphSnapshot.from_graph(prepare_rows(rows, tmp_path / "graph"))
    ages = np.arange(EVENT_COUNT)[::-1] / EVENT_COUNT
    expected = np.zeros((NODE_COUNT, NODE_COUNT))
    np.add.at(expected, (rows["source"].to_numpy(), rows["target"].to_numpy()), 1 / (1 + ages / RECENCY_AGE))
    np.testing.assert_allclose(to_dense(result.out_edges, result.recencies.outgoing), expected, rtol=1e-5)
    np.testing.assert_allclose(to_dense(result.in_edges, result.recencies.incoming), expected.T, rtol=1e-5)
    node_ages = ages[rows["target"].to_numpy() == 3]
    values = dict(zip(TIME_NAMES, np.expm1(result.time_values[3]), strict=True))
    assert values["in_latest_age"] * snapshot.AGE_RESOLUTION == pytest.approx(node_ages.min(), abs=1e-5)
    assert values["in_earliest_age"] * snapshot.AGE_RESOLUTION == pytest.approx(node_ages.max(), abs=1e-5)
    activity = values["in_activity_0.15"] * snapshot.ACTIVITY_RESOLUTION
    assert activity == pytest.approx(np.exp(-node_ages / 0.15).sum(), rel=1e-4)
    _, first_rows = np.unique(rows["source"].to_numpy()[rows["target"].to_numpy() == 3], return_index=True)
    activity = values["in_new_edge_activity_0.15"] * snapshot.ACTIVITY_RESOLUTION
    assert len(first_rows) < len(node_ages)
    assert activity == pytest.approx(np.exp(-node_ages[first_rows] / 0.15).sum(), rel=1e-4)


def test_a_mask_removes_edges_with_their_weights(tmp_path):
    graph = prepare_rows(make_rows().drop_columns("time"), tmp_path / "graph")
    expected = to_dense(graph.out_edges, graph.edge_weights.outgoing)
    sources, targets = (indices[::3] for indices in expected.nonzero())
    expected[sources, targets] = 0
    result = GraphSnapshot.from_graph(graph).mask_edges(build_rows(sources, targets, NODE_COUNT))
    np.testing.assert_array_equal(to_dense(result.out_edges, result.weights.outgoing), expected)
    np.testing.assert_array_equal(to_dense(result.in_edges, result.weights.incoming), expected.T)


def test_candidates_have_the_features_of_their_pairs(tmp_path):
    graph = prepare_rows(make_rows(), tmp_path / "graph")
    graph_snapshot = GraphSnapshot.from_graph(graph)
    batch = PairFilter(get_valid_partners(graph), [graph.out_edges]).build_batch(np.arange(NODE_COUNT, dtype=np.int32))
    extractor = PairFeatureExtractor(graph_snapshot, CONFIG, torch.device("cpu"))
    features = extractor.describe_candidates(batch, np.ones((NODE_COUNT, 1), np.int32), 5)
    expected = describe_all_pairs(graph_snapshot).pair_values[features.sources * NODE_COUNT + features.targets]
    torch.testing.assert_close(features.pair_values, expected, rtol=1e-4, atol=1e-4)
    assert [features.pair_values.shape[2], features.source_values.shape[2]] == list(map(len, CONFIG.list_names()))
