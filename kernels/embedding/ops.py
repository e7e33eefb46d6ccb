"""Checked entry points of the embedding operations.

`rows` are integer indices, and -1 is padding. With `rows` on a GPU, the table is on that GPU or in pinned host memory.
"""

from typing import Protocol

import torch
from torch import Tensor

from dlsm.kernels.dispatch import INDEX_DTYPES, check_array, get_float_dtypes, load_kernels


class EmbeddingKernels(Protocol):
    """The functions of a backend module."""

    def gather_rows(self, table: Tensor, rows: Tensor) -> Tensor: ...

    def update_rows(
        self, table: Tensor, squared_sums: Tensor, rows: Tensor, gradients: Tensor, learning_rate: Tensor, decay: float
    ) -> None: ...


def _select_kernels(device: torch.device) -> EmbeddingKernels:
    return load_kernels(__package__, device)


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]` as `[len(rows), dim]` on the device of `rows`, with zeros for padding and no gradient."""
    check_array("table", table, get_float_dtypes(), (None, None))
    check_array("rows", rows, INDEX_DTYPES, (None,))
    return _select_kernels(rows.device).gather_rows(table.contiguous(), rows.contiguous())


def update_rows(
    table: Tensor, squared_sums: Tensor, rows: Tensor, gradients: Tensor, learning_rate: Tensor, decay: float
) -> None:
    """Apply one step of row-wise Adagrad with decay, in place.

    Args:
        table: Contiguous float32 `[row_count, dim]`.
        squared_sums: Contiguous float32 `[row_count]`: each row's decaying sum of mean squared gradients. A row whose
            sum is infinite is frozen.
        rows: Distinct `[count]` indices.
        gradients: float32 `[count, dim]`.
        learning_rate: A float32 scalar tensor on the device of `rows`, so that a CUDA graph can change it.
        decay: The factor that is applied to a row's sum each time that the row is updated.
    """
    float_dtypes = get_float_dtypes()
    check_array("table", table, float_dtypes, (None, None))
    check_array("squared_sums", squared_sums, float_dtypes, table.shape[:1])
    check_array("rows", rows, INDEX_DTYPES, (None,))
    check_array("gradients", gradients, float_dtypes, (rows.shape[0], table.shape[1]))
    check_array("learning_rate", learning_rate, float_dtypes, (1,) * learning_rate.dim())
    if not (table.is_contiguous() and squared_sums.is_contiguous()):
        raise ValueError(
            f"table and squared_sums must be contiguous: strides {table.stride()}, {squared_sums.stride()}."
        )
    kernels = _select_kernels(rows.device)
    kernels.update_rows(table, squared_sums, rows.contiguous(), gradients.contiguous(), learning_rate, decay)
