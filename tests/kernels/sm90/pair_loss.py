import torch

from dlsm.kernels.pair_loss import compute_pair_loss


def launch_kernels():
    compute_pair_loss(torch.zeros(2, 4096), torch.zeros(2, 4096), 2.0)
