import pytest
import torch
from torch import ones

from dlsm.kernels import sampling
from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, NegativeBlock, compute_block_loss, score_pairs
from dlsm.kernels.dispatch import Backend, get_backend, use_backend
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from dlsm.kernels.embedding import gather_rows, update_rows
from dlsm.kernels.linear import project
from dlsm.kernels.topk import find_top_k
from dlsm.kernels.types import CSR
from dlsm.kernels.weibull_layer import WeibullLayerParams, sample_weibull_layer

ROWS = torch.arange(3).int()
GRAPH = CSR(torch.arange(4), ROWS)
SEEDS = torch.arange(5)
EDGE_MASK = sampling.EdgeMask(0, False)
INPUTS = DecoderInputs(LinkFunction.DOT, ones(3, 2), ones(3, 2), ones(3, 2), ones(3))
BLOCK = NegativeBlock(3, ones(3), ROWS[None], ones(1, 3))
INVALID_CALLS = [
    (project, (ones(3, 16), ones(20, 4)), r"weight has shape \[20, 4\]; expected \[16, any\]"),
    (project, (ones(3, 2), ones(2, 4), ones(5)), "bias has shape"),
    (project, (ones(3, 2), ones(2, 4).double()), "weight has dtype torch.float64"),
    (aggregate, (ones(3, 2), RaggedIndices(ROWS, ROWS[:2], ROWS)), "stops has shape"),
    (aggregate, (ones(3, 2), RaggedIndices(ROWS, ROWS, ROWS, ones(2))), "weights has shape"),
    (gather_rows, (ones(3, 2).half(), ROWS), "table has dtype"),
    (update_rows, (ones(3, 2), ones(3), ROWS, ones(3, 4), ones(()), 0.9), "gradients has shape"),
    (score_pairs, (INPUTS._replace(receiver=ones(3, 5)), ROWS, ROWS), "receiver has shape"),
    (score_pairs, (INPUTS, ROWS, ROWS[:2]), "targets has shape"),
    (compute_block_loss, (INPUTS, BLOCK._replace(row_count=2)), "must be at least 3"),
    (compute_block_loss, (INPUTS, BLOCK._replace(exclusion_mask=ones(3, 2).int())), "exclusion_mask has shape"),
    (sample_dlsm_layer, (ones(3, 5, 2), ones(4, 2, 2), ones(2), None, DlsmLayerParams(1, 1)), "parent_layer has"),
    (sample_weibull_layer, (ones(3, 2, 2), ones(3, 2), ones(()), WeibullLayerParams(1, 1, True, True)), "key has"),
    (find_top_k, (INPUTS, lambda rows: INPUTS, 2, GRAPH, 1), "candidate bias has shape"),
    (sampling.sample_neighbors, (GRAPH, ROWS.long(), SEEDS, EDGE_MASK, 2), "nodes has dtype"),
    (sampling.sample_edges, (GRAPH, sampling.EdgeOrder(ROWS, SEEDS), SEEDS, EDGE_MASK, 1, 1), "offsets has shape"),
    (sampling.sample_nodes, (3, SEEDS[:4], 2), "seeds has shape"),
    (sampling.find_masked_edges, (ROWS, ROWS[:1], SEEDS, EDGE_MASK), "targets has shape"),
    (sampling.relabel, (ROWS, ROWS, 3, SEEDS), "scratch has dtype"),
    (sampling.find_edges, (GRAPH._replace(indices=SEEDS), ROWS, ROWS), "indices has dtype"),
    (sampling.build_exclusion_mask, (GRAPH, ROWS, 2, ROWS[None]), "must be at least 3"),
]


@pytest.mark.parametrize(("operation", "arguments", "message"), INVALID_CALLS)
def test_invalid_arguments_are_rejected_on_every_backend(operation, arguments, message):
    for backend in Backend:
        with use_backend(backend), pytest.raises((TypeError, ValueError), match=message):
            operation(*arguments)


def test_the_device_selects_the_backend_after_an_override_ends():
    with pytest.raises(KeyError), use_backend(Backend.REFERENCE):
        assert get_backend(torch.device("cuda")) is Backend.REFERENCE
        raise KeyError
    assert get_backend(torch.device("cpu")) is Backend.NUMBA
    assert get_backend(torch.device("cuda")) is Backend.TRITON
