import re
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NeighborLoader, NodeLoader
from torch_geometric.sampler import NegativeSampling

from dlsm import DlsmError
from dlsm.engine.sampling.pyg import NeighborSampler
from tests.peers import needs_pyg_lib
from tests.support.graphs import generate_edges

DIRECTIONS = ["in", "out", "both"]


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_data(edges, node_count=None):
    edge_index = torch.as_tensor(edges).T.contiguous()
    node_count = node_count or int(edge_index.max()) + 1
    return Data(torch.arange(node_count)[:, None], edge_index, torch.arange(edge_index.shape[1]))


def list_global_pairs(batch, index):
    return list(map(tuple, batch.n_id[index].T.tolist()))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_node_batches_carry_their_own_nodes_and_edges(direction):
    edges = generate_edges(200, 1500)
    data = make_data(edges[torch.randperm(len(edges))])
    for batch in NodeLoader(data, NeighborSampler(data, [3, 2], direction), batch_size=16, shuffle=True):
        assert torch.equal(batch.n_id[: batch.batch_size], batch.input_id)
        assert torch.equal(batch.x[:, 0], batch.n_id)
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.edge_attr])
        assert len(batch.n_id.unique()) == sum(batch.num_sampled_nodes) == batch.num_nodes
        assert len(batch.e_id.unique()) == sum(batch.num_sampled_edges) == batch.num_edges
        if direction != "both":
            endpoint = int(direction == "in")
            max_degrees = torch.tensor([3, 2, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
            degrees = data.edge_index[endpoint].bincount(minlength=200)[batch.n_id]
            assert torch.equal(
                batch.edge_index[endpoint].bincount(minlength=batch.num_nodes), degrees.minimum(max_degrees)
            )


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("first_node", [0, 70_000])
@pytest.mark.parametrize("undirected", [False, True])
def test_the_target_is_in_no_message_even_if_listed_twice(direction, first_node, undirected):
    edges = [(0, 1), (0, 1), (1, 0), (1, 2), (3, 0)] + [(2, 1), (0, 3)] * undirected
    data = make_data(first_node + torch.tensor(edges))
    (batch,) = LinkLoader(data, NeighborSampler(data, [5, 5], direction), data.edge_index[:, :1])
    message_edges = {
        (source - first_node, target - first_node) for source, target in list_global_pairs(batch, batch.edge_index)
    }
    assert list_global_pairs(batch, batch.edge_label_index) == [(first_node, first_node + 1)]
    assert (0, 1) not in message_edges
    assert ((1, 0) in message_edges) != undirected
    assert direction != "both" or message_edges >= set(edges) - {(0, 1), (1, 0)}


def test_negatives_on_a_cycle_are_its_reversed_edges():
    data = make_data([(0, 1), (1, 2), (2, 0)])
    sampler = NeighborSampler(data, [2])
    (binary,) = LinkLoader(data, sampler, neg_sampling=NegativeSampling("binary", 4000), batch_size=3)
    assert binary.edge_label.tolist() == [1] * 3 + [0] * 12_000
    assert set(list_global_pairs(binary, binary.edge_label_index[:, 3:])) == {(1, 0), (2, 1), (0, 2)}
    (triplets,) = LinkLoader(data, sampler, neg_sampling=NegativeSampling("triplet", 50), batch_size=3)
    assert triplets.n_id[triplets.dst_pos_index].tolist() == [1, 2, 0]
    assert triplets.n_id[triplets.dst_neg_index].tolist() == [[2] * 50, [0] * 50, [1] * 50]


def test_a_hubs_one_non_edge_is_found_and_a_complete_graph_is_refused():
    hub = make_data([(0, leaf) for leaf in range(1, 5000)], node_count=5001)
    batch = next(iter(LinkLoader(hub, NeighborSampler(hub, [2]), neg_sampling="triplet", batch_size=8)))
    assert batch.n_id[batch.dst_neg_index].tolist() == [5000] * 8
    complete = make_data([(0, 1), (1, 0)])
    with pytest.raises(DlsmError, match="nearly complete"):
        next(iter(LinkLoader(complete, NeighborSampler(complete, [2]), neg_sampling="binary")))


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_follow_the_seed_differ_between_epochs_and_do_not_depend_on_workers(shuffle):
    data = make_data(generate_edges(200, 3000))

    def sample_epochs(seed, worker_count):
        torch.manual_seed(seed)
        options = {"num_workers": worker_count, "multiprocessing_context": "fork"} if worker_count else {}
        loader = LinkLoader(
            data, NeighborSampler(data, [2]), neg_sampling="binary", batch_size=200, shuffle=shuffle, **options
        )
        return [[describe_batch(batch) for batch in loader] for _ in range(2)]

    expected = sample_epochs(1, 0)
    assert expected[0] != expected[1]
    assert sample_epochs(2, 0) != expected
    assert sample_epochs(1, 2) == expected


def test_spawned_workers_have_private_scratch_memory():
    data = make_data(generate_edges(2000, 30_000))

    def sample_epoch(**options):
        torch.manual_seed(1)
        return [
            batch.n_id.tolist() for batch in NodeLoader(data, NeighborSampler(data, [5, 5]), batch_size=16, **options)
        ]

    assert sample_epoch(num_workers=2, multiprocessing_context="forkserver") == sample_epoch()


def describe_batch(batch):
    return batch.n_id.tolist(), batch.e_id.tolist(), batch.edge_label_index.tolist()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda data: NeighborSampler(HeteroData(), [2]), "homogeneous"),
        (lambda data: NeighborSampler(data, [-1]), "from 1 to"),
        (lambda data: NeighborSampler(data, [2], "up"), "in, out, both"),
        (lambda data: list(NodeLoader(data, NeighborSampler(data, [2]), torch.tensor([2]))), "outside 0 to 1"),
        (lambda data: list(LinkLoader(data, NeighborSampler(data, [2]), edge_label_time=torch.ones(1))), "time"),
    ],
)
def test_misuse_is_refused(action, message):
    with pytest.raises(DlsmError, match=message):
        action(make_data([(0, 1)]))


@needs_pyg_lib
def test_with_a_fanout_above_every_degree_batches_equal_pygs():
    data = make_data(generate_edges(300, 900))
    loader = NodeLoader(data, NeighborSampler(data, [300, 300]), batch_size=10)
    for actual, expected in zip(loader, NeighborLoader(data, [300, 300], batch_size=10), strict=True):
        assert sorted(actual.e_id.tolist()) == sorted(expected.e_id.tolist())
        assert (actual.num_sampled_nodes, actual.num_sampled_edges) == (
            expected.num_sampled_nodes,
            expected.num_sampled_edges,
        )


def test_the_documented_examples_run():
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/pyg.md").read_text(), re.DOTALL):
        exec(code, scope)
    assert sum(scope["losses"][-3:]) < sum(scope["losses"][:3])
    assert scope["embeddings"].shape == (scope["data"].num_nodes, 32)
