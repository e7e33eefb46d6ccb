"""Edge weights in the messages and the pair weights of a batch."""

import numpy as np
import pytest
import torch

from dlsm.engine.graph.edge_attributes import EdgeWeights
from dlsm.engine.graph.weight_compression import LOG_LIMIT, WeightCompression
from dlsm.engine.sampling.registry import SAMPLERS
from tests.support.batches import list_messages, list_pairs, make_sampler, sample_batches
from tests.support.graphs import build_graph, generate_edges

NODE_COUNT = 60
EDGES = generate_edges(NODE_COUNT, 400)
COUNTS = np.random.default_rng(0).integers(1, 3, len(EDGES))  # Their spread is too small to be compressed.


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("weights"), EDGES.repeat(COUNTS, axis=0))


@pytest.mark.parametrize("name", SAMPLERS)
def test_messages_are_weighted_means_and_pairs_keep_their_source_total(name, graph):
    matrix = np.zeros((NODE_COUNT, NODE_COUNT))
    matrix[*EDGES.T] = COUNTS
    sampler = make_sampler(graph, sampler=name)
    (batch,) = sample_batches(sampler, 1)
    for block in batch.subgraph.blocks:
        for lists, weights in ((block.out_lists, matrix), (block.in_lists, matrix.T)):
            receivers, senders = np.array(list_messages(batch, lists)).T
            expected = weights[receivers, senders] / np.bincount(receivers, weights[receivers, senders])[receivers]
            assert lists.weights[lists.indices >= 0].numpy() == pytest.approx(expected, rel=1e-5)
    sources, targets = np.array(list_pairs(batch)).T
    expected = matrix[sources, targets] * (matrix[sources] > 0).sum(1) / matrix[sources].sum(1)
    pair_weights = batch.pairs.weights[0] * sampler.expected_edge_count
    assert pair_weights[pair_weights > 0].numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.triton
def test_triton_weighs_as_numba_does(graph, request):
    def collect_weights(device):
        (batch,) = sample_batches(make_sampler(graph, device, sampler="neighbor", hidden=8, negatives=8), 1)
        (block,) = batch.subgraph.blocks
        weights = torch.cat([batch.pairs.weights.flatten(), block.out_lists.weights, block.in_lists.weights]).cpu()
        return weights[weights > 0]

    expected = collect_weights("cpu")
    torch.testing.assert_close(collect_weights(request.getfixturevalue("triton_device")), expected)


def test_compression_bounds_heavy_tails_in_any_unit():
    weights = np.exp(8 * np.random.default_rng(0).normal(size=1000)).astype(np.float32)
    fractions, rescaled = (
        WeightCompression.fit(EdgeWeights(each, each)).compute_row_fractions(np.array([0, 0, 1000, 1000]), each)
        for each in (weights, weights * 1e9)
    )
    assert fractions == pytest.approx(rescaled, rel=1e-4)
    assert fractions.sum() == pytest.approx(1)
    assert 2 < fractions.max() / fractions.min() < 1.001 * np.exp(2 * LOG_LIMIT)
    assert (np.diff(fractions[weights.argsort()]) >= 0).all()
