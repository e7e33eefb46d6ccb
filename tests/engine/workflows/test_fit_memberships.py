"""DLSM's derived memberships."""

import numpy as np
import pyarrow as pa
import pytest

import dlsm
from dlsm.engine.graph.synthetic import PlantedGraph
from tests.support.graphs import make_edge_table

COMMUNITY_COUNT = 6
GRAPH = PlantedGraph(480, 9000, communities=COMMUNITY_COUNT, overlap=0.2)
EDGES = make_edge_table(np.concatenate([np.stack(batch, 1) for batch in GRAPH.batches()]))
OPTIONS = {"ladder": (4, 32), "validations": 1, "ranker": False, "device": "cpu", "progress": False}


def read_column(run, name):
    return np.stack(run.embeddings()[name].to_numpy())


def test_memberships_recover_overlapping_communities_and_their_number(tmp_path):
    run = dlsm.train(EDGES, tmp_path / "run", steps=30, **OPTIONS)
    coarse, fine = (read_column(run, f"membership_{layer}") for layer in (1, 2))
    is_member = (GRAPH.memberships[:, :, None] == np.arange(COMMUNITY_COUNT)).any(1)
    planted = (fine.T @ is_member).argmax(1)
    assert is_member[np.arange(len(fine)), planted[fine.argmax(1)]].mean() > 0.97
    assert fine.sum(1) == pytest.approx(1, abs=1e-5) and not fine[:, COMMUNITY_COUNT:].any()
    parents = np.corrcoef(fine[:, :COMMUNITY_COUNT].T, coarse.T)[:COMMUNITY_COUNT, COMMUNITY_COUNT:].argmax(1)
    np.testing.assert_allclose(fine[:, :COMMUNITY_COUNT] @ np.eye(4)[parents], coarse, atol=1e-5)

    communities = run.communities()
    assert [layer["active"] for layer in communities.summary["layers"]] == [4, COMMUNITY_COUNT]
    lists = pa.Table.from_batches(communities.iterate_batches())["layer_2"].to_pylist()
    is_exact = [set(planted[listed]) == set(row.nonzero()[0]) for listed, row in zip(lists, is_member, strict=True)]
    assert np.mean(is_exact) > 0.85


def test_stored_gates_change_only_the_memberships(tmp_path):
    derived = dlsm.train(EDGES, tmp_path / "derived", steps=1, **OPTIONS)
    gates = dlsm.train(EDGES, tmp_path / "gates", steps=1, store_gates=True, **OPTIONS)
    assert derived.metadata == gates.metadata | {"derived_memberships": True}
    assert derived.embeddings(["z", "gamma", "delta"]).equals(gates.embeddings(["z", "gamma", "delta"]))
    assert read_column(gates, "membership_2").mean() > 0.8
