"""The embedding operations in plain torch. See `ops` for the arguments."""

import torch
from torch import Tensor

from dlsm.kernels.embedding.formulas import EPSILON


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, with zeros for padding."""
    is_valid = rows >= 0
    output = table.new_zeros(len(rows), table.shape[1], device=rows.device)
    output[is_valid] = table.detach()[rows[is_valid].to(table.device)].to(rows.device)
    return output


@torch.no_grad()
def update_rows(
    table: Tensor, squared_sums: Tensor, rows: Tensor, gradients: Tensor, learning_rate: Tensor, decay: float
) -> None:
    """Update the rows that are not padding."""
    is_valid = rows >= 0
    rows = rows[is_valid].to(table.device, torch.int64)
    gradients = gradients[is_valid].to(table.device)
    update_gathered_rows(table, squared_sums, rows, table[rows], gradients, float(learning_rate), decay)


def update_gathered_rows(
    table: Tensor, squared_sums: Tensor, rows: Tensor, values: Tensor, gradients: Tensor, rate: float, decay: float
) -> None:
    """Update int64 `rows` without padding, given `values = table[rows]`, which is overwritten."""
    new_sums = decay * squared_sums.index_select(0, rows) + gradients.square().mean(1)
    squared_sums.index_copy_(0, rows, new_sums)
    table.index_copy_(0, rows, values.addcmul_(gradients, (new_sums[:, None] + EPSILON).rsqrt(), value=-rate))
