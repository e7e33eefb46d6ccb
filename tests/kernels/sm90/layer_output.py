import torch

from dlsm.kernels.layer_output import combine_layer_output


def launch_kernels():
    for skip_weights in torch.zeros(4096, 2), None:
        hidden = torch.zeros(4096, 64, requires_grad=True)
        combine_layer_output(torch.zeros(4096, 196), hidden, skip_weights, 64).sum().backward()
