import numpy as np
import pytest
import torch

from bench.configuration import make_config
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.training.step import build_training_step
from tests.support.graphs import build_graph, generate_edges

NODE_COUNT = 400
FOCUS_NODES = np.arange(40, dtype=np.int32)
BATCH_COUNT = 200


@pytest.mark.parametrize("name", ["neighbor", "subgraph"])
def test_focus_takes_most_of_a_batch_and_the_weights_stay_unbiased(tmp_path, name):
    edges = generate_edges(NODE_COUNT, 4000)
    graph = build_graph(tmp_path, edges)
    config = make_config(graph, sampler=name, batch_edges=128)
    sampler = build_training_step(config, graph, torch.device("cpu"), DistributedContext(), None, FOCUS_NODES).sampler
    edge_counts, edge_weights, node_weights = np.zeros((3, NODE_COUNT))
    for step in range(BATCH_COUNT):
        batch = sampler.sample_batch(sampler.derive_seeds(step))
        nodes = batch.subgraph.node_indices.numpy()
        sources = nodes[batch.pairs.sources[0]]
        np.add.at(edge_counts, sources, 1)
        np.add.at(edge_weights, sources, batch.pairs.weights[0].numpy() / BATCH_COUNT)
        node_weights[nodes[: len(batch.node_weights)]] += batch.node_weights.numpy() / BATCH_COUNT
    assert edge_counts[FOCUS_NODES].sum() > 0.6 * edge_counts.sum()
    assert [edge_weights.sum(), node_weights.sum()] == pytest.approx([1, 1], rel=0.05)
    assert edge_weights[FOCUS_NODES].sum() == pytest.approx(np.isin(edges[:, 0], FOCUS_NODES).mean(), rel=0.1)
    assert node_weights[FOCUS_NODES].sum() == pytest.approx(len(FOCUS_NODES) / NODE_COUNT, rel=0.1)
