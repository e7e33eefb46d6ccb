import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

import dlsm
from dlsm.engine.sampling import softmax_terms
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, compute_softmax_terms, score_pairs
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.kernels import make_decoder_tensors


def sample_batch(step):
    return step.sampler.sample_batch(step.derive_seeds(0))


@pytest.mark.parametrize("reciprocal_weight", [0, 2])
def test_loss_equals_the_documented_sums_if_all_non_edges_are_sampled(reciprocal_weight, tmp_path):
    edges = generate_edges(40, 200)
    settings = {"softmax_share": 0.4, "source_power": 0.5, "negative_weight": 3, "reciprocal_weight": reciprocal_weight}
    step = make_training_step(build_graph(tmp_path, edges), sampler="full", smoothing=0, reverse_weight=0, **settings)
    batch = sample_batch(step)
    inputs = DecoderInputs(LinkFunction.DISTANCE, *make_decoder_tensors(LinkFunction.DISTANCE, 40, 8))
    scores = score_pairs(inputs, *torch.cartesian_prod(torch.arange(40), torch.arange(40)).T).view(40, 40)
    is_edge = torch.zeros(40, 40, dtype=torch.bool)
    is_edge[*edges.T] = True
    log_partitions = scores.masked_fill(is_edge | torch.eye(40, dtype=torch.bool), -torch.inf).logsumexp(1)
    out_degrees = is_edge.sum(1)
    source_weights = out_degrees.clamp_min(1) ** -0.5 / (0.3 * out_degrees.sqrt().sum())
    losses = softplus(log_partitions[:, None] - scores) * source_weights[:, None]

    mutual_counts = (is_edge & is_edge.T).sum(1)
    reciprocity = mutual_counts.sum() / len(edges)
    receiver_lifts, sender_lifts = ((mutual_counts / reciprocity + 2) / (is_edge.sum(axis) + 2) for axis in (0, 1))
    odds = reciprocity / (1 - reciprocity) * receiver_lifts[:, None] * sender_lifts * ~is_edge
    sources, targets = batch.pairs.sources[0], batch.pairs.targets[0]
    softmax_loss = losses[sources, targets].sum() + reciprocal_weight * (losses * odds)[targets, sources].sum()
    expected = 0.4 * softmax_loss + 0.6 * (3 * log_partitions.exp() / 40).log1p().mean()

    endpoints = batch.pairs.sources.flatten(), batch.pairs.targets.flatten()
    pair_scores, log_means = compute_softmax_terms(inputs, *endpoints, batch.negatives)
    actual = step.compute_loss.compute_softmax_loss(pair_scores, log_means, batch.softmax)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)


def test_reciprocated_edges_are_counted_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(softmax_terms, "CHUNK_EDGE_COUNT", 7)
    edges = generate_edges(40, 300)
    is_edge = np.zeros((40, 40), bool)
    is_edge[*edges.T] = True
    graph = make_training_step(build_graph(tmp_path, edges), smoothing=0).graph
    np.testing.assert_array_equal(softmax_terms.count_reciprocated_edges(graph), (is_edge & is_edge.T).sum(1))


@pytest.mark.parametrize("bipartite", [False, True])
def test_hard_negatives_are_the_non_edges_within_a_block(bipartite, tmp_path):
    graph = dlsm.prepare(generate_edges(300, 2000), tmp_path / "graph", bipartite=bipartite)
    settings = {"sampler": "subgraph", "batch_edges": 256, "negatives": 32, "softmax_share": 0.5}
    batch = sample_batch(make_training_step(graph, smoothing=0, **settings))
    block = batch.negatives
    nodes = batch.subgraph.node_indices[: block.row_count].numpy()
    sources, targets = np.repeat(nodes, len(nodes)), np.tile(nodes, len(nodes))
    expected = ~graph.has_edges(sources, targets) & (sources != targets) & (targets >= graph.target_range.start)
    is_masked = np.unpackbits(block.exclusion_mask[: len(nodes)].numpy().view(np.uint8), 1, bitorder="little")
    weights = (block.column_weights[0].numpy() * (1 - is_masked))[:, 32:]
    np.testing.assert_allclose(weights.ravel(), expected / len(graph.target_range))


@pytest.mark.parametrize("model", ["dlsm", "lgvg"])
def test_softmax_alone_learns_to_rank(model, tmp_path):
    settings = {"sampler": "subgraph", "batch_edges": 512, "steps": 40, "smoothing": 0, "table_rate": 0.3}
    run = dlsm.train(
        generate_edges(400, 3000), tmp_path / "run", model=model, softmax_share=1, ranker=False, **settings
    )
    assert run.summary["validation"]["auc"] > 0.8
