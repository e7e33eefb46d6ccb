"""The benchmarks that read finished runs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

import dlsm
from bench import communities, memberships, update, vectors
from dlsm.engine.artifacts.run_directory import RunDirectory
from tests.bench.running import run_benchmark
from tests.support.graphs import GROUP_SIZE, generate_edges


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    return dlsm.train(generate_edges(400, 3000), tmp_path_factory.mktemp("bench") / "run", steps=30, progress=False)


def test_default_partition_is_close_to_louvain(trained_run):
    (row,) = run_benchmark(communities, str(trained_run.path))
    assert row["modularity"] == pytest.approx(trained_run.communities().summary["modularity"])
    assert row["modularity"] > 0.95 * row["louvain modularity"]


def test_memberships_are_graded_against_the_planted_groups(trained_run):
    groups = np.arange(400) // GROUP_SIZE
    planted = np.stack([groups, np.full(400, -1)], 1)
    top, bottom = memberships.grade_memberships(RunDirectory(trained_run.path), planted)
    table = trained_run.embeddings().sort_by("id")
    strongest = np.stack(table["membership_2"].to_numpy()).argmax(1)
    assert bottom["nmi"] == pytest.approx(normalized_mutual_info_score(groups, strongest))
    assert top["accuracy"] <= 16 / 20 and top["f1"] < bottom["f1"] <= 1


def test_late_edges_and_nodes_have_the_requested_fractions(trained_run, tmp_path):
    update.write_inputs(update.Case(trained_run.path / "graph", 0.3, 0.05, 2), tmp_path)
    whole, early, *late = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("all", 0, 1, 2))
    assert pd.concat([early, *late]).sort_values(["source", "target"], ignore_index=True).equals(whole)
    assert len(early) / len(whole) == pytest.approx(0.7, abs=0.03)
    assert len(np.unique(early)) / 400 == pytest.approx(0.95, abs=0.03)


def test_inner_product_candidates_contain_the_exact_top_10(trained_run):
    (row,) = run_benchmark(vectors, f"{trained_run.path} --sources 100")
    assert 0.8 < row["in top 10"] < row["in top 100"] == 1
