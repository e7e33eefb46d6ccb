import numpy as np
import pytest
import torch

from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.pair_features import CHANNEL_NAMES, CandidateRequest, PathGraph, PathLimits, compute_path_sums
from dlsm.kernels.types import CSR

NODE_COUNT = 40
UNBOUNDED = PathLimits(neighbor_count=64, similar_count=64, edge_budget=4096)
TIGHT = PathLimits(neighbor_count=5, similar_count=4, edge_budget=20)


def make_adjacency(weighted=False):
    """A random directed graph in which node 0 is a hub in both directions and node 1 is isolated."""
    adjacency = np.random.default_rng(0).random((NODE_COUNT, NODE_COUNT)) < 0.12
    adjacency[0] = adjacency[:, 0] = True
    adjacency[1] = adjacency[:, 1] = False
    np.fill_diagonal(adjacency, False)
    return adjacency * np.random.default_rng(1).uniform(0.05, 2, adjacency.shape) if weighted else adjacency


def to_csr(matrix, device):
    """Return the rows of a boolean matrix, or those of a float matrix with weights."""
    indptr = torch.tensor(np.r_[0, (matrix > 0).sum(1).cumsum()], device=device)
    weights = None if matrix.dtype == bool else torch.tensor(matrix[matrix > 0], dtype=torch.float32, device=device)
    return CSR(indptr, torch.tensor(matrix.nonzero()[1], dtype=torch.int32, device=device), weights)


def compute_sums(adjacency, listed, limits, device, request=None):
    sources = torch.arange(len(listed), dtype=torch.int32, device=device)
    degrees = (torch.tensor((adjacency**2).sum(axis), dtype=torch.float32, device=device) for axis in (1, 0))
    graph = PathGraph(to_csr(adjacency, device), to_csr(adjacency.T, device), *degrees)
    return compute_path_sums(graph, sources, to_csr(listed, device), limits, request)


def compute_dense_channels(adjacency):
    """Return every channel as a matrix, from the definitions in `records`."""
    matrices = {"out": adjacency.astype(float), "in": adjacency.T.astype(float)}
    squared_norms = {direction: (matrix**2).sum(1) for direction, matrix in matrices.items()}
    degrees = {direction: values.clip(1) for direction, values in squared_norms.items()}
    total_degrees = sum(squared_norms.values()).clip(1)
    channels = {"in": matrices["in"]}
    for first, left in matrices.items():
        for second, right in matrices.items():
            for name, divisors in {"count": 1, "walk": degrees[second], "allocation": total_degrees}.items():
                channels[f"{first}_{second}_{name}"] = left / divisors @ right
    undirected = adjacency.astype(float) + adjacency.T
    for third, right in matrices.items():
        weights = {
            "walk": channels["out_in_walk"] / degrees[third],
            "allocation": undirected / total_degrees @ undirected / total_degrees,
        }
        for direction, matrix in matrices.items():
            cosines = matrix @ matrix.T / np.sqrt(np.outer(squared_norms[direction], squared_norms[direction])).clip(1)
            weights |= {f"{direction}_cosine{power}": cosines**power for power in (2, 8)}
        for name, weight in weights.items():
            channels[f"{name}_{third}"] = (weight - np.diag(weight.diagonal())) @ right
    return np.stack([channels[name] for name in CHANNEL_NAMES], 2)


@pytest.mark.parametrize("weighted", [False, True])
def test_unbounded_sums_equal_matrix_products(device, weighted):
    adjacency = make_adjacency(weighted)
    result = compute_sums(adjacency, np.ones((12, NODE_COUNT), bool), UNBOUNDED, device)
    expected = compute_dense_channels(adjacency)[:12]
    np.testing.assert_allclose(result.listed_sums.cpu().view(expected.shape), expected, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(result.source_sums.cpu(), expected[range(12), range(12)], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(("limits", "weighted"), [(UNBOUNDED, False), (TIGHT, False), (TIGHT, True)])
def test_candidates_and_sums_equal_the_reference(device, limits, weighted):
    adjacency = make_adjacency(weighted)
    listed = np.random.default_rng(1).random((12, NODE_COUNT)) < 0.2
    allowed_mask = torch.arange(NODE_COUNT, device=device) % 5 > 0
    weights = torch.linspace(0.5, 1, len(CHANNEL_NAMES), device=device)
    request = CandidateRequest(6, weights, to_csr(adjacency[:12], device), allowed_mask)
    actual = compute_sums(adjacency, listed, limits, device, request)
    with use_backend(Backend.REFERENCE):
        expected = compute_sums(adjacency, listed, limits, device, request)

    def sort_candidates(result):
        candidates, order = result.candidates.sort(1)
        return result._replace(
            candidates=candidates, candidate_sums=result.candidate_sums.take_along_dim(order[..., None], 1)
        )

    torch.testing.assert_close(sort_candidates(actual), sort_candidates(expected), rtol=1e-4, atol=1e-9)
    rows, columns = (actual.candidates.cpu().numpy() >= 0).nonzero()
    targets = actual.candidates.cpu().numpy()[rows, columns]
    assert set(rows) == set(range(2, 12))
    assert (targets % 5 > 0).all()
    assert not ((adjacency[rows, targets] > 0) | listed[rows, targets]).any()


def test_a_hub_is_expanded_within_the_edge_budget(device):
    adjacency = ~np.eye(NODE_COUNT, dtype=bool)
    totals = compute_sums(adjacency, np.ones((1, NODE_COUNT), bool), TIGHT, device).listed_sums.sum(0).tolist()
    channels = dict(zip(CHANNEL_NAMES, totals, strict=True))
    assert (channels["in"], channels["out_in_count"]) == (5, 10)  # Five neighbors, with a fanout of 20 // 8.


def test_a_graph_without_edges_gives_zeros(device):
    result = compute_sums(np.zeros((3, 3), bool), np.eye(3, dtype=bool), TIGHT, device)
    assert result.listed_sums.tolist() == [[0] * len(CHANNEL_NAMES)] * 3


def test_invalid_limits_raise():
    with pytest.raises(ValueError, match="edge_budget"):
        compute_sums(make_adjacency(), np.eye(3, dtype=bool), PathLimits(8, 8, 4), torch.device("cpu"))
