"""Launches for the sm_90 compile test. Each module has `launch_kernels()`, which calls public operations.

The calls take CPU tensors. Every launch is compiled and none is run, so outputs are uninitialized.
"""

import torch

NODE_COUNT = 512
DIMS = (64, 250)  # The default, and a width that is unaligned and pads to the largest supported one.


def make_leaf(*shape):
    return torch.zeros(shape, requires_grad=True)


def make_indices(*shape, dtype=torch.int32):
    return torch.zeros(shape, dtype=dtype)
