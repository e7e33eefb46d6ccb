"""Merging a stored graph with new edges."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from dlsm.engine.graph.graph import as_matrix
from dlsm.engine.io.merge import merge_graph
from tests.support.edge_sets import get_edge_set, get_edge_weights, list_events


def test_a_bipartite_log_keeps_its_columns_sides_and_node_data(tmp_path, write_file, load_graph):
    graph = load_graph(
        write_file("user,item,n,at\n1,1,2,13/01/1970\n2,1,4,14/01/1970\n"),
        weight="n",
        time="at",
        features=write_file("item,price\n1,5\n", "items.csv"),
        labels=write_file("item,label\n1,book\n", "labels.csv"),
    )
    new_edges = write_file("at,n,item,user\n14/01/1970,4,1,2\n01/02/1970,1,1,1\n02/02/1970,3,2,3\n", "new.csv")
    merged = merge_graph(graph, new_edges, tmp_path / "merged", {})
    assert merged.node_ids.to_pylist() == ["1", "2", "3", "1", "2"]
    assert merged.source_count == 3
    assert get_edge_weights(merged) == {("1", "1"): 3, ("2", "1"): 4, ("3", "2"): 3}
    assert [time / 86_400 for _, _, time, _ in list_events(merged)] == [12, 13, 31, 32]
    assert merged.labels.tolist() == [-1, -1, -1, 0, -1]
    assert merged.features.tolist() == graph.features[[0, 1, 0, 2, 0]].tolist()


def test_rows_without_weights_and_times_are_typical_and_latest(tmp_path, write_file, load_graph):
    graph = load_graph(write_file("source,target,weight,time\na,b,10,5\nb,c,30,6\n"))
    merged = merge_graph(graph, write_file("c,d\n", "new.csv"), tmp_path / "merged", {})
    assert list_events(merged)[-1] == ("c", "d", 7, 20)


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_an_unweighted_graph_equals_one_prepared_from_all_edges(tmp_path, write_file, load_graph, convert):
    features = np.array([[1, 0], [0, 2], [3, 0], [0, 4]], np.float32)
    graph = load_graph([(0, 1), (1, 2)], features=convert(features[:3]), undirected=True)
    options = {"nodes": [3], "features": features[3:]}
    merged = merge_graph(graph, write_file("source,target,weight\n3,0,5\n1.0,0,5\n\\N,1,5\n"), tmp_path / "a", options)
    expected = load_graph([(0, 1), (1, 2), (3, 0)], features=convert(features), undirected=True)
    assert merged.fingerprint == expected.fingerprint
    assert merged.node_ids.to_pylist() == [0, 1, 2, 3]
    assert csr_array(as_matrix(merged.features, 2)).toarray().tolist() == features.tolist()
    for name, text in (("empty", ""), ("header", "source,target\n")):
        assert get_edge_set(merge_graph(graph, write_file(text), tmp_path / name, {})) == get_edge_set(graph)


def test_new_labels_override_old_ones_and_new_classes_come_last(tmp_path, load_graph):
    graph = load_graph([(0, 1), (1, 2)], labels={0: "b", 1: "c", 2: "c"})
    merged = merge_graph(graph, [(3, 0), (4, 0)], tmp_path / "merged", {"labels": {1: "b", 3: "a"}})
    assert merged.label_names == ["b", "c", "a"]
    assert merged.labels.tolist() == [0, 0, 1, 2, -1]
