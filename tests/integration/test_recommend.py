import json
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import dlsm
from dlsm import DlsmError
from dlsm.engine.retrieval import pipeline, recommender
from tests.integration.names import EDGES, NAMES, stack_column

NODES = range(len(NAMES))
KNOWN_EDGES = set(map(tuple, EDGES.tolist()))
SCORERS = ["embedding", "ranker"]
ISOLATED_NODES = [80, 81, 82]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A DLSM run on `EDGES` and three isolated nodes."""
    nodes = [*NODES, *ISOLATED_NODES]
    return dlsm.train(EDGES, tmp_path_factory.mktemp("run"), nodes=nodes, steps=30, progress=False, device="cpu")


def list_by_brute_force(run, nodes, k, direction, scorer, partners=NODES, excluded=KNOWN_EDGES):
    rows = []
    for node in nodes:
        pairs = [(node, other) if direction == "out" else (other, node) for other in partners if other != node]
        scored = run.score([pair for pair in pairs if pair not in excluded], scorer=scorer).to_pylist()
        rows += [row | {"rank": rank} for rank, row in enumerate(sorted(scored, key=lambda row: -row["score"])[:k], 1)]
    return rows


def assert_same_rows(table, expected_rows):
    assert table.to_pylist() == [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in expected_rows]


@pytest.mark.parametrize("direction", ["out", "in"])
def test_embedding_lists_equal_scoring_every_pair(any_run, direction, monkeypatch):
    monkeypatch.setattr(recommender, "EXACT_CPU_BATCH_QUERY_COUNT", 7)
    expected = list_by_brute_force(any_run, NODES[::4], 5, direction, "embedding")
    assert_same_rows(any_run.recommend(NODES[::4], 5, direction, scorer="embedding"), expected)


@pytest.mark.parametrize("direction", ["out", "in"])
def test_default_lists_hold_the_scores_of_the_ranker(any_run, direction, monkeypatch):
    monkeypatch.setattr(pipeline, "CHUNK_QUERY_COUNT", 33)
    table = any_run.recommend(k=5, direction=direction)
    assert table["source" if direction == "out" else "target"].to_pylist() == np.repeat(NODES, 5).tolist()
    assert table["rank"].to_pylist() == [1, 2, 3, 4, 5] * len(NODES)
    assert not KNOWN_EDGES & set(zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True))
    assert (np.diff(table["score"].to_numpy().reshape(-1, 5)) <= 0).all()
    np.testing.assert_allclose(table["score"], any_run.score(table.select([0, 1]), scorer="ranker")["score"], atol=1e-4)


@pytest.mark.triton
@pytest.mark.parametrize("scorer", SCORERS)
def test_triton_backend_gives_the_same_lists(run, scorer, request):
    expected = run.recommend([3, 70], k=5, scorer=scorer)
    device = request.getfixturevalue("triton_device")
    assert_same_rows(dlsm.load(run.path, device.type).recommend([3, 70], k=5, scorer=scorer), expected.to_pylist())


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_huge_k_lists_every_new_edge_and_no_nodes_give_no_rows(run, scorer):
    expected = list_by_brute_force(run, [9, 2, 9], 100, "out", scorer, [*NODES, *ISOLATED_NODES])
    assert_same_rows(run.recommend([9, 2, 9], 10**12, scorer=scorer), expected)
    assert run.recommend([], scorer=scorer) == run.recommend(1, scorer=scorer).slice(0, 0)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("direction", ["out", "in"])
@pytest.mark.parametrize("include_known", [False, True])
def test_filters_apply_before_the_cut(run, scorer, direction, include_known):
    candidates = list(NODES[::5])
    excluded = [(3, 5), (3, 10), (15, 3), (20, 41), (41, 45)]
    options = {"candidates": candidates, "exclude": excluded, "include_known": include_known, "scorer": scorer}
    excluded_pairs = set(excluded) if include_known else KNOWN_EDGES | set(excluded)
    expected = list_by_brute_force(run, [3, 41, 5], 6, direction, scorer, candidates, excluded_pairs)
    assert_same_rows(run.recommend([3, 41, 5], 6, direction, **options), expected)


@pytest.mark.parametrize("model", ["dlsm", "lgvg", "vgae", "gravity"])
def test_two_isolated_nodes_score_below_every_edge(model, tmp_path):
    options = {"model": model, "steps": 2, "ranker": False, "progress": False}
    run = dlsm.train(EDGES, tmp_path, nodes=[*NODES, *ISOLATED_NODES], **options)
    assert run.score([(80, 81)])["score"][0].as_py() < run.score(EDGES)["score"].to_numpy().min()


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("direction", ["out", "in"])
def test_an_isolated_node_lists_other_isolated_nodes_last(run, scorer, direction):
    table = run.recommend(81, 100, direction, scorer=scorer)
    assert_same_rows(table, list_by_brute_force(run, [81], 100, direction, scorer, [*NODES, *ISOLATED_NODES]))
    assert table["target" if direction == "out" else "source"].to_pylist()[80:] == [80, 82]


def test_explanations_equal_set_operations(run):
    neighbors = {node: {other for edge in KNOWN_EDGES if node in edge for other in edge} - {node} for node in NODES}
    degrees = np.bincount(EDGES.ravel())
    rows = run.recommend([3, 70], 70, explain=True, candidates=list(NODES)).to_pylist()
    assert {row["shared_neighbor_count"] for row in rows} >= {0, 1, 4}
    for row in rows:
        pair = row["source"], row["target"]
        shared = sorted(neighbors[pair[0]] & neighbors[pair[1]], key=lambda node: (degrees[node], node))
        assert row["reverse_edge"] == (pair[::-1] in KNOWN_EDGES)
        assert row["target_in_degree"] == np.count_nonzero(EDGES[:, 1] == pair[1])
        assert row["shared_neighbor_count"] == len(shared)
        assert [row[f"shared_neighbor_{number}"] for number in (1, 2, 3)] == [*shared, None, None, None][:3]


def test_similar_orders_by_the_cosine_of_centered_positions(run):
    positions = stack_column(run.embeddings(["z"]), "z")
    positions -= positions.mean(0)
    positions /= np.linalg.norm(positions, axis=1, keepdims=True)
    cosines = positions @ positions[7]
    table = run.similar(7, 4)
    assert table["target"].to_pylist() == np.argsort(-cosines)[1:5].tolist()
    np.testing.assert_allclose(table["score"], np.sort(cosines)[::-1][1:5], atol=1e-5)


def test_unknown_ids_can_be_skipped_in_every_input(run, caplog):
    options = {"candidates": [5, 6, 7, 999], "exclude": [(41, 5), (999, 6)], "include_known": True}
    table = run.recommend([999, 41], unknown_ids="skip", **options)
    assert sorted(zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True)) == [(41, 6), (41, 7)]
    assert run.score([(1, 2), (999, 2), (2, 1)], unknown_ids="skip") == run.score([(1, 2), (2, 1)])
    assert run.similar([999, 4], unknown_ids="skip") == run.similar(4)
    assert "Skipped 1 " in caplog.text


def test_a_loaded_run_reads_no_file_again_and_can_be_pickled(run, tmp_path):
    loaded = dlsm.load(shutil.copytree(run.path, tmp_path / "run"), "cpu")
    expected = loaded.recommend(3)
    assert pickle.loads(pickle.dumps(loaded)).recommend(3) == expected
    for directory in ("model", "embeddings", "retriever"):
        shutil.rmtree(tmp_path / "run" / directory)
    assert loaded.recommend(3) == expected


@pytest.mark.parametrize("name", ["retriever.json", "retriever.safetensors"])
def test_a_truncated_retriever_is_named(run, name, tmp_path):
    path = shutil.copytree(run.path, tmp_path / "run") / "retriever" / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DlsmError, match=name):
        dlsm.load(tmp_path / "run").recommend(3)


@pytest.mark.parametrize("options", [{"ranker": False}, {"valid_fraction": 0}])
def test_a_run_without_a_ranker_lists_by_the_embedding(options, tmp_path):
    run = dlsm.train(EDGES, tmp_path, steps=2, progress=False, **options)
    assert run.recommend(3) == run.recommend(3, scorer="embedding")
    with pytest.raises(DlsmError, match="has no ranker"):
        run.score([(1, 2)], scorer="ranker")


@pytest.mark.parametrize(("name", "options"), [("recommend", ["--explain"]), ("similar", [])])
def test_command_takes_ids_or_a_file_and_writes_what_it_prints(named_run, command, tmp_path, name, options):
    printed = command(name, named_run.path, "--node", "007", "NA", "--node=-5", "-k", 2, *options)
    assert [line.split("\t")[:4:3] for line in printed.splitlines()] == [
        ["source", "rank"],
        *([node, rank] for node in ("007", "NA", "-5") for rank in "12"),
    ]
    (tmp_path / "nodes.txt").write_text("007\nNA\n-5\n")
    for file_name in "a.tsv", "a.parquet":
        command(
            name, named_run.path, "--nodes", tmp_path / "nodes.txt", "-k", 2, "--out", tmp_path / file_name, *options
        )
    assert (tmp_path / "a.tsv").read_text("utf-8") == printed
    rows = json.loads(command(name, named_run.path, "--nodes", tmp_path / "nodes.txt", "-k", 2, "--json", *options))[
        "rows"
    ]
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == rows


@pytest.mark.parametrize("option", ["--candidates", "--exclude", "--nodes"])
def test_output_does_not_replace_an_input(run, command, tmp_path, option):
    path = tmp_path / "input.tsv"
    path.write_text(content := "1\t2\n" if option == "--exclude" else "1\n")
    with pytest.raises(SystemExit, match="input"):
        command("recommend", run.path, option, path, "--out", path)
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": "07"}, "no node '07'"),
        ({"candidates": ["NA", "07"]}, "no node '07'"),
        ({"exclude": [("NA", "07")]}, "no node '07'"),
        ({"candidates": ["07"], "unknown_ids": "skip"}, "`candidates` names no node"),
        ({"k": 0}, "k"),
        ({"direction": "up"}, "direction"),
        ({"scorer": "best"}, "scorer"),
    ],
)
def test_invalid_arguments_write_nothing(named_run, options, message, tmp_path):
    with pytest.raises(DlsmError, match=message):
        named_run.write_recommendations(tmp_path / "a.tsv", **options)
    assert not list(tmp_path.iterdir())


def test_an_empty_candidate_file_is_named(run, tmp_path):
    (tmp_path / "candidates.txt").touch()
    with pytest.raises(DlsmError, match=r"candidates\.txt"):
        run.recommend(1, candidates=tmp_path / "candidates.txt")


def test_an_id_that_is_a_formula_is_printed_with_a_warning_and_kept_out_of_a_tsv(command, tmp_path, caplog):
    edges = [("=1+1", "a"), ("a", "b"), ("b", "c"), ("c", "=1+1")]
    run = dlsm.train(edges, tmp_path / "run", steps=1, test_fraction=0, valid_fraction=0)
    assert "a\t=1+1\t" in command("recommend", run.path, "--node", "a")
    assert "would run the id '=1+1'" in caplog.text
    for nodes in [], ["--node", "a"]:
        with pytest.raises(SystemExit, match="allow-formulas"):
            command("recommend", run.path, *nodes, "--out", tmp_path / "a.tsv")
    assert not (tmp_path / "a.tsv").exists()
