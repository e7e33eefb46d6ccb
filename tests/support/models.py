"""A small planted graph, the models that train on it, and their scores as docs/export.md defines them."""

import numpy as np
import pytest
from scipy import special

import dlsm
from tests.support.graphs import GROUP_SIZE, generate_edges, make_edge_table

NODE_COUNT = 200
EDGES = generate_edges(NODE_COUNT, 2400)
GROUPS = np.arange(NODE_COUNT) // GROUP_SIZE
FEATURES = (np.eye(10)[GROUPS] + np.random.default_rng(0).normal(0, 0.5, (NODE_COUNT, 10))).astype(np.float32)
LABELS = {node: f"group {GROUPS[node]}" for node in range(0, NODE_COUNT, 4)}
ATTRIBUTES = {"nodes": list(range(NODE_COUNT)), "features": FEATURES, "labels": LABELS}
MODEL_OPTIONS = {
    "dlsm": {},
    "undirected dlsm": {"undirected": True},
    "lgvg": {"model": "lgvg"},
    "lgvg-x": {"model": "lgvg", "side_information": True, "undirected": True, **ATTRIBUTES},
    "vgae": {"model": "vgae"},
    "gravity": {"model": "gravity"},
}
SHORT_RUN = {"steps": 60, "batch_edges": 512, "validations": 2, "ranker": False}
PAIRS = np.random.default_rng(1).permutation(NODE_COUNT).reshape(-1, 2)


def train_model(directory, edges=EDGES, **options):
    return dlsm.train(make_edge_table(edges), directory, progress=False, **SHORT_RUN | {"device": "cpu"} | options)


def compute_scores(run, pairs):
    return run.score(make_edge_table(pairs))["score"].to_numpy()


def read_columns(run):
    table = run.embeddings().sort_by("id")
    return {name: np.array(table[name].to_pylist()) for name in table.column_names}


def compute_documented_scores(columns, metadata):
    sources, targets = PAIRS.T
    z = columns["z"]
    difference = z[sources] - z[targets]
    if metadata["model"] == "dlsm":
        weighted = (columns["gamma"][sources], columns["delta"][targets]) * difference
        return metadata["beta"][0] - metadata["beta"][1:] @ np.linalg.norm(weighted, axis=2)
    if metadata["model"] == "gravity":
        return columns["mass"][targets, 0] - np.log(np.square(difference).sum(1) + 0.01)
    if metadata["model"] == "vgae":
        return (z[sources] * z[targets]).sum(1)
    if metadata["link"] == "poisson":
        return np.log(np.expm1((z[sources] @ metadata["interaction"] * z[targets]).sum(1) + 1e-6))
    unit = z / np.sqrt(np.square(z).sum(1, keepdims=True) + metadata["softening"])
    return special.logit(((unit[sources] * unit[targets]).sum(1) + 1e-6) / (1 + 2e-6))


def assert_learned_and_reproducible(run):
    assert run.evaluate()["auc"] > 0.8
    expected = compute_documented_scores(read_columns(run), run.metadata)
    assert compute_scores(run, PAIRS) == pytest.approx(expected, abs=2e-3)
