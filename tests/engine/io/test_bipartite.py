import json
import logging
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph, as_matrix
from dlsm.engine.graph.schema import InputSchema
from dlsm.engine.io.prepare import prepare
from dlsm.engine.io.prepare_split import prepare_split
from dlsm.engine.io.readers.new_nodes import read_new_nodes
from dlsm.engine.io.readers.nodes import read_node_ids
from dlsm.engine.io.readers.pairs import read_pairs
from tests.support.edge_sets import get_edge_set, get_edge_weights

ROWS = "1,1\n1,3\n2,1\n2,2\n"
EDGES = {("1", "1"), ("1", "3"), ("2", "1"), ("2", "2")}
MATRIX = np.eye(6, 5, dtype=int)[::-1] + np.eye(6, 5, 4, dtype=int)


def list_sides(graph):
    ids = graph.node_ids.to_pylist()
    return [ids[node] for node in graph.source_range], [ids[node] for node in graph.target_range]


@pytest.fixture
def edges(write_file):
    return write_file("userId,movieId\n" + ROWS, "ratings.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "user,item\n" + ROWS),
        ("a.csv", "userID,movieId\n" + ROWS),
        ("a.csv", "customer_id,Product ID\n" + ROWS),
        ("a.csv", ":START_ID(Person),:END_ID(Movie)\n" + ROWS),
        ("a.csv", "review_id,user_id,business_id\n0,1,1\n1,1,3\n2,2,1\n3,2,2\n"),
        ("a.csv", "timestamp,visitorid,event,itemid\n5,1,view,1\n6,1,view,3\n7,2,buy,1\n8,2,view,2\n"),
        ("out.a", "% bip unweighted\n" + ROWS.replace(",", " ")),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 4\n" + ROWS.replace(",", " ")),
        ("a.net", '*Vertices 5 2\n1 "1"\n2 "2"\n3 "1"\n4 "2"\n5 "3"\n*Edges\n1 3\n5 1\n2 3\n2 4\n'),
    ],
)
def test_two_sides_are_recognized(load_graph, write_file, caplog, name, text):
    caplog.set_level(logging.INFO, "dlsm")
    graph = load_graph(write_file(text, name))
    assert [list(map(str, side)) for side in list_sides(graph)] == [["1", "2"], ["1", "2", "3"]]
    assert {(str(source), str(target)) for source, target in get_edge_set(graph)} == EDGES
    assert graph.counts == {
        "nodes": 5, "edges": 4, "loops_dropped": 0, "duplicates_dropped": 0, "sources": 2, "targets": 3
    }  # fmt: skip
    assert json.loads((graph.path / "graph.json").read_text())["version"] == (3 if graph.events else 2)
    assert "is bipartite" in caplog.text and not graph.undirected


@pytest.mark.parametrize(
    "header",
    ["source,target", "user1,user2", "follower,followee", "payer,payee", "manager,employee", "user_id,friend_id"],
)
def test_one_kind_of_node_stays_format_1_unless_overridden(load_graph, write_file, header):
    path = write_file(f"{header}\n{ROWS}", "a.csv")
    manifest = json.loads((load_graph(path).path / "graph.json").read_text())
    assert (manifest["version"], manifest["counts"]["nodes"], "sources" in manifest["counts"]) == (1, 3, False)
    assert get_edge_set(load_graph(path, bipartite=True)) == EDGES


def test_header_above_names_is_recognized(load_graph, write_file):
    graph = load_graph(write_file("visitor,product,count\nann,tea,1\nbob,ann,2\n", "a.csv"))
    assert list_sides(graph) == (["ann", "bob"], ["ann", "tea"])


def test_rectangular_matrices_are_bipartite(load_graph, write_file):
    expected = set(zip(*MATRIX.nonzero(), strict=True))
    for matrix in (MATRIX, scipy.sparse.csr_array(MATRIX)):
        assert get_edge_set(load_graph(matrix)) == expected
    frame = pd.DataFrame(MATRIX)
    for text in (frame.to_csv(), frame.to_csv(index=False, header=False)):
        graph = load_graph(write_file(text, "matrix.csv"))
        assert {(int(source), int(target)) for source, target in get_edge_set(graph)} == expected
        assert (graph.source_count, graph.node_count) == (6, 11)
    assert load_graph(np.eye(4), bipartite=True).counts["edges"] == 4


def test_nulls_and_floats_are_resolved_on_each_side(load_graph, write_file):
    graph = load_graph(write_file("user,item\n1,a\n2.0,nan\n3,a\nNULL,a\n", "a.csv"))
    assert get_edge_set(graph) == {("1", "a"), ("2", "nan"), ("3", "a")}


