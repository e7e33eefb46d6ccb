import numpy as np
import pandas as pd
import pytest

from dlsm.engine.errors import DlsmError
from dlsm.engine.io.readers import text_blocks
from dlsm.engine.io.readers.pairs import read_pairs, stream_pairs


@pytest.fixture
def graph(load_graph):
    return load_graph([("1", "2"), ("2", "x"), ("x", "y")])


@pytest.mark.parametrize(
    "text", ["x\ty\t1\n2\t1\t0\n2\t1\t0\n1\t1\t1\n", "label,target,source\nTrue,y,x\nfalse,1,2\n0,1,2\n1.0,1,1\n"]
)
def test_order_repeats_and_loops_are_kept(graph, write_file, text):
    pairs = read_pairs(write_file(text), graph, labels="required")
    assert [column.tolist() for column in pairs] == [[2, 1, 1, 0], [3, 0, 0, 0], [True, False, False, True]]
    assert pairs.sources.dtype == np.int32
    assert read_pairs(write_file(text), graph).labels is None


def test_a_first_row_of_nodes_is_no_header(graph, write_file):
    assert len(read_pairs(write_file("x,y\n1,2\n2,1\n"), graph).sources) == 3
    assert len(read_pairs(write_file("u,v\n1,2\n2,1\n"), graph).sources) == 2


def test_pairs_in_memory(graph):
    for source in ([(1, "x"), ("y", 2)], pd.DataFrame({"to": ["x", "2"], "from": ["1", "y"]})):
        assert [column.tolist() for column in read_pairs(source, graph)[:2]] == [[0, 3], [2, 1]]
    assert read_pairs([], graph).sources.shape == (0,)


def test_streaming(graph, write_file, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_SIZE", 1000)
    sizes = [len(pairs.sources) for pairs in stream_pairs(write_file("1\t2\n" * 5000), graph)]
    assert sum(sizes) == 5000 and max(sizes) < 300


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("source,target\n1,2\n\n2,02\n", False, r"edges\.txt, line 4: the graph has no node '02'"),
        ("absent\t1\n1\t2\n", False, "line 1: the graph has no node 'absent'"),
        ("1,2,1\n2,1,maybe\n", True, "line 2: the label is 'maybe'"),
        ("1,2\n", True, r"expected 3 \(source, target, label\)"),
        ("", False, "holds no pairs"),
    ],
)
def test_bad_pairs_are_rejected(graph, write_file, text, labels, message):
    with pytest.raises(DlsmError, match=message):
        read_pairs(write_file(text), graph, labels="required" if labels else "ignore")


def list_id_pairs(graph, pairs):
    ids = graph.node_ids.to_pylist()
    return [(ids[source], ids[target]) for source, target in zip(pairs.sources, pairs.targets, strict=True)]


@pytest.mark.parametrize("text", ["payee,payer\nb,a\n", "payer,payee\na,b\n", "to,from\nb,a\n", "a,b\n"])
@pytest.mark.parametrize("choice", ["payer", 2])
def test_pairs_are_read_by_the_stored_column_names(load_graph, write_file, text, choice):
    prepared = load_graph(write_file("payee,payer\n1,2\n3,4\nb,a\n"), source=choice, target="payee")
    graph = load_graph(prepared.path)
    assert list_id_pairs(graph, read_pairs(write_file(text, "pairs.csv"), graph)) == [("a", "b")]


def test_stored_positions_apply_only_to_files_of_the_same_layout(load_graph, write_file):
    graph = load_graph(write_file("b a\nc b\n"), source=2, target=1)
    for source, labels in ((write_file("b a\n", "a"), "ignore"), (write_file("b a 1\n", "b"), "required")):
        assert list_id_pairs(graph, read_pairs(source, graph, labels=labels)) == [("a", "b")]
    assert list_id_pairs(graph, read_pairs([("a", "b")], graph)) == [("a", "b")]


def test_stored_encoding_applies_unless_it_is_overridden(load_graph, write_file):
    graph = load_graph(path := write_file("from,to\nZoë,b\n".encode("cp1252")), encoding="cp1252")
    assert list_id_pairs(graph, read_pairs(path, graph)) == [("Zoë", "b")]
    pairs = read_pairs(write_file("Zoë,b\n"), graph, options={"encoding": "utf-8"})
    assert list_id_pairs(graph, pairs) == [("Zoë", "b")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n2,1\n", None),
        ("1,2,1\n2,1,0\n", [True, False]),
        ("1,2,0.5\n2,1,7\n", None),
        ("source,target,weight\n1,2,1\n2,1,1\n", None),
        ("label,source,target\n1,1,2\n1,2,1\n", [True, True]),
    ],
)
def test_optional_labels(graph, write_file, text, expected):
    pairs = read_pairs(write_file(text), graph, labels="optional")
    assert pairs.sources.tolist() == [0, 1]
    assert (pairs.labels if expected is None else pairs.labels.tolist()) == expected


def test_unknown_ids_can_be_marked(graph):
    pairs = read_pairs([("1", "absent"), ("absent", "2")], graph, unknown_ids="mark")
    assert (pairs.sources.tolist(), pairs.targets.tolist()) == ([0, -1], [-1, 1])
