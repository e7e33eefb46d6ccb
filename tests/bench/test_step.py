import pytest
import torch

from bench import decoder, eager, step
from dlsm.kernels.decoder import reference
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from tests.bench.running import run_benchmark
from tests.peers import needs_pyg_lib
from tests.support.batches import sample_batches
from tests.support.graphs import build_graph, generate_edges, make_training_step


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("graph"), generate_edges(600, 4000))


@pytest.fixture
def training_step(graph):
    return make_training_step(graph, sampler="neighbor", batch_edges=256)


def test_the_benchmark_compares_equal_batches(graph):
    options = f"--graph {graph.path} --samplers subgraph --batch-edges 256 --steps 1 --device cpu"
    dlsm_row, *baseline_rows = run_benchmark(step, options)
    assert "favors the baseline" in baseline_rows[0]["feed"]
    for row in baseline_rows:
        assert row["edges"] == dlsm_row["edges"]
        assert row["input nodes"] == pytest.approx(dlsm_row["input nodes"], rel=0.2)


def test_the_decoder_benchmark_matches_float64():
    rows = run_benchmark(decoder, "--device cpu --side 300 --width 8 --no-compile")
    assert {row["system"]: row["error"] < 1e-4 for row in rows} == {"dlsm": True, "eager torch": True}


def test_the_baseline_has_the_fused_loss_on_padded_batches_too(device, tmp_path):
    settings = {"batch_edges": 64, "negatives": 32, "input_width": 16, "ladder": (16,), "dimensions": 16}
    graph = build_graph(tmp_path, generate_edges(60, 300))
    training_step = make_training_step(graph, device, sampler="neighbor", hidden=(16,), smoothing=0, **settings)
    fused_loss, baseline_loss = step.check_losses(training_step, *sample_batches(training_step.sampler, 1))
    assert baseline_loss == pytest.approx(fused_loss, rel=1e-4)


def test_a_baseline_with_another_loss_is_not_timed(training_step, monkeypatch):
    score_pairs = reference.score_pairs
    monkeypatch.setattr(reference, "score_pairs", lambda *arguments: score_pairs(*arguments) - 0.05)
    with pytest.raises(AssertionError, match="differs from the fused loss"):
        step.measure_baseline_seconds(training_step, *sample_batches(training_step.sampler, 1))


def test_the_baseline_learns_without_any_fused_kernel(training_step, monkeypatch):
    trainer = eager.EagerTrainer(training_step)
    batch = eager.make_eager_batch(*sample_batches(training_step.sampler, 1))
    monkeypatch.delattr(torch, "get_num_threads")  # Every fused launch now raises an AttributeError.
    torch.manual_seed(0)
    with eager.use_eager_backend():
        losses = [trainer.run_step(batch) for _ in range(10)]
    assert losses[-1] < 0.8 * losses[0]


def test_torch_distributions_give_the_fused_layers_moments():
    torch.manual_seed(0)
    tensors = (torch.randn(20_000, 5, 4), torch.randn(4, 20_000, 4), torch.randn(4), torch.tensor(1))
    expected, expected_kl = sample_dlsm_layer(*tensors, DlsmLayerParams(0.25, 10))
    with eager.use_eager_backend():
        actual, actual_kl = sample_dlsm_layer(*tensors, DlsmLayerParams(0.25, 10))
    assert not torch.allclose(actual, expected, atol=0.01)
    torch.testing.assert_close(torch.std_mean(actual, (1, 2)), torch.std_mean(expected, (1, 2)), rtol=0.02, atol=0.01)
    assert float(actual_kl.mean()) == pytest.approx(float(expected_kl.mean()), rel=0.01)


@needs_pyg_lib
def test_the_loaders_batches_mask_targets_and_have_no_edge_as_a_negative(graph, training_step):
    from bench.eager_loader import build_pyg_loader

    (batch,) = build_pyg_loader(training_step, list(sample_batches(training_step.sampler, 1)), 0)
    nodes = batch.subgraph.node_indices.numpy()
    pairs = batch.pairs
    is_edge, is_reciprocal = (graph.has_edges(nodes[pairs.sources[row]], nodes[pairs.targets[row]]) for row in (0, 1))
    assert is_edge.all()
    assert (is_reciprocal == (pairs.weights[1] == 0).numpy()).all()
    out_messages = batch.subgraph.blocks[0].out_lists.coordinates
    in_messages = batch.subgraph.blocks[0].in_lists.coordinates
    sources = torch.cat([out_messages.rows, in_messages.indices])
    targets = torch.cat([out_messages.indices, in_messages.rows])
    assert graph.has_edges(nodes[sources], nodes[targets]).all()
    assert not torch.isin(sources << 32 | targets, (pairs.sources << 32 | pairs.targets)[0]).any()
    negatives = batch.negatives
    block, row, column = negatives.pair_weights.nonzero().T
    assert not graph.has_edges(nodes[block * negatives.row_count + row], nodes[negatives.columns[block, column]]).any()
