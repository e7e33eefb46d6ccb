"""Inputs on which the default settings must give a usable model."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from dlsm.engine.models.features import fit_feature_transform
from tests.support.graphs import GROUP_SIZE, build_graph, generate_edges
from tests.support.models import compute_scores, train_model

DEFAULT_SCHEDULE = {"steps": None, "batch_edges": None, "validations": None}
NODE_COUNT = 300
SPARSE_GRAPH = {"edges": generate_edges(NODE_COUNT, 1100), "nodes": list(range(NODE_COUNT)), "test_fraction": 0.3}


def make_raw_columns():
    """A year, a heavy-tailed count and noise, all unrelated to the edges."""
    random = np.random.default_rng(0)
    columns = [random.integers(1990, 2020, NODE_COUNT), random.pareto(1.2, NODE_COUNT) * 10 // 1]
    return np.stack([*columns, random.normal(size=NODE_COUNT)], 1).astype(np.float32)


def make_words():
    is_topical = np.arange(NODE_COUNT)[:, None] // GROUP_SIZE == np.arange(900) // 60
    return (np.random.default_rng(0).random(is_topical.shape) < np.where(is_topical, 0.15, 0.02)).astype(np.float32)


def measure_auc(directory, **options):
    return train_model(directory, **DEFAULT_SCHEDULE | SPARSE_GRAPH | options).evaluate()["auc"]


@pytest.fixture(scope="module")
def featureless_auc(tmp_path_factory):
    return measure_auc(tmp_path_factory.mktemp("featureless"))


@pytest.mark.parametrize(("is_hub_source", "seed"), [(True, 1), (False, 2)])
def test_edges_of_a_star_rank_above_pairs_of_leaves(is_hub_source, seed, tmp_path):
    leaves = np.arange(1, 1001)
    edges = np.stack([0 * leaves, leaves] if is_hub_source else [leaves, 0 * leaves], 1)
    run = train_model(tmp_path, edges, seed=seed, **DEFAULT_SCHEDULE)
    scores = compute_scores(run, np.concatenate([edges, np.stack([leaves, np.roll(leaves, 1)], 1)]))
    assert roc_auc_score(np.repeat([1, 0], len(leaves)), scores) > 0.95


@pytest.mark.parametrize("kind", ["raw", "noise"])
def test_uninformative_features_do_not_lower_the_auc(kind, featureless_auc, tmp_path):
    noise = np.random.default_rng(0).normal(size=(NODE_COUNT, 100)).astype(np.float32)
    assert measure_auc(tmp_path, features=make_raw_columns() if kind == "raw" else noise) > featureless_auc - 0.02


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_wide_features_are_regularized(convert, tmp_path):
    options = {"edges": generate_edges(NODE_COUNT, 700), "features": convert(make_words())}
    options |= {"steps": 100, "valid_fraction": 0}  # So few validation edges would select a step at random.
    unregularized_auc = measure_auc(tmp_path / "plain", feature_dropout=0, principal_start=False, **options)
    assert measure_auc(tmp_path / "default", **options) > unregularized_auc + 0.03


def test_sparse_column_of_years_does_not_outweigh_the_words(tmp_path):
    features = np.hstack([make_words(), make_raw_columns()[:, :1]])
    graph = build_graph(tmp_path, SPARSE_GRAPH["edges"], NODE_COUNT, features=sparse.csr_array(features))
    scaled = features * fit_feature_transform(graph, standardize=True).scale.numpy().T
    assert scaled[:, -1].mean() == pytest.approx(scaled[:, :-1].max(), rel=0.01)
    assert np.square(scaled).mean() == pytest.approx(1, rel=1e-3)
