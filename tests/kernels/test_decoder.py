import pytest
import torch

from dlsm.kernels.decoder import (
    DecoderInputs,
    LinkFunction,
    NegativeBlock,
    compute_block_loss,
    compute_softmax_terms,
    score_pairs,
)
from dlsm.kernels.dispatch import Backend, get_backend, use_backend
from tests.support.kernels import (
    assert_matches_reference,
    make_decoder_tensors,
    move_fields,
)


def make_random_block(node_count, row_count, column_count, is_masked=True):
    block_count = -(-node_count // row_count)
    columns = torch.randint(-1, node_count, (block_count, column_count), dtype=torch.int32)
    excluded = (
        torch.randint(-(2**31), 2**31, (node_count, -(-column_count // 32)), dtype=torch.int32) if is_masked else None
    )
    return NegativeBlock(
        row_count, torch.rand(node_count), columns, torch.rand(block_count, column_count) * (columns >= 0), excluded
    )


def check_block(link, tensors, block, device):
    block = move_fields(block, device)
    tolerance = 1e-3 if get_backend(device) is Backend.TRITON else 5e-5
    assert_matches_reference(
        lambda *leaves: compute_block_loss(DecoderInputs(link, *leaves), block), tensors, device, tolerance
    )


def check_pairs(link, tensors, sources, targets, device):
    pairs = torch.stack([sources, targets]).to(device, torch.int32)
    assert_matches_reference(lambda *leaves: score_pairs(DecoderInputs(link, *leaves), *pairs), tensors, device, 2e-5)


@pytest.mark.parametrize("link", LinkFunction)
def test_reference_block_loss_equals_the_sum_over_explicit_pairs(link):
    inputs = DecoderInputs(link, *(tensor.double() for tensor in make_decoder_tensors(link, 20, 6)))
    block = make_random_block(20, 8, 35)
    expected = 0.0
    with use_backend(Backend.REFERENCE):
        for row in range(20):
            scores = score_pairs(inputs, torch.full((35,), row), block.columns[row // 8])
            for column in range(35):
                if not int(block.exclusion_mask[row, column // 32]) >> column % 32 & 1:
                    weight = block.row_weights[row] * block.column_weights[row // 8, column]
                    expected += float(weight * torch.nn.functional.softplus(scores[column]))
        assert float(compute_block_loss(inputs, block)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("link", LinkFunction)
def test_block_matches_reference_for_each_link(link, device):
    check_block(link, make_decoder_tensors(link, 150, 24), make_random_block(150, 131, 70), device)


@pytest.mark.parametrize(
    ("node_count", "dim", "row_count", "column_count", "is_masked"),
    [(3, 1, 3, 2, False), (301, 50, 301, 133, True), (70, 64, 32, 32, True), (40, 100, 64, 37, False)],
)
def test_block_matches_reference_on_ragged_shapes(node_count, dim, row_count, column_count, is_masked, device):
    tensors = make_decoder_tensors(LinkFunction.DISTANCE, node_count, dim)
    check_block(
        LinkFunction.DISTANCE, tensors, make_random_block(node_count, row_count, column_count, is_masked), device
    )


def test_reference_log_partition_equals_the_sum_over_explicit_pairs():
    inputs = DecoderInputs(
        LinkFunction.DISTANCE, *(tensor.double() for tensor in make_decoder_tensors(LinkFunction.DISTANCE, 4, 6))
    )
    columns = torch.tensor([[1, 2, 3]], dtype=torch.int32)
    exclusion_mask = torch.tensor([[0b010], [0], [0], [0]], dtype=torch.int32)
    block = NegativeBlock(4, torch.zeros(4), columns, torch.tensor([[2.0, 3.0, 5.0]]), exclusion_mask)
    with use_backend(Backend.REFERENCE):
        scores, log_partitions = compute_softmax_terms(inputs, torch.zeros(3, dtype=torch.int32), columns[0], block)
    assert float(log_partitions[0].exp()) == pytest.approx(2 * scores[0].exp() + 5 * scores[2].exp())


@pytest.mark.parametrize(
    ("link", "dim", "scale"),
    [(LinkFunction.DISTANCE, 24, 1), (LinkFunction.DISTANCE, 70, 30), (LinkFunction.POISSON, 24, 1)],
)
def test_softmax_terms_match_reference(link, dim, scale, device):
    """At a scale of 30, the exponential of every score underflows."""
    tensors = make_decoder_tensors(link, 90, dim)
    tensors[0] *= scale
    block = make_random_block(90, 70, 133)
    block.exclusion_mask[5] = -1
    is_self = block.columns[torch.arange(90) // 70] == torch.arange(90)[:, None]
    for row, column in is_self.nonzero().tolist():
        block.exclusion_mask[row, column // 32] |= torch.tensor(1 << column % 32).int()
    block = move_fields(block, device)
    tolerance = 1e-3 if get_backend(device) is Backend.TRITON else 2e-4

    sources = torch.arange(40, dtype=torch.int32, device=device)

    def compute_with_empty_row_zeroed(*leaves):
        scores, log_partitions = compute_softmax_terms(DecoderInputs(link, *leaves), sources, sources.flip(0), block)
        assert -11_000 < log_partitions[5] < -9000
        return torch.cat([scores, log_partitions - (log_partitions * (log_partitions < -9000)).detach()])

    assert_matches_reference(compute_with_empty_row_zeroed, tensors, device, tolerance)


@pytest.mark.parametrize("link", LinkFunction)
def test_pairs_match_reference(link, device):
    tensors = make_decoder_tensors(link, 90, 50)
    check_pairs(link, tensors, *torch.randint(90, (2, 203)), device)


def test_padded_pairs_have_no_gradient(device):
    leaves = [tensor.to(device).requires_grad_() for tensor in make_decoder_tensors(LinkFunction.DISTANCE, 5, 8)]
    sources, targets = torch.tensor([[-1, -1], [2, -1]], dtype=torch.int32, device=device)
    score_pairs(DecoderInputs(LinkFunction.DISTANCE, *leaves), sources, targets).sum().backward()
    assert not any(leaf.grad.any() for leaf in leaves)


def test_coincident_points_have_the_reference_gradient(device):
    tensors = make_decoder_tensors(LinkFunction.DISTANCE, 40, 50)
    tensors[0] = 10 * tensors[0][torch.arange(40) % 4]
    check_block(LinkFunction.DISTANCE, tensors, make_random_block(40, 40, 40), device)
    check_pairs(LinkFunction.DISTANCE, tensors, *torch.randint(40, (2, 100)), device)


def test_small_differences_far_from_the_origin(device):
    tensors = make_decoder_tensors(LinkFunction.DISTANCE, 40, 50)
    tensors[0] = 1000 / 50**0.5 + 0.001 * tensors[0]
    check_block(LinkFunction.DISTANCE, tensors, make_random_block(40, 40, 40), device)
    check_pairs(LinkFunction.DISTANCE, tensors, *torch.randint(40, (2, 100)), device)


def test_tight_clusters_as_after_training(device):
    tensors = make_decoder_tensors(LinkFunction.DISTANCE, 200, 64)
    tensors[0] = 20 * tensors[0][torch.arange(200) % 10] + 2 * tensors[0]
    check_block(LinkFunction.DISTANCE, tensors, make_random_block(200, 200, 100), device)


def test_a_nan_reaches_the_loss(device):
    tensors = make_decoder_tensors(LinkFunction.DISTANCE, 8, 8)
    tensors[0][3, 2] = torch.nan
    inputs = DecoderInputs(LinkFunction.DISTANCE, *(tensor.to(device) for tensor in tensors))
    endpoints = torch.arange(8).int().to(device)
    weights = torch.ones(8, device=device)
    assert compute_block_loss(inputs, NegativeBlock(8, weights, endpoints[None], weights[None])).isnan()
    assert compute_softmax_terms(
        inputs, endpoints, endpoints, NegativeBlock(8, weights, endpoints[None], weights[None])
    )[1][3].isnan()
    assert score_pairs(inputs, endpoints, endpoints.flip(0))[3].isnan()
