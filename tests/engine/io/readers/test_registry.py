import gzip
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from dlsm.engine.errors import DlsmError
from tests.support.edge_sets import get_edge_set

PAIRS = [(0, 1), (1, 2), (2, 0), (3, 1), (3, 2)]
ARRAY = np.array(PAIRS)
MATRIX = scipy.sparse.coo_array((np.ones(5), ARRAY.T), shape=(5, 5))
TEXT = {(str(a), str(b)) for a, b in PAIRS}


@pytest.mark.parametrize(
    "source",
    [
        PAIRS,
        ARRAY,
        ARRAY.T,
        ARRAY.astype(float),
        pd.DataFrame({"note": [{}, 1, "x", None, []], "dst": ARRAY[:, 1], "src": ARRAY[:, 0]}),
        pd.DataFrame(PAIRS).astype("category"),
        pa.table({"a": ARRAY[:, 0], "b": ARRAY[:, 1]}),
        {"source": ARRAY[:, 0].tolist(), "target": ARRAY[:, 1]},
        MATRIX,
        scipy.sparse.csr_matrix(MATRIX),
        MATRIX.toarray(),
        nx.DiGraph(PAIRS),
    ],
    ids=lambda source: type(source).__name__,
)
def test_objects_in_memory(load_graph, source):
    assert get_edge_set(load_graph(source)) == set(PAIRS)


def test_pyg_data_brings_its_features_and_labels(load_graph):
    import torch
    from torch_geometric.data import Data

    x = torch.arange(10.0).view(5, 2)
    graph = load_graph(Data(x=x, edge_index=torch.tensor(PAIRS).T, y=torch.tensor([3, 3, 10, -1, 10])))
    assert get_edge_set(graph) == set(PAIRS)
    assert np.array_equal(graph.features, x)
    assert (graph.labels.tolist(), graph.label_names) == ([0, 0, 1, -1, 1], ["3", "10"])
    assert get_edge_set(load_graph(torch.tensor([[0, 5], [1, 6]]))) == {(0, 1), (5, 6)}
    with pytest.raises(DlsmError, match="beyond"):
        load_graph(Data(x=x, edge_index=torch.tensor([[0], [5]])))


