import numpy as np
import pandas as pd
import pytest

import dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.inference.export import EmbeddingExport
from dlsm.engine.report import data
from tests.support.graphs import make_training_step

USER_COUNT = 120
ITEM_COUNT = 60
GROUP_COUNT = 4
USERS = set(range(USER_COUNT))
ITEMS = set(range(100, 100 + ITEM_COUNT))  # The ids from 100 to 119 are on both sides.


def draw_edges(probabilities):
    users, items = (np.random.default_rng(0).random(probabilities.shape) < probabilities).nonzero()
    return pd.DataFrame({"user": users, "item": items + 100})


EDGES = draw_edges(
    np.where(np.arange(USER_COUNT)[:, None] % GROUP_COUNT == np.arange(ITEM_COUNT) % GROUP_COUNT, 0.6, 0.01)
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    features = pd.DataFrame({"item": sorted(ITEMS), "genre": [f"genre{item % GROUP_COUNT}" for item in sorted(ITEMS)]})
    directory = tmp_path_factory.mktemp("bipartite") / "run"
    return dlsm.train(EDGES, directory, features=features, steps=60, validations=2, progress=False, device="cpu")


def test_planted_groups_are_learned(run):
    metrics = run.evaluate()
    assert metrics["auc"] > 0.85 and metrics["recall@10"] > 2 * metrics["baselines"]["popularity"]["recall@10"]


def test_every_metric_is_at_chance_on_a_random_graph(tmp_path):
    edges = draw_edges(np.full((400, 200), 0.05))
    metrics = dlsm.train(
        edges, tmp_path / "run", test_fraction=0.5, steps=30, validations=2, progress=False, device="cpu"
    ).evaluate()
    assert [metrics["auc"], metrics["ap"], metrics["direction"]] == pytest.approx([0.5] * 3, abs=0.03)
    assert metrics["mrr"] < 0.015 and metrics["hits@10"] < 0.03
    for lists in (metrics, metrics["embedding"], *metrics["baselines"].values()):
        assert lists["recall@10"] == pytest.approx(10 / 195, abs=0.02)


@pytest.mark.parametrize("scorer", ["ranker", "embedding"])
def test_lists_hold_every_new_partner_of_the_other_side(run, scorer):
    expected = {(user, item) for user in USERS for item in ITEMS} - set(EDGES.itertuples(index=False, name=None))
    for direction in ("out", "in"):
        lists = run.recommend(k=500, direction=direction, scorer=scorer).to_pydict()
        assert sorted(zip(lists["source"], lists["target"], strict=True)) == sorted(expected)
    top = run.recommend(105, scorer=scorer, candidates=[105, 150], include_known=True)
    assert sorted(top["target"].to_pylist()) == [105, 150]
    scores = run.score(top.select(["source", "target"]), scorer=scorer)["score"]
    assert scores.to_numpy() == pytest.approx(top["score"].to_numpy(), abs=1e-3)
    with pytest.raises(DlsmError, match="no source '150'"):
        run.recommend(150, scorer=scorer)


def test_similar_and_influence_take_a_side(run, command, caplog):
    for node, side, expected in [(5, None, USERS), (105, "source", USERS), (105, None, ITEMS)]:
        lists = run.similar(node, k=500, side=side)
        assert sorted(lists["target"].to_pylist()) == sorted(expected - {node})
        assert set(lists["side"].to_pylist()) == {"source" if expected is USERS else "target"}
    assert "'105' is on both sides" in caplog.text
    assert len(command("similar", run.path, "--side", "target", "-k", 1).splitlines()) == 1 + ITEM_COUNT
    neighbors = run.influence(105, side="source")["neighbor"].to_pylist()
    assert sorted(neighbors) == EDGES[EDGES["user"] == 105]["item"].tolist()


def test_outputs_have_a_side_column(run, tmp_path):
    sides = ["source"] * USER_COUNT + ["target"] * ITEM_COUNT
    run.export(tmp_path / "vectors.csv")
    run.export(tmp_path / "vectors.npz")
    run.communities(k=GROUP_COUNT, out=tmp_path / "communities.csv")
    for table in (
        pd.read_csv(tmp_path / "vectors.csv"),
        np.load(tmp_path / "vectors.npz"),
        pd.read_csv(tmp_path / "communities.csv"),
    ):
        assert (table["id"].tolist(), table["side"].tolist()) == (sorted(USERS) + sorted(ITEMS), sides)
    part = EmbeddingExport.from_run(RunDirectory(run.path)).slice_rows(slice(110, 130))
    assert part.to_table()["side"].to_pylist() == sides[110:130]
    with pytest.raises(DlsmError, match="no side column"):
        run.export(tmp_path / "vectors.txt")


def test_community_summaries_and_the_report_name_each_side(run, monkeypatch):
    monkeypatch.setattr(data, "MAX_SAMPLE_SIZE", 15)
    communities = run.communities()
    page = run.report().read_text("utf-8")
    ids = communities.node_ids.to_pylist()
    nodes = {("source" if node < USER_COUNT else "target", node_id): node for node, node_id in enumerate(ids)}
    assert communities.summary["communities"] == GROUP_COUNT
    for member in communities.summary["members"]:
        assert (member["sources"], member["targets"]) == (USER_COUNT // GROUP_COUNT, ITEM_COUNT // GROUP_COUNT)
        for key in ("strongest", "typical"):
            listed = [nodes[name] for name in zip(member[f"{key}_sides"], member[key], strict=True)]
            assert set(communities.assignments[listed]) == {member["community"]}
        assert f"<bdi>{member['typical_sides'][0]} {member['typical'][0]}</bdi>" in page
    for member in communities.summary["layers"][0]["members"]:
        assert set(zip(member["strongest_sides"], member["strongest"], strict=True)) <= nodes.keys()


def test_embed_adds_nodes_to_both_sides(run):
    edges = pd.DataFrame({"item": [0, 100, 104], "user": [0, 150, 150]})
    table = run.embed(edges, features=pd.DataFrame({"genre": ["unseen"], "item": [0]}))
    assert table.select(["id", "side", "out_degree", "in_degree"]).to_pydict() == {
        "id": [150, 0], "side": ["source", "target"], "out_degree": [2, 0], "in_degree": [0, 1]
    }  # fmt: skip


@pytest.mark.parametrize("sampler", ["full", "neighbor", "subgraph"])
def test_training_weighs_only_pairs_from_sources_to_targets(run, sampler):
    step = make_training_step(RunDirectory(run.path).graph, sampler=sampler, batch_edges=128)
    batch = step.sampler.sample_batch(step.derive_seeds(0))
    is_source = batch.subgraph.node_indices[: len(batch.node_weights)] < USER_COUNT
    _, source_weights, columns, column_weights, *_ = batch.negatives
    assert (source_weights > 0).tolist() == is_source.tolist()
    assert (column_weights > 0).tolist() == ((columns >= 0) & ~is_source[columns]).tolist()
    assert len(batch.pairs.weights) == 1
