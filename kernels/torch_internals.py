"""The adapter for torch's private multi-tensor operations, each of which takes one launch on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor


def multiply_each(tensors: Sequence[Tensor], factor: Tensor) -> Sequence[Tensor]:
    """Return each tensor times the scalar tensor `factor`."""
    return torch._foreach_mul(list(tensors), factor)


def compute_max_norms(tensors: Sequence[Tensor]) -> Tensor:
    """Return the largest magnitude in each tensor, as `[len(tensors)]`."""
    return torch.stack(torch._foreach_norm(list(tensors), torch.inf))


def copy_each(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into the destination at the same index."""
    torch._foreach_copy_(list(destinations), list(sources))
