import numpy as np
import pytest
import torch

from dlsm.engine.sampling.registry import SAMPLERS
from tests.peers import needs_pyg_lib
from tests.support.batches import (
    describe_batch,
    list_messages,
    list_negative_pairs,
    list_pairs,
    make_sampler,
    sample_batches,
)
from tests.support.graphs import build_graph, generate_edges
from tests.support.ranks import run_on_ranks

SAMPLER_SETTINGS = [pytest.param({"sampler": name}, id=name) for name in SAMPLERS] + [
    pytest.param({"sampler": name, "sampler_backend": "pyg-lib"}, id=f"{name}-pyg-lib", marks=needs_pyg_lib)
    for name in ("neighbor", "subgraph")
]


@pytest.mark.parametrize("settings", SAMPLER_SETTINGS)
@pytest.mark.parametrize("first_node", [0, 70_000])
@pytest.mark.parametrize("undirected", [False, True])
def test_target_edges_are_in_no_message(settings, first_node, undirected, tmp_path):
    graph = build_graph(tmp_path, first_node + np.array([(0, 1), (1, 0), (1, 2)]), undirected=undirected)
    all_targets = set()
    all_messages = set()
    sampler = make_sampler(graph, **settings, hidden_share=0.4, visible_share=0, negatives=4)
    for batch in sample_batches(sampler, 6 if first_node else 40):
        targets = set(list_pairs(batch))
        for block in batch.subgraph.blocks:
            incoming = {(sender, receiver) for receiver, sender in list_messages(batch, block.in_lists)}
            messages = set(list_messages(batch, block.out_lists)) | incoming
            assert not messages & targets
            assert not undirected or not {edge[::-1] for edge in messages} & targets
            all_messages |= messages
        all_targets |= targets
    assert (first_node, first_node + 1) in all_targets & all_messages


@pytest.mark.parametrize("settings", SAMPLER_SETTINGS)
def test_messages_are_distinct_edges_and_degrees_count_them(settings, tmp_path):
    edges = generate_edges(200, 1500)
    (batch,) = sample_batches(make_sampler(build_graph(tmp_path, edges), **settings, fanout=200, hidden=(8,)), 1)
    (block,) = batch.subgraph.blocks
    outgoing = list_messages(batch, block.out_lists)
    incoming = list_messages(batch, block.in_lists)
    assert len(set(outgoing)) == len(outgoing) > 100
    assert {*outgoing, *(pair[::-1] for pair in incoming), *list_pairs(batch)} <= set(map(tuple, edges.tolist()))
    for direction, messages in enumerate((outgoing, incoming)):
        counts = np.bincount([receiver for receiver, _ in messages], minlength=200)
        assert block.degrees[:, direction].tolist() == counts[batch.subgraph.node_indices[: block.row_count]].tolist()
    assert batch.counts.tolist() == [len(list_pairs(batch)), 0]


@pytest.mark.parametrize("settings", SAMPLER_SETTINGS)
def test_negatives_on_a_cycle_are_its_reversed_edges(settings, tmp_path):
    sampler = make_sampler(build_graph(tmp_path, [(0, 1), (1, 2), (2, 0)]), **settings, hidden=(8,), hidden_share=0.9)
    block_pairs = []
    reversed_pairs = []
    for batch in sample_batches(sampler, 2000):
        block_pairs += list_negative_pairs(batch)
        reversed_pairs += list_pairs(batch, is_reversed=True)
    assert len(block_pairs) + len(reversed_pairs) > 10_000
    assert set(block_pairs) == set(reversed_pairs) == {(1, 0), (2, 1), (0, 2)}


@pytest.mark.parametrize("settings", SAMPLER_SETTINGS)
def test_complete_graph_has_no_negatives(settings, tmp_path):
    graph = build_graph(tmp_path, [(i, j) for i in range(9) for j in range(9) if i != j])
    for batch in sample_batches(make_sampler(graph, **settings), 3):
        assert list_pairs(batch)
        assert not list_negative_pairs(batch)
        assert not list_pairs(batch, is_reversed=True)


