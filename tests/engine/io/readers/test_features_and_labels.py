import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import as_matrix
from dlsm.engine.io.readers.pairs import read_labels

EDGES = [("a", "b"), ("b", "c")]
ROWS = [[1, 0], [0, 2.5], [3, 3]]
FRAME = pd.DataFrame(ROWS, index=["a", "b", "c"], columns=["f", "g"]).iloc[[2, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "c\t3\t3\na\t1\t0\nb\t0\t2.5\n",
        "f,id,g\n3,c,3\n1,a,0\n0,b,2.5\n9,unknown,9\n",
        "paper;f;g\nc;3;3\na;1;0\nb;0;2.5\n",
        FRAME.to_csv(),
        FRAME.reset_index(names="paper").to_csv(),
    ],
)
def test_a_text_table_is_matched_by_id(load_graph, write_file, text):
    graph = load_graph(EDGES, features=write_file(text, "features.csv"))
    assert (graph.features.tolist(), graph.features.dtype) == (ROWS, np.float32)


def test_frames_and_parquet_are_matched_by_id(load_graph, tmp_path):
    lists = pd.DataFrame({"node": FRAME.index, "vector": FRAME.to_numpy().tolist()})
    for frame in (FRAME, FRAME.reset_index(names="id"), lists):
        frame.to_parquet(tmp_path / "f.parquet")
        assert load_graph(EDGES, features=frame).features.tolist() == ROWS
        assert load_graph(EDGES, features=tmp_path / "f.parquet").features.tolist() == ROWS


def test_a_matrix_follows_the_node_list(load_graph, write_file, tmp_path):
    np.save(tmp_path / "f.npy", ROWS)
    scipy.sparse.save_npz(tmp_path / "f.npz", scipy.sparse.csc_array(ROWS))
    for features in (
        tmp_path / "f.npy",
        write_file("1 0\n0 2.5\n3 3\n", "f.txt"),
        write_file("f,g\n1,0\n0,2.5\n3,3\n", "f.csv"),
        ROWS,
    ):
        assert load_graph(EDGES, nodes=["c", "a", "b"], features=features).features.tolist() == ROWS
    sparse = load_graph(EDGES, nodes=["c", "a", "b"], features=tmp_path / "f.npz").features
    assert as_matrix(sparse, 2).toarray().tolist() == ROWS
    assert [array.dtype for array in (sparse.indptr, sparse.indices, sparse.weights)] == [
        np.int64,
        np.int32,
        np.float32,
    ]


@pytest.mark.parametrize("value", [np.nan, 1e99])
def test_a_matrix_must_be_finite(load_graph, value):
    with pytest.raises(DlsmError, match="node 'b' has a missing or infinite"):
        load_graph(EDGES, nodes=list("abc"), features=np.array([1, value, 3]))


def test_a_matrix_needs_no_node_list_when_ids_count_its_rows(load_graph):
    for first in (0, 1):
        graph = load_graph([(first + 2, first), (first + 1, first)], features=np.array(ROWS))
        assert graph.features[graph.lookup(range(first, first + 3))].tolist() == ROWS


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.eye(3), "does not say which row is which"),
        (np.eye(4), "has 4 rows and the graph has 3 nodes"),
        (np.zeros((3, 2, 2)), "a row for each node"),
        ("id,f\nx,1\ny,2\n", "no row for 3 nodes, such as 'a'"),
        ("a,1\nb,2\nc,3\na,4\n", "two rows for node 'a'"),
        ("id,f\na,\nb,NA\nc,\n", "no usable column"),
        ("a\nb\nc\n", "no column of features"),
        ("", "no rows"),
        (
            pd.DataFrame({"id": list("abc"), "v": [[1], [1, 2], [1]]}),
            "column 'v' has a cell that is not a list of 1 numbers",
        ),
    ],
)
def test_features_that_do_not_match_are_rejected(load_graph, write_file, features, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(EDGES, features=write_file(features, "f.csv") if isinstance(features, str) else features)


@pytest.mark.parametrize("text", ["c\tx y\na\tw\n", "Label,Id\nx y,c\nw,a\n,b\n", "id,topic\nc,x y\na,w\na,w\nz,v\n"])
def test_labels(load_graph, write_file, text):
    path = write_file(text, "labels.csv")
    graph = load_graph(EDGES, labels=path)
    assert (graph.labels.tolist(), graph.label_names) == ([0, -1, 1], ["w", "x y"])
    labels, names = read_labels(path, load_graph(EDGES))
    assert (labels.tolist(), labels.dtype, names) == ([0, -1, 1], np.int32, ["w", "x y"])


def test_labels_of_unknown_nodes_are_reported(load_graph, write_file, caplog):
    load_graph(EDGES, labels=write_file("a 1\nz 2\n"))
    assert "Ignoring 1 labels" in caplog.text and "line 2 has 'z'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"), [("a 1\nb 1\na 2\n", "line 3: node 'a' has a second"), ("y 1\nz 2\n", "labels no node")]
)
def test_bad_labels_are_rejected(load_graph, write_file, text, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(EDGES, labels=write_file(text))
