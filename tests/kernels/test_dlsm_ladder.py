from itertools import pairwise

import pytest
import torch

from dlsm.kernels.dlsm_ladder import LadderWeights, has_ladder_kernels, sample_dlsm_ladder
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from tests.support.kernels import KEY, assert_matches_reference, use_thread_count

STATE_DIM = 21


def make_weights(dims):
    plane_counts = [4] * (len(dims) - 2) + [3]
    return [
        LadderWeights(
            torch.randn(STATE_DIM, 5 * dim) / 5, torch.randn(5 * dim), torch.randn(count, dim, next_dim) / dim
        )
        for count, (dim, next_dim) in zip(plane_counts, pairwise(dims), strict=True)
    ]


def sample_layer_by_layer(states, weights, prior_log_odds, keys, params):
    parent = states.new_zeros(4, len(states), weights[0].output_weight.shape[1])
    total_kl = 0
    for layer, key, layer_params in zip(weights, keys, params, strict=True):
        heads = (states @ layer.head_weight + layer.head_bias).view(len(states), 5, -1)
        samples, kl = sample_dlsm_layer(heads, parent, prior_log_odds[: heads.shape[2]], key, layer_params)
        parent = samples[-len(layer.output_weight) :] @ layer.output_weight
        total_kl = total_kl + kl
    return parent[0], parent[1:], total_kl


@pytest.mark.parametrize(
    ("dims", "node_count", "thread_count"), [((16, 64, 64), 203, 2), ((5, 50, 19, 70), 101, 1), ((7, 3), 1, 2)]
)
def test_ladder_matches_its_layers_in_float64(dims, node_count, thread_count):
    torch.manual_seed(0)
    weights = make_weights(dims)
    prior_log_odds = torch.randn(max(dims))
    keys = [torch.tensor(KEY + depth) for depth in range(len(weights))]
    params = [DlsmLayerParams(1 / dim, 3, has_parent=depth > 0) for depth, dim in enumerate(dims[:-1])]

    def sample_ladder(states, *tensors):
        layers = [LadderWeights(*tensors[start : start + 3]) for start in range(0, len(tensors), 3)]
        function = sample_dlsm_ladder if has_ladder_kernels(states.device) else sample_layer_by_layer
        return function(states, layers, prior_log_odds, keys, params)

    tensors = [torch.randn(node_count, STATE_DIM), *(tensor for layer in weights for tensor in layer)]
    with use_thread_count(thread_count):
        assert_matches_reference(sample_ladder, tensors, torch.device("cpu"), 5e-5)


def test_output_weight_of_another_width_is_refused():
    top, bottom = make_weights((4, 8, 8))
    weights = [top, bottom._replace(output_weight=torch.zeros(3, 7, 8))]
    arguments = (torch.zeros(8), [torch.tensor(KEY)] * 2, [DlsmLayerParams(0.1, 3)] * 2)
    with pytest.raises(ValueError, match=r"output_weight has shape \[3, 7, 8\]; expected \[3, 8, any\]"):
        sample_dlsm_ladder(torch.zeros(2, STATE_DIM), weights, *arguments)
