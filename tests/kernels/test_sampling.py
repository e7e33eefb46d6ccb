import pytest
import torch

from dlsm.kernels import sampling
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.types import SeedIndex
from tests.support.kernels import make_random_csr, move_fields

NODE_COUNT = 200


@pytest.fixture
def graph(device):
    """Degrees range from zero to nearly the node count."""
    torch.manual_seed(0)
    return move_fields(make_random_csr(NODE_COUNT, torch.rand(NODE_COUNT, 1) ** 6), device)


@pytest.fixture
def seeds(graph, device):
    return torch.randint(2**32, (len(SeedIndex),)).to(device)


def make_nodes(device, *shape, low=-1, high=NODE_COUNT):
    return torch.randint(low, high, shape, dtype=torch.int32).to(device)


def run_with_reference(operation, *arguments):
    actual = operation(*arguments)
    with use_backend(Backend.REFERENCE):
        return actual, operation(*arguments)


@pytest.mark.parametrize("undirected", [False, True])
def test_edges_nodes_and_masks_match_reference(undirected, graph, seeds, device):
    edge_mask = sampling.EdgeMask(2**23, undirected)
    nodes = torch.randperm(NODE_COUNT).int().to(device)
    order = sampling.EdgeOrder(nodes, torch.nn.functional.pad(graph.indptr.diff()[nodes].cumsum(0), (1, 0)))
    actual, expected = run_with_reference(sampling.sample_edges, graph, order, seeds, edge_mask, 3, 700)
    assert torch.equal(actual[actual[:, 0] >= 0], expected)
    assert len(expected) == pytest.approx(1050, rel=0.1)
    assert torch.equal(*run_with_reference(sampling.sample_nodes, NODE_COUNT, seeds, 33))
    pairs = make_nodes(device, 2, 300, low=0)
    assert torch.equal(*run_with_reference(sampling.find_masked_edges, *pairs, seeds, edge_mask))


@pytest.mark.parametrize(("incoming", "threshold"), [(False, 0), (False, 2**22), (True, 2**22)])
def test_neighbors_match_reference(incoming, threshold, graph, seeds, device):
    arguments = (graph._replace(incoming=incoming), make_nodes(device, 300), seeds, sampling.EdgeMask(threshold, False))
    actual, expected = run_with_reference(sampling.sample_neighbors, *arguments, 5)
    is_valid = actual.nodes >= 0
    assert torch.equal(actual.nodes[is_valid], expected.nodes)
    assert torch.equal(torch.nn.functional.pad(is_valid.cumsum(0), (1, 0))[actual.indptr], expected.indptr)
    torch.testing.assert_close(actual.degrees, expected.degrees)


@pytest.mark.parametrize("capacity", [0, 20, NODE_COUNT])
def test_relabel_matches_reference_and_restores_its_scratch(capacity, device):
    torch.manual_seed(0)
    scratch = sampling.allocate_relabel_scratch(NODE_COUNT, device)
    existing_nodes = torch.tensor([7, 3, 150], dtype=torch.int32, device=device)
    actual, expected = run_with_reference(
        sampling.relabel, existing_nodes, make_nodes(device, 2, 150), capacity, scratch
    )
    assert torch.equal(actual[0][actual[0] >= 0], expected[0])
    assert torch.equal(actual[1], expected[1])
    assert torch.equal(scratch, sampling.allocate_relabel_scratch(NODE_COUNT, device))


@pytest.mark.parametrize("column_count", [3, 70])
def test_edge_lookups_match_reference(column_count, graph, device):
    assert torch.equal(*run_with_reference(sampling.find_edges, graph, *make_nodes(device, 2, 500)))
    weighted = graph._replace(weights=torch.rand(len(graph.indices)).to(device))
    assert torch.equal(*run_with_reference(sampling.find_edge_weights, weighted, *make_nodes(device, 2, 300)))
    columns = make_nodes(device, 2, column_count, high=50)
    assert torch.equal(*run_with_reference(sampling.build_exclusion_mask, graph, make_nodes(device, 50), 30, columns))
