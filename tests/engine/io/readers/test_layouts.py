"""Inputs whose first two columns are not simply the endpoints."""

import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dlsm.engine.errors import DlsmError
from tests.support.edge_sets import get_edge_set

NODE_COUNT = 30
ADJACENCY = np.random.default_rng(0).random((NODE_COUNT, NODE_COUNT)) < 0.15
np.fill_diagonal(ADJACENCY, False)
EDGES = np.random.default_rng(1).permutation(np.argwhere(ADJACENCY)).tolist()
EDGE_SET = set(map(tuple, EDGES))
FRAME = pd.DataFrame(EDGES, columns=["u", "v"])


def format_rows(rows, delimiter=" "):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


LAYOUTS = {
    "row numbers": lambda ids, edges: format_rows([(number, *edge) for number, edge in enumerate(edges, 1)], ","),
    "times": lambda ids, edges: format_rows([(1_700_000_000 + 7 * row, *edge) for row, edge in enumerate(edges)]),
    "triples": lambda ids, edges: format_rows([(a, "xy"[row % 2], b) for row, (a, b) in enumerate(edges)], "\t"),
    "r": lambda ids, edges: '"u" "v"\n' + format_rows([(f'"{row}"', *edge) for row, edge in enumerate(edges, 1)]),
    "weights": lambda ids, edges: format_rows([(*edge, row % 5, row % 3) for row, edge in enumerate(edges)]),
    "matrix with ids": lambda ids, edges: pd.DataFrame(ADJACENCY.astype(int), ids, ids).to_csv(),
    "adjacency list": lambda ids, edges: format_rows([(node, *(b for a, b in edges if a == node)) for node in ids]),
}


@pytest.mark.parametrize("prefix", ["", "n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_the_same_edges(write_file, load_graph, layout, prefix):
    ids = [f"{prefix}{node}" for node in range(NODE_COUNT)]
    edges = [(ids[source], ids[target]) for source, target in EDGES]
    assert get_edge_set(load_graph(write_file(LAYOUTS[layout](ids, edges)))) == set(edges)


@pytest.mark.parametrize(
    "text",
    [
        format_rows(ADJACENCY.astype(float)),
        format_rows([(NODE_COUNT, len(EDGES)), *EDGES]),
        format_rows([(NODE_COUNT, NODE_COUNT, len(EDGES)), *EDGES]),
        format_rows([(source, float(target)) for source, target in [*EDGES, (3, 3)]], ","),
        format_rows([*EDGES, (3, "\\N"), ("NULL", 4), (5, "nan")], "\t"),
    ],
    ids=["matrix", "two counts", "three counts", "float column", "nulls"],
)
def test_numeric_layout_gives_the_same_graph(write_file, load_graph, text):
    assert load_graph(write_file(text)).fingerprint == load_graph(EDGES).fingerprint


def test_ratings_are_not_mistaken_for_endpoints(write_file, load_graph):
    rows = [(user, f"item{item}", item % 5 + 1) for user, item in EDGES]
    assert get_edge_set(load_graph(write_file(format_rows(rows)))) == {(str(user), item) for user, item, _ in rows}


def test_rectangular_matrix_is_rejected_as_one_node_set(write_file, load_graph):
    with pytest.raises(DlsmError, match="looks like a matrix"):
        load_graph(write_file(format_rows(ADJACENCY[:20].astype(int))), bipartite=False)


def test_frame_index_counts_as_columns(load_graph, tmp_path):
    counts = FRAME.groupby(["u", "v"]).size()
    frame = counts.to_frame("n").assign(total=7)
    frame.to_parquet(tmp_path / "grouped.parquet")
    for source in (counts, frame, FRAME.assign(n=1).set_index("u"), FRAME.iloc[::-1], tmp_path / "grouped.parquet"):
        assert get_edge_set(load_graph(source)) == EDGE_SET


@pytest.mark.parametrize("partition_column", ["source", "target", "day"])
def test_partitioned_parquet(load_graph, tmp_path, partition_column):
    table = pa.table({"source": FRAME.u, "target": FRAME.v, "day": FRAME.u % 2})
    pq.write_to_dataset(table, tmp_path / "table", partition_cols=[partition_column])
    assert get_edge_set(load_graph(tmp_path / "table")) == EDGE_SET


def test_delta_table_skips_removed_files(write_file, load_graph, tmp_path):
    write_file('{"add": {"path": "old.parquet"}}\n', f"table/_delta_log/{0:020}.json")
    write_file(
        '{"remove": {"path": "old.parquet"}}\n{"add": {"path": "new.parquet"}}', f"table/_delta_log/{1:020}.json"
    )
    (FRAME + 1).to_parquet(tmp_path / "table/old.parquet")
    FRAME.to_parquet(tmp_path / "table/new.parquet")
    assert get_edge_set(load_graph(tmp_path / "table")) == EDGE_SET


def test_json_lines(write_file, load_graph):
    text = "".join(json.dumps({"to": target, "from": source, "tags": []}) + "\n" for source, target in EDGES)
    assert get_edge_set(load_graph(write_file(text, "edges.jsonl"))) == EDGE_SET


def test_uuid_ids_become_their_text(load_graph):
    ids = [uuid.UUID(int=number << 120) for number in (200, 201)]
    column = pa.array([node_id.bytes for node_id in ids], pa.uuid())
    graph = load_graph(pa.table({"source": column[:1], "target": column[1:]}))
    assert get_edge_set(graph) == {tuple(map(str, ids))}
    assert graph.lookup(ids).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.graphml",
            '<graphml><graph edgedefault="directed"><edge source="1" target="2" directed="false"/>'
            '<edge source="2" target="3"/></graph></graphml>',
        ),
        (
            "a.gexf",
            '<gexf xmlns="urn:other"><graph><edges><edge source="1" target="2"/>'
            '<edge source="2" target="3" type="directed"/></edges></graph></gexf>',
        ),
        ("bom.mtx", "\ufeff%%MatrixMarket matrix coordinate pattern general\n3 3 3\n1 2\n2 1\n2 3"),
        ("bare.mtx", "3 3 3\n1 2 0.5\n2 1 1\n2 3 1\n"),
    ],
)
def test_graph_format_variants(write_file, load_graph, name, text):
    edges = get_edge_set(load_graph(write_file(text, name)))
    assert {(int(source), int(target)) for source, target in edges} == {(1, 2), (2, 1), (2, 3)}


def test_pajek_label_used_twice_names_two_nodes(write_file, load_graph):
    graph = load_graph(write_file('*Vertices 3\n1 "a"\n2 "a"\n3 "b c"\n*Arcs\n*Edges\n1 3\n', "a.net"))
    assert graph.node_ids.to_pylist() == ["a#1", "a#2", "b c"]
    assert graph.is_symmetric and get_edge_set(graph) == {("a#1", "b c"), ("b c", "a#1")}


def test_pajek_two_mode_matrix(write_file, load_graph):
    graph = load_graph(write_file("*Vertices 5 3\n*Matrix\n1 0\n0 0\n1 1\n", "a.net"))
    assert get_edge_set(graph) == {("1", "4"), ("3", "4"), ("3", "5")}
