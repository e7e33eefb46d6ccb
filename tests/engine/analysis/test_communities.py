from typing import NamedTuple

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import linear_sum_assignment

import dlsm
from dlsm.engine.analysis import memberships, modularity, partition
from dlsm.engine.analysis.clustering import score_clusters

NODE_COUNT = 150
GROUP_COUNT = 10
GROUP_SIZE = 15
TRAIN_OPTIONS = {"model": "lgvg", "undirected": True, "ranker": False, "progress": False}


class PlantedRun(NamedTuple):
    run: dlsm.TrainedRun
    network: nx.Graph
    member_mask: np.ndarray  # bool [NODE_COUNT, GROUP_COUNT]


@pytest.fixture(scope="module", params=[0, 0.3])
def planted(request, tmp_path_factory):
    """LGVG on dense groups. The parameter is the fraction of nodes that join a second group."""
    generator = np.random.default_rng(0)
    member_mask = np.arange(NODE_COUNT)[:, None] // GROUP_SIZE == np.arange(GROUP_COUNT)
    overlapping_nodes = np.flatnonzero(generator.random(NODE_COUNT) < request.param)
    member_mask[overlapping_nodes, generator.integers(GROUP_COUNT, size=len(overlapping_nodes))] = True
    probabilities = np.where(member_mask @ member_mask.T, 0.7, 0.005)
    edges = np.argwhere(np.triu(generator.random(probabilities.shape) < probabilities, 1))
    run = dlsm.train(edges, tmp_path_factory.mktemp("planted") / "run", ladder=(4, 16), **TRAIN_OPTIONS)
    return PlantedRun(run, nx.Graph(edges.tolist()), member_mask)


def test_lgvg_memberships_recover_the_planted_groups(planted):
    communities = planted.run.communities()
    layer = communities.summary["layers"][-1]
    assert layer["truncation"] == 16 and 9 <= layer["active"] <= 12

    inferred = np.zeros((NODE_COUNT, 16))
    for row in pa.Table.from_batches(communities.iterate_batches()).to_pylist():
        inferred[row["id"], row["layer_2"]] = 1
    f1 = 2 * planted.member_mask.T @ inferred / (planted.member_mask.sum(0)[:, None] + inferred.sum(0))
    assert f1[linear_sum_assignment(-f1)].mean() > 0.9
    for community in layer["members"]:
        index = community["community"]
        assert community["size"] == inferred[:, index].sum()
        assert planted.member_mask[community["strongest"], f1[:, index].argmax()].mean() >= 0.9


def test_hierarchy_links_active_communities_by_phi(planted):
    summary = planted.run.communities().summary
    phi = np.array(planted.run.metadata["phi"][0])
    assert phi.shape == (16, 4) and phi.min() >= 0 and phi.sum(0) == pytest.approx(1)
    parents, children = ({member["community"] for member in layer["members"]} for layer in summary["layers"])
    assert {link["community"] for link in summary["hierarchy"]} == children
    for link in summary["hierarchy"]:
        assert link["parent"] in parents and link["weight"] == phi[link["community"], link["parent"]]


def test_hierarchy_recovers_planted_groups_of_communities(tmp_path):
    fine = np.arange(240) // 20
    coarse = np.arange(240) // 80
    probabilities = np.where(fine[:, None] == fine, 0.7, np.where(coarse[:, None] == coarse, 0.08, 0.003))
    edges = np.argwhere(np.triu(np.random.default_rng(0).random(probabilities.shape) < probabilities, 1))
    run = dlsm.train(edges, tmp_path / "run", ladder=(4, 24), valid_fraction=0, **TRAIN_OPTIONS)
    summary = run.communities().summary
    first_parents = {link["community"]: link["parent"] for link in reversed(summary["hierarchy"])}
    members = summary["layers"][-1]["members"]
    parents = np.array([first_parents[member["community"]] for member in members])
    groups = np.array([np.bincount(coarse[member["strongest"]]).argmax() for member in members])
    assert score_clusters(parents, groups)["micro_f1"] > 0.85


