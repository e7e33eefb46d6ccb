"""Oversampling of the out-edges of some nodes. Importance weights keep the objective that of the whole graph."""

import math

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.sampling.base import build_edge_order

MAX_WINDOW_FRACTION = 2 / 3  # The other windows cover all edges, so that the model does not forget them.


class EdgeFocus:
    """Takes some of a batch's `window_count` windows from the out-edges of `nodes`, each of which has one at least.

    Attributes:
        window_count: The windows to sample from `edge_order`. They cover its edges about once at most.
        frequencies: float32 `[node_count]`: how often a node's out-edges are sampled, relative to uniform sampling.
        weighted_degrees: float32 `[node_count]`: the sum of those frequencies over a node's out- and in-edges.
    """

    def __init__(
        self, graph: DeviceGraph, nodes: np.ndarray, node_order: Tensor, window_count: int, window_length: int
    ) -> None:
        is_focus = np.zeros(graph.node_count, bool)
        is_focus[nodes] = True
        out_edges = graph.graph.out_edges
        targets = out_edges.indices[is_focus.repeat(np.diff(out_edges.indptr))]
        focus_in_degrees = torch.from_numpy(np.bincount(targets, minlength=graph.node_count)).to(graph.device)
        focus_mask = torch.from_numpy(is_focus).to(graph.device)
        self.edge_order = build_edge_order(graph, node_order[focus_mask[node_order]])
        self.window_count = min(math.ceil(len(targets) / window_length), int(MAX_WINDOW_FRACTION * window_count))

        base_frequency = 1 - self.window_count / window_count
        extra_frequency = (1 - base_frequency) * graph.edge_count / len(targets)
        self.frequencies = torch.where(focus_mask, base_frequency + extra_frequency, base_frequency)
        out_degrees, in_degrees = graph.degrees.T
        self.weighted_degrees = (
            self.frequencies * out_degrees + base_frequency * in_degrees + extra_frequency * focus_in_degrees
        )
