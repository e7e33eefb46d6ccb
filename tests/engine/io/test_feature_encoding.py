import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph, as_matrix
from dlsm.engine.io.column_encoders import MAX_COLUMN_WIDTH, fit_column_encoder
from dlsm.engine.io.readers.cell_values import parse_dates
from dlsm.engine.io.readers.new_nodes import read_new_nodes

EDGES = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "e")]
TABLE = """person,name,income,city,active,joined,bio
a,Ann,"$1,000",Rome,yes,2020-01-05,likes green tea
b,Bob,20,Oslo,no,2021-03-01T10:00:00Z,likes strong coffee
c,Cy,,Rome,,5 Feb 2019,
d,Di,1e99,Rome,TRUE,,green hills and tea
"""


def to_dense(matrix):
    return scipy.sparse.csr_array(matrix).toarray()


def read_features(graph):
    return to_dense(as_matrix(graph.features, graph.feature_count))


def encode_cells(cells):
    column = pa.array(cells, pa.large_string())
    encoder = fit_column_encoder(column, "column")
    return encoder, to_dense(encoder.transform(column, "column"))


@pytest.fixture
def graph(load_graph, write_file, caplog):
    caplog.set_level(logging.INFO, "dlsm")
    return load_graph(EDGES, features=write_file(TABLE, "people.csv"))


def test_log_says_how_each_column_was_read(graph, caplog):
    text = "\n".join(record.getMessage() for record in caplog.get_records("setup"))
    for expected in [
        "no row for 1 nodes, such as 'e'",
        "'name' as 4 categories",
        "'income' as numbers, with 1 missing cells",
        "'city' as 2 categories",
        "'active' as booleans",
        "'joined' as dates",
        "'bio' as text",
    ]:
        assert expected in text


def test_values_keep_their_order_and_missing_ones_are_flagged(graph):
    features = read_features(graph)
    income, rome, oslo, active, joined = features[:, 4:9].T
    assert income == pytest.approx([0, -(1.5**0.5), 0, 1.5**0.5, 0], abs=1e-6)
    assert (rome.tolist(), oslo.tolist(), active.tolist()) == ([1, 0, 1, 1, 0], [0, 1, 0, 0, 0], [1, -1, 0, 1, 0])
    assert joined[2] < joined[0] < joined[1]
    bio = features[:, 9:-5]
    assert bio[0] @ bio[3] > bio[1] @ bio[3] == 0
    assert features[:, -5:].tolist() == [[0] * 5, [0] * 5, [1, 1, 0, 1, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1]]


def test_new_nodes_get_the_stored_transform(graph, load_graph, write_file):
    text = "bio,joined,active,city,income,name,person\nlikes green tea,2020-01-05,1,Rome,1000,Ann,x\n,,,Lima,,Zed,y\n"
    for stored in (Graph(graph.path), load_graph(graph, undirected=True)):
        nodes = read_new_nodes(stored, [("x", "a"), ("y", "a"), ("z", "a")], {"features": write_file(text, "new.csv")})
        known, unseen, absent = to_dense(nodes.features)
        assert (known.tolist(), absent.tolist()) == tuple(read_features(graph)[[0, 4]].tolist())
        assert unseen.tolist() == [0] * (graph.feature_count - 5) + [1, 1, 1, 1, 0]


def test_corrupt_encoding_is_named(graph, write_file):
    graph.feature_encoding_path.write_text(graph.feature_encoding_path.read_text().replace('"text"', '"other"'))
    with pytest.raises(DlsmError, match=r"feature_encoding\.json is truncated or corrupt"):
        read_new_nodes(graph, [("x", "a")], {"features": write_file(TABLE, "new.csv")})


