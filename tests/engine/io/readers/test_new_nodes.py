import pytest

from dlsm.engine.errors import DlsmError
from dlsm.engine.io.readers.new_nodes import read_new_nodes
from dlsm.engine.io.readers.nodes import read_node_ids


@pytest.fixture
def graph(load_graph, write_file):
    features = write_file("paper,year,size\nname,1,2\nb,3,4\n", "features.csv")
    return load_graph(write_file("payee,payer\nname,b\n"), source="payer", target="payee", features=features)


@pytest.mark.parametrize("text", ["size,paper,year\n6,c,5\n", "id,note,size,year\nc,text,6,5\n", "c,5,6\n"])
def test_feature_and_edge_columns_are_matched_by_name(graph, write_file, text):
    nodes = read_new_nodes(graph, write_file("payee,payer\nb,c\n"), {"features": write_file(text, "new.csv")})
    assert nodes.features.tolist() == [[5, 6]]
    assert (nodes.out_edges.indptr.tolist(), nodes.in_edges.indptr.tolist()) == ([0, 1], [1, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,year,size\nc,tall,1\n", "line 2: column 'year' holds 'tall'"),
        ("id,year,size\nc,nan,1\n", "node 'c' has a missing or infinite"),
        ("id,year,size\nd,1,1\n", "no row for 1 nodes, such as 'c'"),
    ],
)
def test_run_with_complete_numbers_needs_complete_numbers(graph, write_file, text, message):
    with pytest.raises(DlsmError, match=message):
        read_new_nodes(graph, [("c", "b")], {"features": write_file(text, "new.csv")})


def test_missing_feature_column_is_named(graph, write_file):
    with pytest.raises(DlsmError, match="no column 'year'"):
        read_new_nodes(graph, [("c", "b")], {"features": write_file("id,size,age\nc,6,5\n", "new.csv")})


@pytest.mark.parametrize("text", ["name\nb\n", "id\nname\nb\n", '"name"\n"b"\n'])
def test_node_that_is_spelled_like_a_header_is_listed(graph, write_file, text):
    assert read_node_ids(write_file(text, "nodes.txt"), graph).to_pylist() == ["name", "b"]
