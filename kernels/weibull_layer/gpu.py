"""A Weibull layer in Triton."""

import triton
import triton.language as tl

from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.stochastic.gpu import TritonLayerKernels
from dlsm.kernels.weibull_layer import formulas

compute_element = translate(formulas.compute_element)


@triton.jit(do_not_specialize=["node_count"])
def _weibull_layer_kernel(
    heads: tl.tensor, prior_shape: tl.tensor, key: tl.tensor, z: tl.tensor, kl: tl.tensor, grad_heads: tl.tensor,
    grad_prior_shape: tl.tensor, node_count: tl.tensor, rate: tl.tensor, min_shape: tl.tensor,
    add_prior_shape: tl.tensor, parameterize_by_mean: tl.tensor, DIM: tl.constexpr, PADDED_DIM: tl.constexpr,
    TILE_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    node = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    column = tl.arange(0, PADDED_DIM)[None, :]
    offsets = node[:, None] * DIM + column
    head_offsets = node[:, None] * 2 * DIM + column
    mask = (node < node_count)[:, None] & (column < DIM)
    zero = tl.zeros([TILE_ROWS, PADDED_DIM], tl.float32)
    shape_head = tl.load(heads + head_offsets, mask, 0.0)
    size_head = tl.load(heads + head_offsets + DIM, mask, 0.0)
    seed = 0
    grad_z = zero
    grad_kl = zero
    if key is not None:
        seed = tl.load(key)
    if grad_heads is not None:
        grad_z = tl.load(z + offsets, mask, 0.0)
        grad_kl = tl.load(kl + node, node < node_count, 0.0)[:, None]
    params = (rate, min_shape, add_prior_shape, parameterize_by_mean)
    prior = tl.load(prior_shape + offsets, mask, 1.0)
    result = compute_element(shape_head, size_head, prior, seed, offsets, grad_z, grad_kl, params, key is not None)
    if grad_heads is not None:
        tl.store(grad_heads + head_offsets, result[2], mask)
        tl.store(grad_heads + head_offsets + DIM, result[3], mask)
        tl.store(grad_prior_shape + offsets, result[4], mask)
    else:
        tl.store(z + offsets, result[0], mask)
        if kl is not None:
            tl.store(kl + node, tl.sum(tl.where(mask, result[1], 0.0), 1), node < node_count)


KERNELS = TritonLayerKernels(_weibull_layer_kernel, tile_element_count=512)
