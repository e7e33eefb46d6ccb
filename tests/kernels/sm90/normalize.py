import torch

from dlsm.kernels.normalize import normalize_columns


def launch_kernels():
    for dim in 64, 256:
        normalize_columns(
            torch.ones(2, 4096, dim, requires_grad=True), torch.ones(4096), torch.zeros(2)
        ).sum().backward()
