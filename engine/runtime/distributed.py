"""Collectives. All of them use torch's default process group, so their order is the same on every rank."""

from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor


class DistributedContext:
    """The ranks of the default process group if `is_distributed`, and otherwise this process alone."""

    def __init__(self, is_distributed: bool = False) -> None:
        self.is_distributed = is_distributed
        self.rank = dist.get_rank() if is_distributed else 0
        self.world_size = dist.get_world_size() if is_distributed else 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this rank writes the shared files."""
        return self.rank == 0

    @property
    def supports_graph_capture(self) -> bool:
        """Whether the collectives can be captured in a CUDA graph."""
        return not self.is_distributed or "nccl" in dist.get_backend()

    def get_partition(self, count: int) -> slice:
        """Return this rank's contiguous range of `count` evenly divided items."""
        return slice(count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size)

    def all_reduce_sum(self, tensor: Tensor) -> Tensor:
        """Sum a contiguous `tensor` over all ranks in place, and return it."""
        if self.is_distributed:
            dist.all_reduce(tensor)
        return tensor

    def all_reduce_max(self, value: int, device: torch.device) -> int:
        """Return the largest `value` of any rank."""
        if not self.is_distributed:
            return value
        tensor = torch.tensor([value], device=device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return int(tensor)

    def all_to_all(self, tensor: Tensor) -> Tensor:
        """Send `tensor[r]` to rank r, and return a tensor of the same shape whose entry r came from rank r."""
        received = torch.empty_like(tensor)
        dist.all_to_all_single(received, tensor)
        return received

    def all_to_all_variable(self, rows: Tensor, send_counts: Sequence[int], receive_counts: Sequence[int]) -> Tensor:
        """Send consecutive groups of `send_counts[r]` rows to each rank r, and return the received rows."""
        received = rows.new_empty(sum(receive_counts), *rows.shape[1:])
        dist.all_to_all_single(received, rows, list(receive_counts), list(send_counts))
        return received

    def barrier(self) -> None:
        """Wait for all ranks."""
        if self.is_distributed:
            dist.barrier()


def join_file_store_group(path: str, backend: str, rank: int, world_size: int, timeout_seconds: float) -> None:
    """Initialize the default process group through a file, which unlike a TCP store opens no listening socket."""
    store = dist.FileStore(path, world_size)
    timeout = timedelta(seconds=timeout_seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=timeout)