def test_typed_columns_of_frames_and_parquet(load_graph, tmp_path, caplog):
    caplog.set_level(logging.INFO, "dlsm")
    frame = pd.DataFrame(
        {
            "id": list("abcde"),
            "time": pd.to_datetime(["2020-01-02", None, "2020-01-01", "2022-01-01", "2021-01-01"], utc=True),
            "flag": [True, None, False, True, True],
            "kind": pd.Categorical(["x", "y", "x", None, "x"]),
            "tags": [["p", "q"], ["q"], [], None, ["p"]],
            "vector": [[1.0, 2.0], None, [3.0, 2.0], [1.0, 0.0], [0.0, 0.0]],
            "empty": [None] * 5,
        }
    )
    frame.to_parquet(tmp_path / "f.parquet")
    assert (
        load_graph(EDGES, features=frame).fingerprint == load_graph(EDGES, features=tmp_path / "f.parquet").fingerprint
    )
    for expected in [
        "'time' as dates",
        "'flag' as booleans",
        "'kind' as 2 cat",
        "'tags' as text",
        "lists of 2 numbers",
    ]:
        assert expected in caplog.text
    assert "ignoring column 'empty'" in caplog.text


def test_complete_numbers_are_stored_as_they_are(load_graph):
    matrix = np.arange(10.0).reshape(5, 2)
    graph = load_graph(EDGES, features={"id": [*"abcde", "other"], "f": [*matrix[:, 0], None], "g": [*matrix[:, 1], 1]})
    assert graph.feature_encoding_path is None
    assert graph.fingerprint == load_graph(EDGES, nodes=list("abcde"), features=matrix).fingerprint


@pytest.mark.parametrize("header", ["paper,name", "paper_id,topic"])
def test_id_column_of_a_table_with_mostly_other_nodes(load_graph, write_file, header):
    rows = "".join(f"{number},{'ab'[number % 2]}\n" for number in range(10))
    graph = load_graph([(5, 2)], features=write_file(f"{header}\n{rows}", "f.csv"))
    assert read_features(graph).tolist() == [[1, 0], [0, 1]]


def test_json_objects_may_omit_keys(load_graph, write_file):
    graph = load_graph([("a", "b")], features=write_file('{"id": "a"}\n{"id": "b", "active": true}\n', "f.jsonl"))
    assert read_features(graph).tolist() == [[0, 1], [1, 0]]


def test_header_of_unusual_names_above_words(load_graph, write_file):
    graph = load_graph(EDGES, features=write_file("who,color\na,red\nb,red\nc,blue\nd,red\ne,blue\n", "f.csv"))
    assert graph.feature_names == ["color"]


@pytest.mark.parametrize(
    "text",
    ["2003-02-01", "2003/2/1 23:59", "1 February 2003", "01-FEB-03", "Feb 1st, 2003", "01.02.2003", "1/2/03 9:00 PM"],
)
def test_date_spellings(text):
    days = parse_dates(pa.array([text, "2003-02-30", "1.2.3"]), is_day_first=True)
    assert days[0] == np.datetime64("2003-02-01").astype(int) and np.isnan(days[1:]).all()


def test_order_of_day_and_month_is_inferred_or_reported(caplog):
    encoder, values = encode_cells(["01/02/2020", "02/01/2020", "13/01/2020"])
    assert (encoder.european_notation, values.ravel().argsort().tolist(), caplog.text) == (True, [1, 2, 0], "")
    encode_cells(["01/02/2020", "02/01/2020"])
    assert "day and the month of dates such as '01/02/2020' are ambiguous" in caplog.text


def test_number_spellings(caplog):
    assert encode_cells(["1,5", "1.200,25", "0,75 €"])[0].quantiles[::32] == [0.75, 1.5, 1200.25]
    assert encode_cells(["1,500", "-2.5e1", "12%"])[0].quantiles[::32] == [-25, 12, 1500]
    assert encode_cells(["07030", "10001", "07030"])[0].categories == ["07030", "10001"]
    assert encode_cells([*map(str, range(20)), "tall"])[1][-1] == 0
    assert "1 cells, such as 'tall', are not numbers" in caplog.text


def test_width_is_bounded():
    assert encode_cells([f"c{index // 2}" for index in range(3000)])[1].shape[1] == MAX_COLUMN_WIDTH
    assert encode_cells([f"w{index} v{index}" for index in range(3000)])[1].shape[1] <= MAX_COLUMN_WIDTH
    assert fit_column_encoder(pa.array([f"c{index}" for index in range(100)], pa.large_string()), "column") is None