def test_stored_graph_of_one_node_set_is_read_alike_again(edges, write_file, tmp_path):
    for source, name in ((edges, "merged"), (write_file("% bip\n1 1\n"), "prefixed")):
        stored = prepare(source, tmp_path / name, {"bipartite": False, "weight": False, "time": False})
        replace(stored.manifest, input=InputSchema()).write(stored.path)  # As 0.1.0 wrote it.
        assert prepare(source, tmp_path / name).fingerprint == stored.fingerprint
    assert Graph(tmp_path / "merged").node_count == 3
    assert get_edge_set(Graph(tmp_path / "prefixed")) == {("left:1", "right:1")}


def test_options_that_contradict_the_input(load_graph, edges, write_file):
    assert load_graph(edges, undirected=True).fingerprint == load_graph(edges).fingerprint
    for source, bipartite, message in [
        ("demo", True, "declares one set of nodes"),
        (MATRIX, False, "must be square"),
        (load_graph(edges), False, "declares two sides"),
        (write_file("*Vertices 3 2\n*Edges\n1 2\n", "a.net"), None, "within one side"),
    ]:
        with pytest.raises(DlsmError, match=message):
            load_graph(source, bipartite=bipartite)


def test_later_files_are_looked_up_by_side(load_graph, edges, write_file):
    graph = load_graph(edges)
    pairs = read_pairs(write_file("movieId,userId\n3,2\n1,1\n"), graph)
    assert (pairs.sources.tolist(), pairs.targets.tolist()) == ([1, 0], [4, 2])
    with pytest.raises(DlsmError, match="has no source '3'"):
        read_pairs([(3, 1)], graph)
    assert read_node_ids(write_file("userId\n2\n"), graph).to_pylist() == ["2"]