@pytest.mark.parametrize("settings", SAMPLER_SETTINGS)
def test_weights_are_unbiased(settings, tmp_path):
    edges = generate_edges(100, 700)
    batch_count = 1500
    sampler = make_sampler(build_graph(tmp_path, edges, nodes=105), **settings, hidden=(8,), negatives=32)
    node_totals = np.zeros(105)
    edge_totals = np.zeros((105, 105))
    for batch in sample_batches(sampler, batch_count):
        encoded_nodes = batch.subgraph.node_indices[: len(batch.node_weights)]
        np.add.at(node_totals, encoded_nodes.numpy(), batch.node_weights.numpy())
        edge_weights = batch.pairs.weights[0]
        np.add.at(edge_totals, tuple(np.array(list_pairs(batch)).T), edge_weights[edge_weights > 0].numpy())
    assert node_totals * 105 / batch_count == pytest.approx(1, abs=0.35)
    assert node_totals.sum() / batch_count == pytest.approx(1, abs=0.02)
    relative_weights = edge_totals[tuple(edges.T)] * len(edges) / batch_count
    assert relative_weights.mean() == pytest.approx(1, abs=0.02)
    assert relative_weights == pytest.approx(1, abs=0.5)


def test_subgraph_sampler_has_more_edges_per_node(tmp_path):
    permutation = np.random.default_rng(0).permutation(20_000)
    graph = build_graph(tmp_path, permutation[generate_edges(20_000, 200_000)])
    densities = {}
    for name in "neighbor", "subgraph":
        (batch,) = sample_batches(make_sampler(graph, sampler=name, batch_edges=1024), 1)
        densities[name] = len(list_pairs(batch)) / len(batch.node_weights)
    assert densities["subgraph"] > 1.7 * densities["neighbor"]


@pytest.mark.triton
@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("undirected", [False, True])
def test_triton_samples_what_numba_samples(name, undirected, tmp_path, request):
    graph = build_graph(tmp_path, generate_edges(60 if name == "full" else 200, 700), undirected=undirected)
    settings = {"sampler": name, "batch_edges": 32, "negatives": 40, "seed": 2**40 + 1}
    expected = [describe_batch(batch) for batch in sample_batches(make_sampler(graph, **settings), 2)]
    device = request.getfixturevalue("triton_device")
    sampler = make_sampler(graph, device, pinned=undirected and device.type == "cuda", **settings)
    assert [describe_batch(batch) for batch in sample_batches(sampler, 2)] == expected


@pytest.mark.triton
def test_reaching_a_node_capacity_is_counted(tmp_path, triton_device):
    sampler = make_sampler(
        build_graph(tmp_path, generate_edges(3000, 9000)), triton_device, sampler="neighbor", hidden=8
    )
    sampler.node_capacities = [256, 1024]
    sampler.last_slots = torch.tensor([255, 1279], device=triton_device)
    assert next(sample_batches(sampler, 1)).counts[1] == 0
    sampler.node_capacities = [256, 32]
    sampler.last_slots = torch.tensor([255, 287], device=triton_device)
    assert next(sample_batches(sampler, 1)).counts[1] == 1


def describe_first_batch(distributed, graph):
    sampler = make_sampler(graph, sampler="subgraph")
    return describe_batch(sampler.sample_batch(sampler.derive_seeds(0, distributed.rank, distributed.world_size)))


def test_batches_repeat_in_other_processes_and_differ_by_rank(tmp_path):
    graph = build_graph(tmp_path, generate_edges(400, 3000))
    first, second = run_on_ranks(2, describe_first_batch, graph)
    assert first == describe_batch(*sample_batches(make_sampler(graph, sampler="subgraph"), 1))
    assert second != first
