import torch

from dlsm.kernels.optimizer import update_adam


def launch_kernels():
    update_adam(*torch.zeros(5, 4096), torch.tensor(0.1), 1.0)
