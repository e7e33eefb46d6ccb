"""The noise of the stochastic layers on the reference backend."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dlsm.kernels.compiler.elementwise import u32
from dlsm.kernels.random import generate_random_bits, mix_bits

_uses_torch_generator = False


@contextmanager
def use_torch_generator() -> Iterator[None]:
    """Make the reference layers ignore their key, and sample with torch's generator and distributions.

    By default they reproduce the fused kernels' counter-based noise, which is slow in eager torch. A benchmark
    baseline must not pay for that.
    """
    global _uses_torch_generator
    previous_value = _uses_torch_generator
    _uses_torch_generator = True
    try:
        yield
    finally:
        _uses_torch_generator = previous_value


def generate_uniforms(key: Tensor, template: Tensor, stream_count: int) -> Tensor | None:
    """Return the fused kernels' uniform samples as `[stream_count, *template.shape]`, with `template`'s dtype.

    Within `use_torch_generator`, return `None`.
    """
    if _uses_torch_generator:
        return None
    word = generate_random_bits(key, torch.arange(template.numel(), device=template.device).view(template.shape))
    words = torch.stack([word, *(mix_bits(u32(word + stream)) for stream in range(1, stream_count))])
    return ((words >> 9).to(template.dtype) + 0.5) / 2**23
