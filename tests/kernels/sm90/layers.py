import torch

from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from dlsm.kernels.embedding import gather_rows, update_rows
from dlsm.kernels.weibull_layer import WeibullLayerParams, sample_weibull_layer
from tests.kernels.sm90 import DIMS, NODE_COUNT, make_indices, make_leaf


def launch_kernels():
    offsets = make_indices(NODE_COUNT, dtype=torch.int64)
    rows = make_indices(NODE_COUNT)
    lists = RaggedIndices(offsets, offsets, rows)
    for dim in DIMS:
        for key in None, torch.tensor(1):
            dlsm_inputs = (make_leaf(NODE_COUNT, 5, dim), make_leaf(4, NODE_COUNT, dim), torch.zeros(dim))
            _, dlsm_kl = sample_dlsm_layer(*dlsm_inputs, key, DlsmLayerParams(0.1, 1))
            weibull_inputs = (make_leaf(NODE_COUNT, 2, dim), make_leaf(NODE_COUNT, dim))
            _, weibull_kl = sample_weibull_layer(*weibull_inputs, key, WeibullLayerParams(1, 1, True, True))
        (dlsm_kl + weibull_kl).sum().backward()
        aggregate(make_leaf(NODE_COUNT, dim), lists, lists._replace(weights=torch.ones(NODE_COUNT))).sum().backward()
        table = torch.zeros(NODE_COUNT, dim)
        update_rows(table, torch.zeros(NODE_COUNT), rows, gather_rows(table, rows), torch.tensor(0.1), 0.9)
