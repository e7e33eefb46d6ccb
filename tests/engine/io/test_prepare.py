import json
import pickle
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dlsm.engine.config.options import GraphOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph import csr_builder, external_sort, limits, node_index
from dlsm.engine.graph.graph import Graph
from dlsm.engine.io.generate import generate
from dlsm.engine.io.prepare import prepare
from dlsm.engine.io.readers import text_blocks
from dlsm.engine.storage import arrays
from tests.support.edge_sets import get_edge_set, list_entries


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(external_sort, "RUN_BYTE_COUNT", 1 << 17)
    monkeypatch.setattr(external_sort, "SAMPLES_PER_RUN", 1 << 6)
    monkeypatch.setattr(arrays, "CHUNK_ROW_COUNT", 1 << 12)
    monkeypatch.setattr(text_blocks, "BLOCK_SIZE", 1 << 16)
    monkeypatch.setattr(node_index, "BATCH_SIZE", 1 << 12)


@pytest.mark.parametrize("undirected", [False, True])
def test_the_external_sort_equals_sets(load_graph, small_chunks, undirected):
    pairs = np.random.default_rng(0).integers(0, 400, (60_000, 2))
    pairs[::2, 0] = 7  # A hub of more entries than a run holds.
    without_loops = [(a, b) for a, b in pairs.tolist() if a != b]
    expected = set(without_loops) | {(b, a) for a, b in without_loops if undirected}
    graph = load_graph(pairs, undirected=undirected)
    edges = len(expected) // (2 if undirected else 1)
    assert get_edge_set(graph) == expected
    assert graph.counts == {
        "nodes": 400,
        "edges": edges,
        "loops_dropped": len(pairs) - len(without_loops),
        "duplicates_dropped": len(without_loops) - edges,
    }
    assert (graph.out_edges.indptr.dtype, graph.out_edges.indices.dtype, graph.out_edges.indices.flags.writeable) == (
        np.int64,
        np.int32,
        True,
    )
    assert graph.has_edges(*pairs.T).tolist() == [a != b for a, b in pairs]
    assert graph.has_edges(*pairs.T[::-1]).tolist() == [(b, a) in expected for a, b in pairs.tolist()]
    out_edges, in_edges = csr_builder.build_csr(*pairs.T, 400, undirected)
    assert (list_entries(out_edges), list_entries(in_edges)) == (
        list_entries(graph.out_edges),
        list_entries(graph.in_edges),
    )


def test_memory_does_not_follow_the_edges(load_graph, tmp_path, small_chunks):
    peaks = []
    for edges in (1000, 100_000, 400_000):  # The first compiles.
        generate(tmp_path / f"{edges}.tsv", 5000, edges)
        tracemalloc.start()
        assert load_graph(tmp_path / f"{edges}.tsv").edge_count == edges
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_ten_million_edges_as_text_and_as_parquet_parts_agree_in_bounded_memory(tmp_path):
    script = """if True:
        import sys
        from dlsm.engine.io.prepare import prepare
        graphs = [prepare(f"{sys.argv[1]}/{name}", f"{sys.argv[1]}/{name}.graph") for name in ("edges.tsv", "parts")]
        assert graphs[0].fingerprint == graphs[1].fingerprint and graphs[0].edge_count > 9_990_000
        assert "torch" not in sys.modules
        peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
        print(int(peak.split()[1]) >> 10)
    """
    if sys.platform != "linux":
        pytest.skip("reads the peak memory from /proc")
    from pyarrow import csv

    sources, targets = np.random.default_rng(0).integers(0, 200_000, (2, 10_000_000), np.int32)
    table = pa.table({"source": sources, "target": targets})
    csv.write_csv(table, tmp_path / "edges.tsv", csv.WriteOptions(delimiter="\t"))
    (tmp_path / "parts").mkdir()
    for part in range(4):
        pq.write_table(
            table.slice(part * 2_500_000, 2_500_000), tmp_path / f"parts/{3 - part}.parquet", use_dictionary=False
        )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 1200


def test_one_long_id_costs_only_its_own_bytes(load_graph):
    names = pa.array(np.arange(100_000)).cast(pa.string())
    graph = load_graph(pa.table({"source": names, "target": pa.concat_arrays([names[1:], pa.array(["x" * 10_000])])}))
    assert (graph.path / "ids.arrow").stat().st_size < 1_500_000
    assert graph.node_ids[int(graph.lookup(["x" * 10_000])[0])].as_py() == "x" * 10_000


def test_lookup_compares_ids_as_text(load_graph):
    graph = load_graph([(7, 20), (20, 3)])
    assert graph.lookup(["7", 3]).tolist() == graph.lookup(np.array([7, 3])).tolist() == [1, 0]
    assert graph.lookup([]).dtype == np.int32
    with pytest.raises(DlsmError, match="no node '007'"):
        graph.lookup(["7", "007"])


