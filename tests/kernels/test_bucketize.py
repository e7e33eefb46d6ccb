import pytest
import torch

from dlsm.kernels.bucketize import bucketize, merge_rows, pack_rows, unpack_rows
from dlsm.kernels.dispatch import Backend, use_backend


def make_indices(values, device):
    return torch.as_tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize(("bucket_count", "capacity"), [(1, 1600), (3, 600), (8, 150)])
def test_buckets_hold_each_node_once_and_count_overflow(device, bucket_count, capacity):
    torch.manual_seed(0)
    nodes = torch.randperm(5000)[:1500].int()
    nodes[::7] = -1
    local_rows, input_indices, slots, sizes = (
        each.cpu() for each in bucketize(nodes.to(device), bucket_count, capacity)
    )
    with use_backend(Backend.REFERENCE):
        expected = bucketize(nodes, bucket_count, capacity)
    assert torch.equal(sizes, expected.sizes)
    assert torch.equal(local_rows >= 0, expected.local_rows >= 0)
    assert torch.equal(input_indices >= 0, expected.input_indices >= 0)
    assert (sizes.max() > capacity) == (bucket_count == 8)
    has_slot = slots >= 0
    assert has_slot.sum() == sizes.clamp_max(capacity).sum()
    assert torch.equal(
        local_rows.view(-1)[slots[has_slot]] * bucket_count + slots[has_slot] // capacity, nodes[has_slot]
    )
    assert input_indices[slots[has_slot]].tolist() == has_slot.nonzero()[:, 0].tolist()


@pytest.mark.parametrize("dim", [1, 6, 64, 130])
def test_packed_rows_are_within_half_a_code(device, dim):
    torch.manual_seed(0)
    table = torch.randn(50, dim) * torch.logspace(-20, 10, 50)[:, None]
    table[3] = 0
    rows = torch.cat([torch.randperm(50), torch.tensor([-1])]).int()
    packed = pack_rows(table.to(device), rows.to(device))
    assert packed.shape == (51, 4 * -(-dim // 4) + 4)
    order = make_indices([*range(50, -1, -1), -1], "cpu")
    expected = torch.where(rows[:, None] >= 0, table[rows], 0)[order] * (order[:, None] >= 0)
    actual = unpack_rows(packed, order.to(device), dim).cpu()
    assert ((actual - expected).abs() <= expected.abs().amax(1, keepdim=True) / 253.9).all()
    with use_backend(Backend.REFERENCE):
        assert torch.equal(unpack_rows(packed.cpu(), order, dim), actual)
        torch.testing.assert_close(unpack_rows(pack_rows(table, rows), order, dim), actual, rtol=1e-5, atol=0)


def test_nan_survives_packing(device):
    table = torch.tensor([[1.0, torch.nan, 2.0], [1.0, 0.0, -1.0]], device=device)
    rows = make_indices([0, 1], device)
    assert unpack_rows(pack_rows(table, rows), rows, 3).isnan().tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("sender_count", [1, 3, 8])
def test_merge_sums_duplicates_with_a_reused_scratch(device, sender_count):
    torch.manual_seed(0)
    row_count, capacity, dim = 40, 25, 10
    scratch = torch.zeros(row_count, sender_count, dtype=torch.int32, device=device)
    slots = torch.arange(sender_count * capacity, dtype=torch.int32, device=device)
    for _ in range(3):
        rows = (
            torch.stack([torch.randperm(row_count + 8)[:capacity] - 8 for _ in range(sender_count)]).clamp_min(-1).int()
        )
        packed = pack_rows(torch.randn(len(slots), dim, device=device), slots)
        merged_rows, sums = (each.cpu() for each in merge_rows(packed, rows.to(device), dim, scratch))
        values = unpack_rows(packed, slots, dim).cpu().double()
        expected = torch.zeros(row_count + 1, dim, dtype=torch.float64).index_add_(0, rows.view(-1) + 1, values)
        is_first = merged_rows >= 0
        assert sorted(merged_rows[is_first].tolist()) == rows[rows >= 0].unique().tolist()
        torch.testing.assert_close(sums[is_first], expected[merged_rows[is_first] + 1].float())
        with use_backend(Backend.REFERENCE):
            reference_rows, reference_sums = merge_rows(packed.cpu(), rows, dim, scratch.cpu())
        assert torch.equal(merged_rows, reference_rows)
        torch.testing.assert_close(sums[is_first], reference_sums[is_first])
