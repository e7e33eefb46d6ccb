import pytest
import torch

from dlsm.engine.runtime.exchange import RowSharding
from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.dispatch import use_backend
from tests.support.ranks import run_on_ranks


def exchange_rows(distributed, backend):
    device = torch.device("cuda" if backend == "triton" and torch.cuda.is_available() else "cpu")
    sharding = RowSharding(10, distributed, device)
    shard = torch.arange(20.0, device=device).view(10, 2)[sharding.owned_nodes].contiguous()
    node_indices = torch.tensor([[7, -1, 2, 3], [-1, 2]][distributed.rank], dtype=torch.int32, device=device)
    starts, stops = torch.tensor([[[0, 0], [0, 0]], [[1, 4], [4, 4]]][distributed.rank], device=device)
    lists = RaggedIndices(starts, stops, torch.tensor([5, 9, 0, 9], dtype=torch.int32, device=device))
    with use_backend(backend):
        rows = sharding.gather_rows(shard, node_indices)
        weighted_lists = lists._replace(weights=torch.tensor([7.0, 1, 5, 0], device=device))
        local_rows, local_lists = sharding.localize_lists(shard, [lists, weighted_lists])
        means = aggregate(local_rows, *local_lists)
        written_nodes = torch.tensor([[1, 4], [6]][distributed.rank], dtype=torch.int32, device=device)
        sharding.scatter_rows(shard, written_nodes, -written_nodes[:, None].float().expand(-1, 2))
    return rows.tolist(), means.tolist(), shard[:, 0].tolist()


@pytest.mark.parametrize("backend", ["numba", pytest.param("triton", marks=pytest.mark.triton)])
def test_rows_reach_the_right_rank_with_padding_and_empty_requests(backend):
    first, second = run_on_ranks(2, exchange_rows, backend)
    assert first == ([[14, 15], [0, 0], [4, 5], [6, 7]], [[0] * 4, [0] * 4], [0, 4, -4, -6, 16])
    assert second == ([[0, 0], [4, 5]], [[12, 13, 18, 24], [0] * 4], [-1, 6, 10, 14, 18])
