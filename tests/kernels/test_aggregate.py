import pytest
import torch

from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.aggregate.reference import to_coordinates
from dlsm.kernels.dispatch import Backend, use_backend
from tests.support.kernels import assert_matches_reference, move_fields


@pytest.mark.parametrize("dim", [5, 64, 100])
def test_means_and_weighted_sums_match_reference(dim, device):
    torch.manual_seed(0)
    offsets = torch.tensor([0, 0, 1, 4, 4, 44, 60])
    means = RaggedIndices(offsets[:-1], offsets[1:], torch.randint(-1, 9, (60,), dtype=torch.int32))
    sums = RaggedIndices(offsets[:-1].flip(0), offsets[1:].flip(0), means.indices, torch.randn(60))
    identity = RaggedIndices(torch.arange(6), torch.arange(1, 7), torch.arange(6).int(), torch.randn(6))
    all_lists = [move_fields(lists, device) for lists in (means, sums, identity)]
    extra_columns = torch.randn(6, 3).to(device)
    tensors = [torch.randn(9, dim)]
    assert_matches_reference(lambda x: aggregate(x, *all_lists, extra_columns=extra_columns), tensors, device, 1e-6)


def test_reference_skips_padding_with_and_without_cached_coordinates():
    lists = RaggedIndices(torch.tensor([0, 3]), torch.tensor([3, 3]), torch.tensor([0, -1, 1], dtype=torch.int32))
    with use_backend(Backend.REFERENCE):
        for coordinates in None, to_coordinates(lists):
            assert aggregate(torch.tensor([[1.0], [4.0]]), lists._replace(coordinates=coordinates)).tolist() == [
                [2.5],
                [0],
            ]
