import pytest
import torch
from torch.nn.functional import softplus

import dlsm
from tests.support.kernels import compute_outputs_and_gradients, compute_relative_error


def make_inputs(node_count=70):
    torch.manual_seed(0)
    tensors = [
        torch.randn(node_count, 6),
        torch.rand(node_count, 6) + 0.1,
        torch.rand(node_count, 6) + 0.1,
        torch.tensor([2, 0.7, 1.1]),
    ]
    edges = torch.randint(node_count, (2, 400))
    return tensors, torch.cat([edges, edges[:, :9], torch.tensor([[3], [3]])], 1)


def compute_dense_scores(z, gamma, delta, beta):
    difference = z[:, None] - z
    return beta[0] - beta[1] * (gamma[:, None] * difference).norm(dim=2) - beta[2] * (delta * difference).norm(dim=2)


def compute_dense_loss(scores, edges, weight=1.0):
    is_edge = torch.zeros_like(scores, dtype=torch.bool)
    distinct = ~torch.eye(len(scores), dtype=torch.bool)
    is_edge[*edges] = True
    return softplus(-scores[is_edge & distinct]).mean() + weight * softplus(scores[~is_edge & distinct]).mean()


def assert_matches_dense_form(function, dense_function, tensors, device, tolerance):
    actual = compute_outputs_and_gradients(function, tensors, device, torch.float32)
    expected = compute_outputs_and_gradients(dense_function, tensors, "cpu", torch.float64)
    assert all(compute_relative_error(*pair) < tolerance for pair in zip(actual, expected, strict=True))


def test_loss_scores_and_gradients_match_the_dense_form(device):
    tensors, edges = make_inputs()
    assert_matches_dense_form(
        lambda *leaves: dlsm.link_loss(*leaves, edges, negative_weight=3),
        lambda *leaves: compute_dense_loss(compute_dense_scores(*leaves), edges, 3),
        tensors,
        device,
        1e-3,
    )
    assert_matches_dense_form(
        lambda *leaves: dlsm.link_scores(*leaves, edges),
        lambda *leaves: compute_dense_scores(*leaves)[*edges],
        tensors,
        device,
        1e-4,
    )


def test_sampled_non_edges_average_to_the_whole_loss():
    tensors, edges = make_inputs()
    sampled = torch.stack([dlsm.link_loss(*tensors, edges, negative_weight=50, negatives=10) for _ in range(300)])
    assert sampled.std() > 0
    assert (
        abs(sampled.mean() - compute_dense_loss(compute_dense_scores(*tensors), edges, 50))
        < 4 * sampled.std() / 300**0.5
    )


def test_a_complete_and_an_empty_graph_have_one_term_each():
    tensors, _ = make_inputs(5)
    distinct = ~torch.eye(5, dtype=torch.bool)
    scores = compute_dense_scores(*tensors)
    edges = distinct.nonzero().T
    assert torch.isclose(dlsm.link_loss(*tensors, edges), softplus(-scores[distinct]).mean())
    assert torch.isclose(dlsm.link_loss(*tensors, edges[:, :0]), softplus(scores[distinct]).mean(), atol=1e-4)


@pytest.mark.parametrize("edges", [[[0], [70]], [[-1], [0]], [[0.0], [1.0]], [[0, 1, 2]]])
def test_edges_that_the_kernels_cannot_read_are_refused(edges):
    with pytest.raises(dlsm.DlsmError, match="edge_index"):
        dlsm.link_loss(*make_inputs()[0], torch.tensor(edges))
