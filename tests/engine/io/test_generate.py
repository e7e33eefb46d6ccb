import numpy as np
import pytest

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph import synthetic
from dlsm.engine.graph.synthetic import PlantedGraph
from dlsm.engine.io.generate import generate


def collect_edges(planted):
    return np.concatenate([np.stack(batch) for batch in planted.batches()], axis=1)


def compute_intra_community_fraction(planted, sources, targets):
    source_communities = planted.memberships[sources][:, :, None]
    target_communities = planted.memberships[targets][:, None]
    return ((source_communities == target_communities) & (source_communities >= 0)).any(axis=(1, 2)).mean()


@pytest.mark.parametrize("reciprocity", [0, 0.4, 1])
def test_counts_and_reciprocity_hold_across_chunks(load_graph, monkeypatch, reciprocity):
    monkeypatch.setattr(synthetic, "CHUNK_EDGE_COUNT", 3000)
    sources, targets = collect_edges(PlantedGraph(3000, 30_000, reciprocity=reciprocity))
    graph = load_graph({"source": sources, "target": targets})
    assert graph.counts == {"nodes": 3000, "edges": 30_000, "loops_dropped": 0, "duplicates_dropped": 0}
    assert graph.has_edges(targets, sources).mean() == pytest.approx(reciprocity, abs=1e-3)


def test_degrees_follow_a_power_law():
    for endpoints in collect_edges(PlantedGraph(50_000, 500_000, reciprocity=0)):
        degrees = np.sort(np.bincount(endpoints))[::-1]
        exponent = 1 + 1 / np.log(degrees[:1000] / degrees[1000]).mean()  # Hill's estimate
        assert 2.3 < exponent < 3.3


@pytest.mark.parametrize("overlap", [0, 0.5])
def test_small_planted_communities(overlap):
    planted = PlantedGraph(150, 900, communities=10, overlap=overlap, mixing=0.02)
    sources, targets = collect_edges(planted)
    assert len(sources) == 900
    assert np.bincount(planted.memberships[:, 0]).tolist() == [15] * 10
    assert (planted.memberships[:, 1] >= 0).mean() == pytest.approx(overlap, abs=0.1)
    assert compute_intra_community_fraction(planted, sources, targets) > 0.85


@pytest.mark.parametrize(("nodes", "count"), [(2, 1), (10, 22), (100, 2475), (1000, 10), (7, 7)])
def test_extremes(nodes, count):
    sources, targets = collect_edges(PlantedGraph(nodes, count, reciprocity=0))
    assert len(set(zip(sources, targets, strict=True))) == count


def test_every_format_holds_the_same_graph(load_graph, tmp_path):
    fingerprints = set()
    for name in ("e.tsv", "e.csv", "e.parquet", "e.tsv.gz"):
        generated = generate(tmp_path / name, 200, 1500, communities=4, seed=5, labels=tmp_path / "labels.tsv")
        graph = load_graph(tmp_path / name, labels=tmp_path / "labels.tsv")
        assert graph.edge_count == generated.edges == 1500 and np.array_equal(graph.labels, generated.memberships[:, 0])
        fingerprints.add(graph.fingerprint)
    assert len(fingerprints) == 1
    assert not np.array_equal(
        collect_edges(PlantedGraph(200, 1500, seed=5)), collect_edges(PlantedGraph(200, 1500, seed=6))
    )


def test_demo(load_graph):
    graph = load_graph("demo")
    assert (graph.node_count, graph.edge_count, len(graph.label_names)) == (1500, 20_000, 8)
    assert (
        np.repeat(graph.labels, np.diff(graph.out_edges.indptr)) == graph.labels[graph.out_edges.indices]
    ).mean() > 0.7


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("e.tsv", {"nodes": 1}, "`nodes=1`"),
        ("e.tsv", {"edges": 10**6}, "`edges=1000000`"),
        ("e.tsv", {"reciprocity": 2}, "`reciprocity=2`"),
        ("e.tsv", {"communities": 0}, "`communities=0`"),
        ("e.xlsx", {}, "expected .parquet"),
    ],
)
def test_bad_requests_are_rejected(tmp_path, name, arguments, message):
    with pytest.raises(DlsmError, match=message):
        generate(tmp_path / name, **({"nodes": 100, "edges": 500} | arguments))
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept_unless_it_is_the_same(write_file, tmp_path):
    with pytest.raises(DlsmError, match="already exists"):
        generate(write_file("user data", "e.tsv"), 100, 500)
    assert (tmp_path / "e.tsv").read_text() == "user data"
    assert generate(tmp_path / "f.tsv", 100, 500).edges == generate(tmp_path / "f.tsv", 100, 500).edges