def test_result_is_independent_of_chunk_sizes_and_robust_to_sampling(planted, monkeypatch):
    expected = planted.run.communities(GROUP_COUNT)
    monkeypatch.setattr(memberships, "ROW_CHUNK_SIZE", 7)
    monkeypatch.setattr(modularity, "EDGE_CHUNK_SIZE", 100)
    assert planted.run.communities(GROUP_COUNT).summary == expected.summary
    monkeypatch.setattr(partition, "MAX_FITTED_NODE_COUNT", 110)
    assert score_clusters(planted.run.communities(GROUP_COUNT).assignments, expected.assignments)["nmi"] > 0.85


def test_default_partition_reports_its_modularity_and_matches_louvain(planted):
    communities = planted.run.communities()
    ids = communities.node_ids.to_numpy()
    groups = [ids[communities.assignments == index] for index in range(communities.summary["communities"])]
    sizes = [member["size"] for member in communities.summary["members"]]
    assert sizes == sorted(map(len, groups), reverse=True) and min(sizes) > 0
    assert communities.summary["modularity"] == pytest.approx(nx.community.modularity(planted.network, groups))
    louvain_groups = nx.community.louvain_communities(planted.network, seed=0)
    assert communities.summary["modularity"] > 0.98 * nx.community.modularity(planted.network, louvain_groups)

    for member, group in zip(communities.summary["members"], groups, strict=True):
        internal_degrees = dict(planted.network.subgraph(group).degree)
        typicality = {node: degree**2 / planted.network.degree[node] for node, degree in internal_degrees.items()}
        assert internal_degrees[member["strongest"][0]] == max(internal_degrees.values())
        assert typicality[member["typical"][0]] == pytest.approx(max(typicality.values()))


@pytest.mark.parametrize("planted", [0], indirect=True)
def test_default_partition_recovers_disjoint_groups(planted):
    communities = planted.run.communities()
    assert communities.summary["communities"] == GROUP_COUNT
    assert score_clusters(communities.assignments, communities.node_ids.to_numpy() // GROUP_SIZE)["micro_f1"] == 1


def test_labels_set_the_count_and_min_size_excludes_small_classes(planted):
    single_group_nodes = np.flatnonzero(planted.member_mask.sum(1) == 1).tolist()
    labels = {node: f"group {node // GROUP_SIZE}" for node in single_group_nodes}
    summary = planted.run.communities(labels=labels).summary
    assert summary["communities"] == GROUP_COUNT and summary["micro_f1"] > 0.95
    labels |= {node: f"singleton {node}" for node in range(NODE_COUNT - GROUP_SIZE, NODE_COUNT)}
    summary = planted.run.communities(labels=labels, min_size=2).summary
    assert sorted(member["label"] for member in summary["members"]) == [f"group {group}" for group in range(9)]


def test_min_size_dissolves_only_the_small_communities(planted):
    original = planted.run.communities(k=30).assignments
    dissolved = planted.run.communities(k=30, min_size=6).assignments
    is_large = np.bincount(original) >= 6
    assert not is_large.all()
    assert np.bincount(dissolved).min() >= 6 and dissolved.max() + 1 == is_large.sum()
    kept_mask = is_large[original]
    assert score_clusters(dissolved[kept_mask], original[kept_mask])["micro_f1"] == 1
    assert planted.run.communities(min_size=NODE_COUNT + 1).summary["communities"] == 1


@pytest.mark.parametrize(
    "options",
    [{"k": value} for value in (0, NODE_COUNT + 1, 2.5, "3", True)]
    + [{"min_size": value} for value in (-1, 1.5, None)]
    + [{"min_size": 2, "labels": {0: "a"}}],
    ids=str,
)
def test_invalid_options_are_named(planted, options):
    with pytest.raises(dlsm.DlsmError, match=f"`{next(iter(options))}"):
        planted.run.communities(**options)
