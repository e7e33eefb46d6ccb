import numpy as np
import pytest
import torch
from scipy import sparse, stats

import dlsm
from bench.degree_correlation import compute_degree_correlations
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.presets import ABLATIONS
from dlsm.engine.models.side_information import FeatureDecoder
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.models import (
    ATTRIBUTES,
    EDGES,
    FEATURES,
    GROUPS,
    LABELS,
    MODEL_OPTIONS,
    NODE_COUNT,
    PAIRS,
    assert_learned_and_reproducible,
    compute_scores,
    read_columns,
    train_model,
)


@pytest.mark.parametrize("sampler", ["full", "neighbor", "subgraph"])
@pytest.mark.parametrize("model", MODEL_OPTIONS)
def test_each_model_trains_scores_and_exports_with_each_sampler(model, sampler, tmp_path):
    assert_learned_and_reproducible(train_model(tmp_path, sampler=sampler, **MODEL_OPTIONS[model]))


@pytest.mark.triton
@pytest.mark.parametrize("model", ["lgvg", "vgae", "gravity"])
def test_triton_gives_the_loss_of_numba(model, tmp_path, request):
    features = sparse.csr_array(FEATURES[:16])
    graph = build_graph(tmp_path, generate_edges(16, 70), features=features, labels={0: "a", 1: "b"})
    settings = {"input_width": 16, "hidden": (16,), "ladder": (4, 16), "dimensions": 16, "negatives": 32, "dropout": 0}

    def compute_totals(device):
        step = make_training_step(graph, device, model=model, side_information=model == "lgvg", table=False, **settings)
        inputs = step.prepare_inputs(step.derive_seeds(0).to(device))
        for _ in range(2):
            step.update_weights(inputs, torch.tensor([1e-3, 0], device=device))
        return step.collect_totals()

    expected = compute_totals("cpu")
    assert compute_totals(request.getfixturevalue("triton_device")) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("preset", [*ABLATIONS, "epm"])
def test_presets_learn_without_what_they_remove(preset, tmp_path):
    run = train_model(tmp_path, preset=preset)
    assert_learned_and_reproducible(run)
    columns = read_columns(run)
    assert ("membership_2" not in columns) == (preset in ("no-hierarchy", "epm"))
    assert (columns["membership_1"] == 1).all() == (preset in ("positions-only", "no-memberships"))
    if preset != "epm":
        assert np.allclose(columns["gamma"], 1) == (preset in ("positions-only", "no-factors"))
        assert (columns["gamma"] == columns["delta"]).all() == (preset not in ("no-memberships", "no-hierarchy"))


@pytest.mark.parametrize(("model", "membership_dim"), [("dlsm", 50), ("lgvg", 64), ("vgae", None), ("gravity", None)])
def test_paper_preset_learns_with_the_widths_of_each_paper(model, membership_dim, tmp_path):
    run = train_model(tmp_path, preset="paper", model=model, steps=150)
    assert_learned_and_reproducible(run)
    assert {name: column.shape[-1] for name, column in read_columns(run).items()}.get("membership_1") == membership_dim


@pytest.mark.parametrize(
    "options",
    [
        {"model": "dlsm", "preset": "lgvg-x"},
        {"model": "lgvg", "preset": "no-factors"},
        {"model": "lgvg", "dimensions": 8},
        {"model": "vgae", "ladder": (4, 8)},
        {"model": "gravity", "concentration": 2.0},
        {"model": "dlsm", "label_weight": 1.0},
    ],
    ids=str,
)
def test_option_of_another_model_is_refused(options, tmp_path):
    with pytest.raises(dlsm.DlsmError, match=f"does not apply to `model='{options['model']}'`"):
        train_model(tmp_path, **options)


@pytest.mark.parametrize("options", [{"model": "lgvg"}, {"model": "lgvg", "link": "poisson"}, {}])
def test_undirected_scores_are_symmetric(options, tmp_path):
    run = train_model(tmp_path, undirected=True, steps=10, **options)
    assert compute_scores(run, PAIRS) == pytest.approx(compute_scores(run, PAIRS[:, ::-1]), abs=1e-4)


def test_activity_and_popularity_follow_the_degrees(tmp_path):
    run = dlsm.train("demo", tmp_path, steps=100, validations=1, ranker=False, progress=False)
    correlations = compute_degree_correlations(RunDirectory(run.path))
    assert correlations["activity_rho"] > 0.5
    assert correlations["popularity_rho"] > 0.5


def test_lgvg_x_classifies_unlabeled_nodes(tmp_path):
    columns = read_columns(train_model(tmp_path, preset="lgvg-x", steps=150, **ATTRIBUTES))
    is_unlabeled = np.arange(NODE_COUNT) % 4 > 0
    assert np.mean(columns["class"][is_unlabeled] == [f"group {group}" for group in GROUPS[is_unlabeled]]) > 0.9
    assert columns["class_probabilities"].sum(1) == pytest.approx(1, abs=1e-5)


def test_only_lgvg_x_trains_on_labels(tmp_path):
    labeled, unlabeled = (
        train_model(tmp_path / name, model="lgvg", steps=10, **ATTRIBUTES | {"labels": labels}).embeddings()
        for name, labels in (("labeled", LABELS), ("unlabeled", None))
    )
    assert labeled == unlabeled


@pytest.mark.parametrize("make_matrix", [np.asarray, sparse.csr_array])
def test_feature_loss_is_the_mean_squared_error(make_matrix, tmp_path):
    torch.manual_seed(0)
    graph = build_graph(tmp_path, EDGES, features=make_matrix(FEATURES))
    decoder = FeatureDecoder(8, graph, standardize=True)
    torch.nn.init.normal_(decoder.output)
    z = torch.rand(NODE_COUNT, 8)
    scaled = stats.zscore(FEATURES) if make_matrix is np.asarray else FEATURES / np.sqrt(np.square(FEATURES).mean())
    hidden = torch.cat([torch.nn.functional.leaky_relu(decoder.hidden(z), 0.2), torch.ones(NODE_COUNT, 1)], 1)
    expected = (torch.from_numpy(scaled) - hidden @ decoder.output.T).square().mean()
    device_graph = make_training_step(graph).graph
    actual = decoder(z, device_graph.features, device_graph.node_indices).mean()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)


def test_vgae_samples_and_kl_are_those_of_a_normal(tmp_path):
    model = make_training_step(build_graph(tmp_path, EDGES), model="vgae", dimensions=32).state.model
    mean, deviation = 0.8, 0.3
    with torch.no_grad():
        model.latent.head.bias.copy_(torch.tensor([mean, np.log(np.expm1(deviation - 1e-4))]).repeat_interleave(32))
        columns, kl = model.latent(torch.zeros(5000, sum(model.encoder.state_dims)), torch.tensor(5))
    assert stats.kstest(columns["z"].flatten(), stats.norm(mean, deviation).cdf).statistic < 0.005
    expected_kl = torch.distributions.kl_divergence(
        torch.distributions.Normal(mean, deviation), torch.distributions.Normal(0, 1)
    )
    assert kl[0].item() == pytest.approx(32 * expected_kl.item(), rel=1e-4)
