import subprocess

import numpy as np
import pytest
from pyarrow import parquet

from bench import peers
from bench.grading import Grader, open_split
from bench.systems import heuristic
from dlsm.engine.evaluation.sampled import NEGATIVE_COUNT
from tests.bench.running import run_benchmark
from tests.support.graphs import generate_edges, make_edge_table

SMALL_SETTINGS = {
    "dlsm-ranker": '{"efforts":[0.01],"fanout":4}',
    "biggraph": '{"num_epochs":2,"dimension":16}',
    "cleora": '{"feature_dim":16,"iterations":[2,4]}',
    "als": '{"factors":16,"grid":[[2,10],[10,10]]}',
    "graphsage": '{"seconds":[0.2,1],"batch":256}',
}


@pytest.fixture
def edges_path(tmp_path):
    parquet.write_table(make_edge_table(generate_edges(200, 2000)), tmp_path / "edges.parquet")
    return tmp_path / "edges.parquet"


def measure_system(system, edges_path):
    options = f'--systems {system} heuristic --threads 1 --settings {{"{system}":{SMALL_SETTINGS[system]}}}'
    return run_benchmark(peers, f"{edges_path} {options} --plot {edges_path.parent}/plot.png")


def test_an_edge_file_gives_points_rules_and_a_plot(edges_path):
    results = measure_system("dlsm-ranker", edges_path)
    ranker_point, heuristic_point = results["points"]
    recalls = {rule["rule"]: rule["recall@10"] for rule in results["rules"]}
    assert (ranker_point["length"], heuristic_point["length"]) == ("effort 0.01, 3 steps", "no training")
    assert heuristic_point["auc"] > 0.85
    assert min(ranker_point["recall@10"], recalls["random_walk"]) > 2 * recalls["popularity"]
    assert results["settings"]["edges.parquet"]["dlsm-ranker"]["fanout"] == 4
    assert (edges_path.parent / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("system", ["biggraph", "cleora", "als", "graphsage"])
def test_a_peer_learns(system, edges_path):
    command = [peers.REPOSITORY_ROOT / "bench/environment", peers.SYSTEMS[system].environment, "--existing"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the environment that bench/environment creates")
    _, last_point, _ = measure_system(system, edges_path)["points"]
    assert last_point["auc"] > 0.75
    assert last_point["recall@10"] > 0.2  # Chance is 0.05.


def test_metrics_of_an_oracle_its_negation_and_a_constant(edges_path, tmp_path):
    split = open_split(edges_path, tmp_path)
    grader = Grader(split, "test")
    oracle_scores = split.train.parent.has_edges(*grader.pairs).astype(float)
    assert grader.grade_scores(oracle_scores) == {"auc": 1, "ap": 1, "mrr": 1, "direction": 1}
    assert grader.grade_scores(-oracle_scores)["direction"] == 0
    constant = grader.grade_scores(np.zeros_like(oracle_scores))
    assert (constant["auc"], constant["direction"]) == (0.5, 0.5)
    assert constant["mrr"] == pytest.approx(1 / (1 + NEGATIVE_COUNT / 2), rel=0.1)
    with pytest.raises(ValueError, match="finite"):
        grader.grade_scores(oracle_scores * np.nan)


def test_heuristic_scores_of_a_small_graph():
    edges = np.array([(0, 2), (2, 1), (3, 0), (3, 1), (3, 4), (1, 0)], np.int32).T
    scores = heuristic.score_pairs(edges, 7, *np.array([(0, 1), (0, 4), (2, 4), (5, 6)], np.int32).T.copy())
    assert scores == pytest.approx([1 + 1 / 2 + 1 / 3, 1 / 3, 0, 0], abs=1e-8)
    assert scores[2] > scores[3]


def test_comparison_takes_the_first_run_that_reaches_the_best_biggraph_mrr():
    curves = {"biggraph": [(10, 0.8), (20, 0.9), (30, 0.89)], "dlsm": [(2, 0.895), (5, 0.9), (9, 0.95)]}
    points = [
        {"graph": "g", "system": name, "seconds": seconds, "mrr": mrr}
        for name in curves
        for seconds, mrr in curves[name]
    ]
    (reached,) = peers.compare_with_biggraph(points)
    (not_reached,) = peers.compare_with_biggraph(points[:4])
    assert (reached["dlsm seconds"], reached["time ratio"]) == (5, 0.25)
    assert not_reached["dlsm seconds"] is None


def test_a_fixed_bipartite_split_needs_only_files_of_edges(tmp_path):
    edges = np.random.default_rng(0).permutation(generate_edges(200, 2000))
    edges = edges[np.isin(edges[:, 0], edges[100:, 0]) & np.isin(edges[:, 1], edges[100:, 1])]
    (tmp_path / "input/split").mkdir(parents=True)
    np.savetxt(tmp_path / "input/split/train.tsv.gz", edges[50:], "%d", "\t", header="user\titem", comments="")
    np.savetxt(tmp_path / "input/split/test.tsv.gz", edges[:50], "%d", "\t")
    split = open_split(tmp_path / "input", tmp_path)
    assert split.train.is_bipartite and split.train.edge_count == len(edges) - 50
    assert np.bincount(split.test.labels).tolist() == [50, 50]