def test_networkx_keeps_its_order_isolated_nodes_and_direction(load_graph):
    network = nx.Graph([("b", (1, 2))])
    network.add_node("isolated")
    graph = load_graph(network)
    assert (graph.node_ids.to_pylist(), graph.undirected, graph.edge_count) == (["b", "(1, 2)", "isolated"], True, 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"a": [1, None], "b": [2, 3]}), "row 2: the source is missing"),
        (pd.DataFrame({"a": [1, "x", np.nan], "b": [2, 3, 4]}), "row 3: the source is missing"),
        (np.array([[1, 2], [2, 3], [3, 4.5]]), "row 3: the target is 4.5"),
        (scipy.sparse.coo_array((3, 4)), "holds no edges"),
        (scipy.sparse.coo_array((2**31, 2**31)), "the limit is"),
        (np.full((9, 7), 2), "has shape"),
        (nx.DiGraph([(1, "1")]), "same text"),
        (pa.table({"a": [[1]], "b": [2]}), "cannot be ids"),
        (["ab", "cd"], "does not hold rows"),
        (7, "does not hold rows"),
        ([], "holds no edges"),
        ("no-such-file.tsv", "no file or directory no-such-file.tsv"),
    ],
)
def test_bad_objects_are_rejected(load_graph, source, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(source)


@pytest.mark.parametrize("value_type", [pa.int32(), pa.uint64()])
def test_parquet_integers_keep_their_type(load_graph, tmp_path, value_type):
    max_id = 2**64 - 1 if value_type == pa.uint64() else 9
    pq.write_table(
        pa.table({"to": pa.array([max_id], value_type), "from": pa.array([7], value_type)}), tmp_path / "e.parquet"
    )
    graph = load_graph(tmp_path / "e.parquet")
    assert (graph.node_ids.type, get_edge_set(graph)) == (value_type, {(7, max_id)})


def test_array_files(load_graph, tmp_path):
    scipy.sparse.save_npz(tmp_path / "sparse.npz", MATRIX.tocsr())
    np.save(tmp_path / "pairs.npy", ARRAY)
    np.savez(tmp_path / "named.npz", edge_index=ARRAY.T, other=np.zeros(3))
    for name, nodes in (("sparse.npz", 5), ("pairs.npy", 4), ("named.npz", 4)):
        graph = load_graph(tmp_path / name)
        assert (get_edge_set(graph), graph.node_count) == (set(PAIRS), nodes)


def test_pickles_are_not_loaded(load_graph, write_file, tmp_path):
    np.save(tmp_path / "objects.npy", ARRAY.astype(object))
    np.savez(tmp_path / "objects.npz", edges=ARRAY.astype(object))
    for path in (tmp_path / "objects.npy", tmp_path / "objects.npz", write_file("x", "graph.pt")):
        with pytest.raises(DlsmError, match="pickle"):
            load_graph(path)


def test_matrix_market_counts_from_one_and_says_if_it_is_symmetric(load_graph, write_file):
    text = "%%MatrixMarket matrix coordinate pattern {}\n4 4 3\n2 1\n3 1\n3 3\n"
    assert get_edge_set(load_graph(write_file(gzip.compress(text.format("general").encode()), "a.mtx.gz"))) == {
        (2, 1),
        (3, 1),
    }
    graph = load_graph(write_file(text.format("symmetric"), "b.mtx"))
    assert graph.undirected
    assert graph.counts == {"nodes": 4, "edges": 2, "loops_dropped": 1, "duplicates_dropped": 0}


@pytest.mark.parametrize("graph_type", [nx.DiGraph, nx.Graph])
@pytest.mark.parametrize(
    ("suffix", "save"),
    [("graphml", nx.write_graphml), ("gml", nx.write_gml), ("net", nx.write_pajek), ("gexf", nx.write_gexf)],
)
def test_network_files(load_graph, tmp_path, graph_type, suffix, save):
    network = graph_type([("Ann Lee", "007"), ("007", "Zoë")])
    network.add_node("isolated")
    save(network, tmp_path / f"g.{suffix}")
    graph = load_graph(tmp_path / f"g.{suffix}")
    assert (get_edge_set(graph), graph.node_count) == (set(network.to_directed().edges), 4)
    assert graph.undirected == (graph_type is nx.Graph)


def test_gml_with_undeclared_repeats_and_no_labels(load_graph, write_file):
    edge = "edge [ source 1 target 2 ]\n"
    graph = load_graph(write_file(f"graph [ directed 1 node [ id 1 ] node [ id 2 ] {edge * 2} ]", "g.gml"))
    assert (get_edge_set(graph), graph.counts["duplicates_dropped"]) == ({("1", "2")}, 1)


def test_pajek_with_several_sections_and_unlisted_vertices(load_graph, write_file):
    graph = load_graph(write_file("% note\n*Vertices 5\n*Arcs\n1 2 1.5\n\n*Edges\n2 3\n*Arcslist\n4 1 2\n", "g.net"))
    assert (get_edge_set(graph), graph.node_count) == ({("1", "2"), ("2", "3"), ("3", "2"), ("4", "1"), ("4", "2")}, 5)


@pytest.mark.parametrize(
    "suffix", ["graphml", "gml", "net", "mtx", "npz", "npy", "parquet", "zip", "tar.gz", "csv.gz", "xlsx"]
)
@pytest.mark.parametrize("content", ["", "not what its name says\n"])
def test_a_broken_file_gives_a_message(load_graph, write_file, suffix, content):
    with pytest.raises(DlsmError, match="broken"):
        load_graph(write_file(content, f"broken.{suffix}"))


def test_a_directory_of_parts(load_graph, write_file, tmp_path):
    write_file("", "parts/part-0.csv")
    write_file("b,a\n1,0\n2,1\n", "parts/part-1.csv")
    write_file("b,a\n0,2\n", "parts/part-2.csv")
    write_file("1,3\n2,3\n", "parts/rest/part-3.csv")
    write_file("", "parts/_SUCCESS")
    write_file("Some words", "parts/README.md")
    assert get_edge_set(load_graph(tmp_path / "parts", source="a", target="b")) == TEXT
    write_file("1,2,1\n", "parts/test.csv")
    with pytest.raises(DlsmError, match=r"test\.csv has other columns"):
        load_graph(tmp_path / "parts")


def test_an_ogb_archive_brings_nodes_features_and_labels(load_graph, write_file, tmp_path):
    files = {"edge": "0,1\n2,1\n", "num-node-list": "4\n", "num-edge-list": "2\n", "node-label": "nan\n1\n0\n1\n"}
    for name, text in (files | {"node-feat": "0,1\n1,2\n2,3\n3,4.5\n"}).items():
        write_file(gzip.compress(text.encode()), f"ogb/raw/{name}.csv.gz")
    graph = load_graph(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "ogb"))
    assert get_edge_set(graph) == {("0", "1"), ("2", "1")}
    assert graph.features.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4.5]]
    assert graph.labels.tolist() == [-1, 1, 0, 1]


def test_a_konect_archive(load_graph, write_file, tmp_path):
    write_file("% sym\n1 2\n", "konect/x/out.x")
    write_file("name: x\n", "konect/x/meta.x")
    graph = load_graph(shutil.make_archive(tmp_path / "x", "bztar", tmp_path / "konect"))
    assert (graph.undirected, graph.edge_count) == (True, 1)


def test_urls(load_graph, write_file, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_file(gzip.compress("".join(f"{a} {b}\n" for a, b in PAIRS).encode()), "site/my edges.txt.gz")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            assert get_edge_set(load_graph(f"{site}/my%20edges.txt.gz?version=2")) == TEXT
            with pytest.raises(DlsmError, match=r"gone\.csv \(HTTP Error 404"):
                load_graph(f"{site}/gone.csv?signature=secret")
        finally:
            server.shutdown()


def test_directories_and_graphs_come_through_pyarrow_file_systems(load_graph, write_file, tmp_path):
    graph = load_graph(write_file("1 2\n", "store/a.txt").parent.as_uri())
    assert get_edge_set(graph) == {("1", "2")}
    assert get_edge_set(load_graph(graph.path.as_uri())) == {("1", "2")}
    with pytest.raises(DlsmError, match="does not exist"):
        load_graph((tmp_path / "gone").as_uri())