def test_nodes_give_the_row_order_and_isolated_nodes(load_graph, write_file):
    edges = write_file("b\tSmith, J\n")
    for nodes in (
        write_file("Smith, J\nno edges\nb\n", "n.txt"),
        write_file('Label,Id\nx,"Smith, J"\ny,no edges\nz,b\n', "n.csv"),
    ):
        graph = load_graph(edges, nodes=nodes)
        assert (graph.node_ids.to_pylist(), graph.out_edges.indptr.tolist()) == (
            ["Smith, J", "no edges", "b"],
            [0, 0, 0, 1],
        )
    assert load_graph([(1, 2)], nodes=write_file("isolated\n2\n1\n", "n.txt")).node_ids.to_pylist() == [
        "isolated",
        "2",
        "1",
    ]
    assert load_graph([(1, 2)], nodes=write_file("2\n1\n", "n.txt")).node_ids.to_pylist() == [2, 1]
    for text, message in (
        ("b\n", "'Smith, J', which `nodes` lacks"),
        ("b\nc\nb\n", "line 3: node 'b' is listed twice"),
        ("", "no nodes"),
    ):
        with pytest.raises(DlsmError, match=message):
            load_graph(edges, nodes=write_file(text, "n.txt"))


def test_the_fingerprint_follows_the_content(load_graph):
    pairs = [(0, 1), (1, 2)]
    graphs = [
        load_graph(pairs),
        load_graph([(0, 1), (2, 1)]),
        load_graph([(0, 1), (1, 3)]),
        load_graph(pairs, undirected=True),
        load_graph(pairs, nodes=[2, 1, 0]),
        load_graph(pairs, features=np.eye(3)),
        load_graph(pairs, features=2 * np.eye(3)),
        load_graph(pairs, labels={0: "a"}),
        load_graph(pairs, labels={0: "b"}),
    ]
    assert len({graph.fingerprint for graph in graphs}) == len(graphs)
    assert load_graph([(1, 2), (0, 1), (0, 1), (2, 2)], weight=False).fingerprint == graphs[0].fingerprint


def test_out_is_never_overwritten(tmp_path, write_file):
    first = prepare([(0, 1)], tmp_path / "g")
    assert (
        prepare([(0, 1)], tmp_path / "g").fingerprint
        == prepare(first.path, first.path).fingerprint
        == first.fingerprint
    )
    with pytest.raises(DlsmError, match="other data"):
        prepare([(1, 0)], tmp_path / "g")
    note = write_file("user data", "other/note.txt")
    for out in (note, note.parent):
        with pytest.raises(DlsmError, match="not a graph"):
            prepare([(0, 1)], out)
    assert (get_edge_set(Graph(tmp_path / "g")), note.read_text()) == ({(0, 1)}, "user data")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "other"]


def test_a_prepared_graph_is_linked_or_changed(load_graph):
    first = load_graph(
        [("a", "b"), ("b", "a"), ("b", "c")], nodes=["c", "b", "a"], features=np.diag([3, 2, 1]), labels={"a": "x"}
    )
    assert (load_graph(first.path).path / "out_indices.npy").samefile(first.path / "out_indices.npy")
    changed = load_graph(first.path, undirected=True, nodes=["a", "b", "c"])
    assert (changed.edge_count, changed.labels.tolist(), changed.features.sum(axis=1).tolist()) == (
        2,
        [0, -1, -1],
        [1, 2, 3],
    )
    assert pickle.loads(pickle.dumps(changed)).fingerprint == changed.fingerprint
    with pytest.raises(DlsmError, match="this input has none"):
        load_graph(first.path, source="a")


def test_newer_and_incomplete_graphs_are_rejected(load_graph, tmp_path):
    newer, incomplete = load_graph([(0, 1)]).path, load_graph([(0, 1)]).path
    (newer / "graph.json").write_text(json.dumps({"format": "dlsm graph", "version": 99}))
    (incomplete / "in_indices.npy").unlink()
    for path, message in (
        (newer, "upgrade"),
        (incomplete, "in_indices.npy is missing"),
        (tmp_path, "not a dlsm graph"),
    ):
        with pytest.raises(DlsmError, match=message):
            Graph(path)


def test_a_job_that_cannot_fit_is_rejected_with_the_estimate(load_graph, monkeypatch):
    pairs = np.arange(2000).reshape(-1, 2)
    with monkeypatch.context() as patch:
        patch.setattr(limits.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        with pytest.raises(DlsmError, match="GiB of disk"):
            load_graph(pairs)
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 1000)
    with pytest.raises(DlsmError, match=r"2,000 nodes, which need about .* GiB of memory"):
        load_graph(pairs)


def test_options_import_nothing_heavy():
    script = f"import sys, {GraphOptions.__module__}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_input_paths_are_stored_outside_the_fingerprint(load_graph, write_file):
    paths = [write_file("a b\n"), write_file("a\nb\n", "nodes.txt")]
    graph = load_graph(paths[0], nodes=paths[1])
    assert graph.input_paths == list(map(str, paths))
    assert load_graph(graph.path).input_paths == [str(graph.path), *graph.input_paths]
    assert graph.fingerprint == load_graph([("a", "b")]).fingerprint