def test_node_tables_name_their_side(load_graph, edges, write_file):
    nodes = write_file("id,side\n9,target\n2,source\n3,target\n1,source\n1,target\n2,target\n", "nodes.csv")
    labels = write_file("movieId,genre\n1,b\n9,a\n", "labels.csv")
    graph = load_graph(edges, nodes=nodes, features=np.arange(6.0), labels=labels)
    assert list_sides(graph) == (["2", "1"], ["9", "3", "1", "2"])
    assert graph.features.ravel().tolist() == [1, 3, 0, 2, 4, 5]
    assert graph.labels.tolist() == [-1, -1, 0, -1, 1, -1]
    series = pd.Series(["a"], pd.Index([2], name="movieId"))
    assert load_graph(edges, labels=series).labels.tolist() == [-1, -1, -1, 0, -1]
    copy = load_graph(graph, labels=write_file("id,side,topic\n1,source,x\n", "other.csv"))
    assert (copy.labels.tolist(), copy.features.tolist()) == ([-1, 0, -1, -1, -1, -1], graph.features.tolist())


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("nodes", "1\n2\n3\n", "does not give the sides"),
        ("nodes", "id,side\n1,left\n", "line 2: the side is 'left'"),
        ("labels", "id,label\n1,a\n", "'1' is on both sides"),
        ("features", "id,size\n1,4\n", "'1' is on both sides"),
    ],
)
def test_node_tables_without_sides_are_rejected(load_graph, edges, write_file, option, text, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(edges, **{option: write_file(text, "table.csv")})


def test_new_nodes_are_new_on_their_own_side(load_graph, edges, write_file):
    graph = load_graph(edges, features=write_file("movieId,genre\n1,a\n2,b\n3,a\n", "movies.csv"))
    nodes = read_new_nodes(graph, [(1, 4), (3, 3)], {"features": write_file("genre,movieId\nb,4\n", "new.csv")})
    assert (nodes.ids.to_pylist(), nodes.source_count) == (["3", "4"], 1)
    assert nodes.out_edges.indices[nodes.out_edges.indptr[0] : nodes.out_edges.indptr[1]].tolist() == [4]
    assert nodes.features.tolist() == graph.features[[0, 3]].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert read_new_nodes(graph, [(3, 3)], {}).features.tolist() == [[0, 0, 1]]


def test_held_out_non_edges_run_from_sources_to_targets(load_graph, tmp_path):
    graph = load_graph((np.random.default_rng(0).random((20, 30)) < 0.6).astype(int))
    split = prepare_split(graph, tmp_path / "split", seed=0, test_fraction=0.5)
    sources, targets, labels = split.test
    assert (sources < 20).all() and (targets >= 20).all() and labels.mean() == 0.5
    assert graph.has_edges(sources, targets).tolist() == labels.tolist()
    assert (split.train.source_range, split.train.target_range) == (range(20), range(20, 50))


@pytest.mark.parametrize("extension", ["graphml", "gexf", "gml", None])
def test_networks_declare_sides_by_a_node_attribute(tmp_path, load_graph, extension):
    network = nx.Graph()
    network.add_nodes_from((node, {"bipartite": int(node in "xyz")}) for node in "xaybz")
    network.add_weighted_edges_from([("x", "a", 2), ("b", "x", 3), ("b", "y", 4)])
    source = tmp_path / f"network.{extension}"
    if extension:
        getattr(nx, f"write_{extension}")(network, source)
    graph = load_graph(source if extension else network, features=np.arange(5.0))
    assert list_sides(graph) == (["a", "b"], ["x", "y", "z"])
    assert get_edge_weights(graph) == {("a", "x"): 2, ("b", "x"): 3, ("b", "y"): 4}
    assert graph.features.ravel().tolist() == [1, 3, 0, 2, 4]
    assert load_graph(source if extension else network, bipartite=False).undirected


def test_the_option_finds_the_sides_of_a_graph_that_declares_none(load_graph):
    assert get_edge_set(load_graph(nx.path_graph(4), bipartite=True)) == {(0, 1), (2, 1), (2, 3)}
    with pytest.raises(DlsmError, match="lies within one side"):
        load_graph(nx.cycle_graph(5), bipartite=True)
    data = Data(torch.eye(3), torch.tensor([[0, 1, 2, 1], [1, 0, 1, 2]]), y=torch.tensor([5, 6, 7]))
    graph = load_graph(data, bipartite=True)
    assert (get_edge_set(graph), graph.edge_weights) == ({(0, 1), (2, 1)}, None)
    assert graph.features.argmax(1).tolist() == graph.labels.tolist() == [0, 2, 1]
    data.edge_index = torch.tensor([[0, 1], [1, 2]])  # Directed edges give a node a role on each side.
    graph = load_graph(data, bipartite=True)
    assert list_sides(graph) == ([0, 1], [1, 2])
    assert graph.features.argmax(1).tolist() == graph.labels.tolist() == [0, 1, 1, 2]


def test_hetero_data_of_two_node_types_is_bipartite(load_graph):
    data = HeteroData()
    data["user"].num_nodes = 2
    data["movie"].x = torch.tensor([[1.0], [2.0], [3.0]])
    data["user", "rates", "movie"].update(
        {"edge_index": torch.tensor([[0, 1], [0, 2]]), "rating": torch.tensor([4, 5])}
    )
    graph = load_graph(ToUndirected()(data))
    assert get_edge_weights(graph) == {(0, 0): 4, (1, 2): 5}
    assert graph.features.ravel().tolist() == [0, 0, 1, 2, 3]


def test_each_side_may_have_its_own_feature_table(load_graph, edges, write_file):
    users = write_file("userId,age\n1,20\n2,40\n", "features/users.csv")
    movies = write_file("genre,movieId\nb,3\nA,1\na,2\n", "features/movies.csv")
    graph = load_graph(edges, features=users.parent)
    assert graph.feature_names == ["target.genre", "source.age"]
    features = scipy.sparse.csr_array(as_matrix(graph.features, graph.feature_count)).toarray()
    assert features.tolist() == [[0, 0, -1, 1, 0], [0, 0, 1, 1, 0], [1, 0, 0, 0, 1], [1, 0, 0, 0, 1], [0, 1, 0, 0, 1]]
    assert load_graph(edges, features=[pd.read_csv(movies), pd.read_csv(users)]).fingerprint == graph.fingerprint
    nodes = read_new_nodes(graph, [(3, 1)], {"features": write_file("userId,age\n3,40\n", "new.csv")})
    assert scipy.sparse.csr_array(nodes.features).toarray().tolist() == features[[1]].tolist()


@pytest.mark.parametrize("upper_rows", ["Who,What\n", "Source,Target\n", "Survey 2020,Wave 1\nWho,What\n"])
def test_last_row_of_a_multirow_header_names_the_two_sides(upper_rows, tmp_path):
    (tmp_path / "edges.csv").write_text(upper_rows + "user,item\nann,tea\nann,rice\nbo,tea\ncy,figs\n")
    graph = prepare(tmp_path / "edges.csv", tmp_path / "graph")
    assert (graph.source_count, graph.node_count, graph.edge_count) == (3, 6, 4)
