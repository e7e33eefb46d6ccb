"""The AdamW step in Triton. See `ops` for the arguments."""

import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.optimizer import formulas

update_element = translate(formulas.update_element)
TILE_SIZE = tl.constexpr(512)


def update_adam(vectors: list[Tensor], norm: Tensor, learning_rate: Tensor, max_norm: float) -> None:
    """Update the first three vectors."""
    length = len(vectors[0])
    grid = (triton.cdiv(length, TILE_SIZE.value),)
    launch_kernel(_update_adam_kernel, grid, *vectors, norm, learning_rate, max_norm, length)


@triton.jit
def _update_adam_kernel(
    weights: tl.tensor, first_moment: tl.tensor, second_moment: tl.tensor, weight_decay: tl.tensor, gradient: tl.tensor,
    norm: tl.tensor, learning_rate: tl.tensor, max_norm: tl.tensor, length: tl.tensor,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * TILE_SIZE + tl.arange(0, TILE_SIZE)
    mask = index < length
    weight, first, second = update_element(
        tl.load(weights + index, mask, 0.0),
        tl.load(first_moment + index, mask, 0.0),
        tl.load(second_moment + index, mask, 0.0),
        tl.load(weight_decay + index, mask, 0.0),
        tl.load(gradient + index, mask, 0.0),
        tl.load(norm) / max_norm,
        tl.load(learning_rate),
    )
    tl.store(weights + index, weight, mask)
    tl.store(first_moment + index, first, mask)
    tl.store(second_moment + index, second, mask)
