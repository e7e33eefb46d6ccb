import pytest
import torch

from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.embedding import gather_rows, update_rows
from tests.support.kernels import compute_relative_error


@pytest.mark.parametrize("dim", [7, 64])
def test_update_and_gather_match_reference(dim, device):
    torch.manual_seed(0)
    table = torch.randn(30, dim)
    squared_sums = torch.rand(30)
    squared_sums[7] = torch.inf
    rows = torch.tensor([4, -1, 29, 0, 7], dtype=torch.int32)
    arguments = (table, squared_sums, rows, torch.randn(5, dim), torch.tensor(0.3))
    actual = [tensor.to(device, copy=True) for tensor in arguments]
    expected = [tensor.double() if tensor.is_floating_point() else tensor for tensor in arguments]
    update_rows(*actual, 0.9)
    with use_backend(Backend.REFERENCE):
        update_rows(*expected, 0.9)
        expected_rows = gather_rows(actual[0], actual[2])
    assert compute_relative_error(actual[0], expected[0]) < 1e-6
    torch.testing.assert_close(actual[1].cpu(), expected[1].float())
    assert (actual[0].cpu() != table).any(1).nonzero().flatten().tolist() == [0, 4, 29]
    assert torch.equal(gather_rows(actual[0], actual[2]), expected_rows)


def test_last_row_of_a_table_past_32_bit_offsets(device):
    dim = 64
    last_row = 2**25 + 1
    table = torch.empty(last_row + 1, dim, device=device)  # On the CPU, untouched pages take no memory.
    table[last_row] = 1
    rows = torch.tensor([last_row], dtype=torch.int32, device=device)
    squared_sums = torch.zeros(last_row + 1, device=device)
    gradients = torch.full((1, dim), 5.0, device=device)
    update_rows(table, squared_sums, rows, gradients, torch.tensor(0.25, device=device), 1.0)
    torch.testing.assert_close(gather_rows(table, rows).cpu(), torch.full((1, dim), 0.75))
    offsets = torch.tensor([0, 1], device=device)
    torch.testing.assert_close(aggregate(table, RaggedIndices(offsets[:1], offsets[1:], rows)), table[last_row:])
