"""A DLSM layer in Triton."""

import triton
import triton.language as tl

from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.dlsm_layer import formulas
from dlsm.kernels.stochastic.gpu import TritonLayerKernels

compute_element = translate(formulas.compute_element)


@triton.jit
def _load_four_tiles(pointers: tl.tensor, stride: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, ...]:
    return (
        tl.load(pointers, mask, 0.0),
        tl.load(pointers + stride, mask, 0.0),
        tl.load(pointers + 2 * stride, mask, 0.0),
        tl.load(pointers + 3 * stride, mask, 0.0),
    )


@triton.jit
def _store_tiles(
    pointers: tl.tensor, stride: tl.tensor, mask: tl.tensor, tiles: tl.tensor, COUNT: tl.constexpr
) -> None:
    for index in tl.static_range(COUNT):
        tl.store(pointers + index * stride, tiles[index], mask)


@triton.jit(do_not_specialize=["node_count"])
def _dlsm_layer_kernel(
    heads: tl.tensor, parent: tl.tensor, prior_log_odds: tl.tensor, key: tl.tensor, output: tl.tensor, kl: tl.tensor,
    grad_heads: tl.tensor, grad_parent: tl.tensor, node_count: tl.tensor, min_shape: tl.tensor,
    concentration: tl.tensor, has_parent: tl.tensor, use_gates: tl.tensor, use_gamma_kl: tl.tensor,
    use_delta_kl: tl.tensor, DIM: tl.constexpr, PADDED_DIM: tl.constexpr, TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    node = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    column = tl.arange(0, PADDED_DIM)[None, :]
    offsets = node[:, None] * DIM + column
    head_offsets = node[:, None] * 5 * DIM + column
    stride = node_count.to(tl.int64) * DIM
    mask = (node < node_count)[:, None] & (column < DIM)
    zero = tl.zeros([TILE_ROWS, PADDED_DIM], tl.float32)
    log_odds, position, activity, popularity = _load_four_tiles(heads + head_offsets, DIM, mask)
    head_values = (log_odds, position, activity, popularity, tl.load(heads + head_offsets + 4 * DIM, mask, 0.0))
    prior = zero
    seed = 0
    grad_outputs = (zero, zero, zero, zero)
    grad_kl = zero
    if key is not None:
        prior = tl.load(prior_log_odds + column, column < DIM, 0.0)
        seed = tl.load(key)
    if grad_heads is not None:
        grad_outputs = _load_four_tiles(output + offsets, stride, mask)
        grad_kl = tl.load(kl + node, node < node_count, 0.0)[:, None]
    params = (min_shape, concentration, has_parent, use_gates, use_gamma_kl, use_delta_kl)
    parent_values = _load_four_tiles(parent + offsets, stride, mask)
    result = compute_element(
        head_values, parent_values, prior, seed, offsets, grad_outputs, grad_kl, params, key is not None
    )
    if grad_heads is not None:
        _store_tiles(grad_heads + head_offsets, DIM, mask, result[2], 5)
        _store_tiles(grad_parent + offsets, stride, mask, result[3], 4)
    else:
        _store_tiles(output + offsets, stride, mask, result[0], 4)
        if kl is not None:
            tl.store(kl + node, tl.sum(tl.where(mask, result[1], 0.0), 1), node < node_count)


KERNELS = TritonLayerKernels(_dlsm_layer_kernel, tile_element_count=256)
