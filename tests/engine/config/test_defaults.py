import pytest

from dlsm.engine.config.budget import MIN_WORKER_BATCH_EDGE_COUNT
from dlsm.engine.config.defaults import resolve_settings
from dlsm.engine.config.merge import merge_options
from dlsm.engine.config.statistics import GraphStatistics

STATISTICS = {
    "node_count": 1000,
    "edge_count": 2000,
    "undirected": False,
    "is_nearly_symmetric": False,
    "leaf_edge_fraction": 0.1,
    "feature_count": 0,
    "feature_homophily": 0.5,
}
WORDS = {"feature_count": 3000, "feature_homophily": 0.8}


def resolve(statistics, worker_count=1, on_gpu=False, preset=None, **options):
    settings = merge_options(preset, None, options).settings
    return resolve_settings(settings, GraphStatistics(**STATISTICS | statistics), {}, worker_count, on_gpu)


@pytest.mark.parametrize("edge_count", [2000, 20_000])
@pytest.mark.parametrize("use_table", [False, True])
def test_feature_regularization_follows_the_table_option(edge_count, use_table):
    plan = resolve(WORDS | {"edge_count": edge_count}, table=use_table)
    assert (plan["feature_dropout"], plan["principal_start"]) == ((0, False) if use_table else (0.6, True))


@pytest.mark.parametrize(
    ("statistics", "use_table", "is_auxiliary"),
    [
        (WORDS, False, False),
        (WORDS | {"edge_count": 20_000}, True, False),
        (WORDS | {"feature_count": 3}, True, True),
        (WORDS | {"feature_homophily": 0.5}, True, True),
    ],
)
def test_only_many_homophilous_features_replace_the_table(statistics, use_table, is_auxiliary):
    plan = resolve(statistics)
    assert (plan["table"], plan["auxiliary_features"]) == (use_table, is_auxiliary)


def test_masking_follows_the_symmetry_and_the_leaves():
    assert (resolve({})["hide_reverse"], resolve({})["visible_share"]) == (False, 0)
    assert resolve({"is_nearly_symmetric": True})["hide_reverse"]
    assert resolve({"leaf_edge_fraction": 0.9})["visible_share"] == 0.5


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("edge_count", [200_000, 3_000_000, 100_000_000])
@pytest.mark.parametrize("worker_count", [2, 3, 8])
def test_total_sampled_edge_count_is_independent_of_the_worker_count(on_gpu, edge_count, worker_count):
    statistics = {"node_count": edge_count // 10, "edge_count": edge_count}
    single, divided = resolve(statistics, 1, on_gpu), resolve(statistics, worker_count, on_gpu)
    sampled_count = divided["steps"] * divided["batch_edges"] * worker_count
    assert sampled_count == pytest.approx(single["steps"] * single["batch_edges"], rel=0.01)
    assert divided["steps"] >= 300


def test_worker_batch_has_a_minimum_and_explicit_values_are_kept():
    statistics = {"node_count": 20_000, "edge_count": 200_000}
    assert resolve(statistics, 64)["batch_edges"] == MIN_WORKER_BATCH_EDGE_COUNT
    assert resolve(statistics, 8, batch_edges=1000)["batch_edges"] == 1000
    plan = resolve(statistics, 8, steps=77)
    assert (plan["steps"], plan["batch_edges"]) == (77, 4096)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("edge_count", [200_000, 30_000_000])
@pytest.mark.parametrize(("effort", "step_factor", "width"), [(0.25, 0.25, 64), (2, 2, 64), (8, 4, 128)])
def test_effort_buys_steps_and_then_width(on_gpu, edge_count, effort, step_factor, width):
    statistics = {"node_count": edge_count // 10, "edge_count": edge_count}
    default, plan = resolve(statistics, on_gpu=on_gpu), resolve(statistics, on_gpu=on_gpu, effort=effort)
    assert plan["steps"] == pytest.approx(step_factor * default["steps"], rel=0.01)
    assert (plan["input_width"], *plan["hidden"], plan["ladder"][-1], plan["dimensions"]) == (width,) * 4


@pytest.mark.parametrize(("edge_count", "options"), [(20_000, {}), (200_000, {"dimensions": 32})])
def test_effort_buys_only_steps_on_few_edges_or_with_an_explicit_width(edge_count, options):
    statistics = {"edge_count": edge_count}
    plan = resolve(statistics, effort=8, **options)
    assert (plan["input_width"], plan["dimensions"]) == (64, options.get("dimensions", 64))
    assert plan["steps"] == 8 * resolve(statistics)["steps"]
    assert resolve(statistics, effort=8, steps=5)["steps"] == 5


def test_more_epochs_bring_more_regularization():
    plans = [resolve({"node_count": 20_000, "edge_count": 200_000}, effort=effort) for effort in (0.1, 1, 3, 1000)]
    for name in "dropout", "weight_decay", "hidden_share":
        assert [plan[name] for plan in plans] == sorted(plan[name] for plan in plans)
        assert plans[0][name] < plans[-1][name]
    assert plans[0]["table_rate"] > plans[1]["table_rate"] > plans[2]["table_rate"] > plans[3]["table_rate"] > 0
    assert plans[-1]["dropout"] <= 0.5


@pytest.mark.parametrize("node_count", [3_500, 10_000, 25_000, 70_000])
def test_a_few_more_nodes_hardly_change_the_objective(node_count):
    below, above = (resolve({"node_count": node_count + offset, "edge_count": 200_000}) for offset in (-10, 10))
    for name in "negative_weight", "reverse_weight", "softmax_share", "table_rate", "smoothing", "steps":
        assert above[name] == pytest.approx(below[name], rel=0.1)


@pytest.mark.parametrize(
    ("statistics", "options", "is_ranking"),
    [
        ({}, {}, True),
        ({}, {"negative_weight": 2}, False),
        ({}, {"negative_weight": 2, "softmax_share": 0.5}, True),
        ({}, {"softmax_share": 0}, False),
        ({}, {"preset": "paper"}, False),
        ({}, {"model": "gravity"}, False),
        (WORDS, {}, False),
        ({"edge_count": 3000}, {}, False),
        ({"leaf_edge_fraction": 1.0}, {}, False),
    ],
)
def test_ranking_objective_is_the_default_of_dlsm_with_a_table(statistics, options, is_ranking):
    plan = resolve({"edge_count": 5000} | statistics, **options)
    assert (plan["softmax_share"] > 0, plan["reciprocal_weight"] > 0) == (is_ranking, is_ranking)


@pytest.mark.parametrize(("is_bipartite", "degree", "smoothing"), [(True, 9, 10), (True, 4, 24), (False, 9, 24)])
def test_large_dense_bipartite_graphs_are_smoothed_less(is_bipartite, degree, smoothing):
    plan = resolve({"is_bipartite": is_bipartite, "node_count": 100_000, "edge_count": degree * 100_000})
    assert plan["smoothing"] == smoothing
