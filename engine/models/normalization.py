"""Division of columns by their mean over all nodes (DLSM, after Eq. 10)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dlsm.engine.models.base import Columns
from dlsm.engine.runtime.distributed import DistributedContext


def divide_columns(columns: Columns, means: Mapping[str, Tensor]) -> Columns:
    """Return `columns`, with those in `means` divided by their mean [width]."""
    return columns | {name: columns[name] / mean for name, mean in means.items()}


class ColumnMeanAccumulator:
    """Exact means over all nodes, from chunks that together hold each node once."""

    def __init__(self, names: tuple[str, ...], node_count: int) -> None:
        self.node_count = node_count
        self.sums: dict[str, Tensor | float] = dict.fromkeys(names, 0.0)

    def add_chunk(self, columns: Columns) -> None:
        """Add the rows of one chunk."""
        for name in self.sums:
            self.sums[name] += columns[name].sum(0, dtype=torch.float64)

    def compute_means(self, distributed: DistributedContext) -> Columns:
        """Return the float32 means over the chunks of all ranks."""
        return {
            name: (distributed.all_reduce_sum(torch.as_tensor(sums)) / self.node_count).float()
            for name, sums in self.sums.items()
        }
