"""Weights and times in every reader."""

import json
from datetime import UTC, date, datetime

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.sparse import coo_array
from torch_geometric.data import Data

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph import external_sort
from dlsm.launch.cli.main import main
from tests.support.edge_sets import get_edge_set, get_edge_weights, list_events

INSTANT = datetime(2020, 3, 25, 14, 30, tzinfo=UTC)
SECONDS = int(INSTANT.timestamp())
MIDNIGHT = SECONDS - SECONDS % 86_400
EVENTS = [("b", "c", 10, 0.5), ("a", "b", 20, 2), ("a", "b", 30, 3)]


def read_version(graph):
    return json.loads((graph.path / "graph.json").read_text())["version"]


def build_network(graph_type=nx.MultiDiGraph):
    return graph_type([(source, target, {"time": time, "weight": weight}) for source, target, time, weight in EVENTS])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("source,target,weight,time\na,b,3,30\nb,c,0.5,10\na,b,2,20\nc,c,1,5\n", {}),
        ("Timestamp;Play Count;From;To\n30;3;a;b\n10;0,5;b;c\n20;2;a;b\n", {}),
        ("% asym positive\na b 3 30\nb c .5 10\na b 2 20\n", {}),
        (
            "a b {'weight': 3, 'time': 30, 'x': 'y z'}\nb c {'time': 10, 'weight': np.float64(0.5)}\n"
            "a b {'weight': 2, 'time': 20}\n",
            {},
        ),
        ("3 30 a b\n0.5 10 b c\n2 20 a b\n", {"weight": 1, "time": "2"}),
        ("src,dst,n,at,weight\na,b,3,30,9\nb,c,0.5,10,9\na,b,2,20,9\n", {"weight": "N", "time": "at"}),
    ],
)
def test_text_columns_become_summed_weights_and_sorted_events(write_file, load_graph, text, options):
    graph = load_graph(write_file(text), **options)
    assert list_events(graph) == EVENTS
    assert get_edge_weights(graph) == {("a", "b"): 5, ("b", "c"): 0.5}
    assert read_version(graph) == 3
    assert list_events(load_graph(graph, nodes=["c", "b", "a"])) == EVENTS
    assert read_version(load_graph(graph, weight=False, time=False)) == 1


@pytest.mark.parametrize("extension", ["graphml", "gexf", "gml", "parquet", None])
def test_structured_inputs_carry_weights_and_times(tmp_path, load_graph, extension):
    source = tmp_path / f"edges.{extension}"
    if extension == "parquet":
        nx.to_pandas_edgelist(build_network()).to_parquet(source)
    elif extension:
        getattr(nx, f"write_{extension}")(build_network(), source)
    assert list_events(load_graph(source if extension else build_network())) == EVENTS


def test_matrices_pajek_and_pyg_carry_weights(write_file, load_graph):
    matrix = coo_array(([5, 0.5, -1], ([0, 1, 2], [1, 2, 0])), shape=(4, 4))
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_weight=torch.tensor([5, 0.5]), num_nodes=3)
    data.time = torch.tensor([SECONDS + 1, SECONDS], dtype=torch.float64)
    for source in (matrix, matrix.toarray(), data):
        assert get_edge_weights(load_graph(source)) == {(0, 1): 5, (1, 2): 0.5}
    assert load_graph(data).events.times.tolist() == [SECONDS, SECONDS + 1]
    assert load_graph(matrix, weight=False).edge_count == 3
    matrix_file = write_file("%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 7\n", "edges.mtx")
    assert get_edge_weights(load_graph(matrix_file)) == {(1, 2): 7, (2, 1): 7}
    pajek_file = write_file("*Vertices 3\n*Arcs\n1 2 4\n*Edges\n2 3\n", "edges.net")
    assert get_edge_weights(load_graph(pajek_file)) == {("1", "2"): 4, ("2", "3"): 1, ("3", "2"): 1}


def test_only_frequent_repeats_become_weights(load_graph):
    path = [(node, node + 1) for node in range(30)]
    assert get_edge_weights(load_graph(path + path[:15]))[0, 1] == 2
    assert read_version(load_graph(path + path[:15], weight=False)) == 1
    assert read_version(load_graph(path + path[:5])) == 1
    assert get_edge_weights(load_graph([(*pair, 7) for pair in path + path[:5]], time=3))[0, 1] == 2
    assert read_version(load_graph(path + [pair[::-1] for pair in path], undirected=True)) == 1


def test_nonpositive_and_missing_values_have_a_reported_meaning(write_file, load_graph, caplog):
    text = "source,target,rating,time\na,b,4,20\nb,c,-2,30\nc,d,0,40\nd,e,NA,\ne,f,2,10\nf,g\n"
    graph = load_graph(write_file(text))
    assert sorted(list_events(graph)) == [("a", "b", 20, 4), ("d", "e", 10, 3), ("e", "f", 10, 2), ("f", "g", 10, 3)]
    assert graph.node_count == 7
    assert "line 3 is the first of 2 rows of zero or negative weight" in caplog.text
    assert "line 5 is the first of 2 rows without a weight" in caplog.text
    assert "line 5 is the first of 2 rows without a time" in caplog.text
    load_graph(write_file("1,2,4\n2,3,-2\n3,1,1\n"))
    assert "negative number in column 3 are edges too" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("source,target,weight\na,b,1\nb,c,2\nc,d,inf\n", {}, "line 4: the weight is 'inf'"),
        ("source,target,weight\na,b,1\nb,c,2\nc,d,1e60\n", {}, "line 4: the weight is '1e60'"),
        ("source,target,w\na,b,heavy\n", {"weight": "w"}, "line 2: the weight is 'heavy'"),
        ("source,target,date\na,b,2020-01-01\nb,c,2020-01-02\nc,d,2020-02-30\n", {}, "line 4: the time is"),
        ("source,target,date\na,b,01/01/2020\nb,c,01/02/2020\n", {}, "line 3: the day and the month .* ambiguous"),
        ("source,target,date\na,b,13/01/2020\nb,c,01/14/2020\n", {}, "line 3: the time is '01/14/2020'"),
        ("source,target\na,b\n", {"time": "when"}, "no column for `time='when'`"),
        ("source,target\na,b\n", {"weight": True}, "no weight column with a usual name"),
        ("source,target\n1,2\n", {"weight": "source"}, "has another role"),
        ("source,target,weight\na,b,-1\n", {}, "with a positive weight"),
    ],
)
def test_invalid_values_and_choices_are_named(write_file, load_graph, text, options, message):
    with pytest.raises(DlsmError, match=message):
        load_graph(write_file(text), **options)


def test_a_usual_name_above_other_values_is_ignored(write_file, load_graph, caplog):
    graph = load_graph(write_file("source,target,weight,time,date\na,b,heavy,10:30,2020-03-25\n"))
    assert list_events(graph) == [("a", "b", MIDNIGHT, 1)]
    assert "ignoring 'weight', 'time'" in caplog.text


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        (SECONDS, [SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9]),
        (SECONDS, [str(SECONDS), f"{SECONDS:,}", f"{SECONDS}000"]),
        (SECONDS, ["2020-03-25T14:30:00Z", "2020-03-25T16:30:00+02:00"]),
        (SECONDS, ["2020-03-25 14:30", "2020-03-25T14:30:00.000"]),
        (SECONDS, ["3/25/2020 2:30 PM", "Mar 25, 2020 at 10:30am EDT", "25 March 2020, 14:30 UTC", str(SECONDS)]),
        (
            SECONDS,
            ["Wed, 25 Mar 2020 09:00:00 -0530", "Wed Mar 25 14:30:00 +0000 2020", "[25/Mar/2020:15:30:00 +0100]"],
        ),
        (SECONDS, ["25.03.2020 14:30", "2020/03/25 14:30:00", "20200325T143000Z"]),
        (SECONDS, [20200325143000]),
        (SECONDS, pa.array([INSTANT], pa.timestamp("ns", "Asia/Tokyo"))),
        (SECONDS, pa.array([INSTANT], pa.timestamp("s"))),
        (MIDNIGHT, [20200325]),
        (MIDNIGHT + 21_600, [43_915.25]),
        (MIDNIGHT, [date(2020, 3, 25)]),
        (MIDNIGHT, ["25/03/20", "25-Mar-2020", "2020-3-25"]),
    ],
)
def test_time_spellings_give_unix_seconds(load_graph, expected, values):
    table = pa.table({"source": [0] * len(values), "target": [1] * len(values), "time": values})
    assert load_graph(table).events.times.tolist() == [expected] * len(values)


def test_a_later_row_or_the_option_decides_the_date_order(tmp_path, write_file, load_graph):
    frame = pd.DataFrame({"source": [0, 1], "target": [1, 2], "date": ["02/01/1970", "13/01/1970"]})
    assert load_graph(frame).events.times.tolist() == [86_400, 12 * 86_400]
    command = ["prepare", str(write_file("source,target,date\na,b,02/01/1970\n")), "--out", str(tmp_path / "cli")]
    with pytest.raises(SystemExit, match="or --date-order month-first, or ignore the column with --no-time"):
        main(command)
    main([*command, "--date-order", "month-first", "--no-weight", "--time", "3"])
    assert load_graph(tmp_path / "cli").events.times.tolist() == [31 * 86_400]


def test_events_sorted_on_disk_do_not_depend_on_the_row_order(load_graph, monkeypatch):
    sources, targets, times = np.random.default_rng(0).integers(40, size=(3, 4000))
    table = pa.table({"source": sources, "target": targets, "time": times})
    expected = load_graph(table)
    monkeypatch.setattr(external_sort, "RUN_BYTE_COUNT", 1 << 13)
    monkeypatch.setattr(external_sort, "SAMPLES_PER_RUN", 1 << 4)
    monkeypatch.setattr("dlsm.engine.storage.arrays.CHUNK_ROW_COUNT", 250)
    graph = load_graph(table.take(np.arange(4000)[::-1]))
    assert graph.fingerprint == expected.fingerprint
    assert graph.events.times.tolist() == sorted(times[sources != targets])
    assert get_edge_set(graph) == {event[:2] for event in list_events(graph)}
