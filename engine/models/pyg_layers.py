"""Graph layers in torch-geometric's form, `module(x, edge_index)`: its GCN, GraphSAGE and GAT, or a custom one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.message_block import MessageBlock, make_singleton_lists
from dlsm.engine.models.layers import NEGATIVE_SLOPE, GraphLayer
from dlsm.engine.runtime.exchange import compact_lists
from dlsm.kernels.aggregate import RaggedIndices, aggregate

ATTENTION_HEAD_COUNT = 2

# From an input and an output width to a `module(x, edge_index)`.
EncoderFactory = Callable[[int, int], nn.Module]


class EdgeIndexLayer(GraphLayer):
    """Calls `module` on a block's subgraph, which has each edge once and in its true direction."""

    has_static_shapes = False

    def __init__(self, module: nn.Module, output_dim: int, layer_norm: bool, undirected: bool) -> None:
        super().__init__()
        self.module = module
        self.output_dim = output_dim
        self.undirected = undirected
        self.norm = nn.LayerNorm(output_dim) if layer_norm else nn.Identity()

    def forward(self, inputs: Tensor, block: MessageBlock) -> Tensor:
        """Return the layer's output. Raises `DlsmError` if the module's output has the wrong shape."""
        self_indices = block.self_lists.indices
        edge_index = self._build_edge_index(block)
        # At inference `inputs` has a row for every node of the graph, of which a block uses few.
        used_rows, local_indices = torch.cat([self_indices, edge_index.flatten()]).unique(return_inverse=True)
        output_rows = local_indices[: len(self_indices)]
        edge_index = local_indices[len(self_indices) :].view(2, -1)
        outputs = self._convolve(aggregate(inputs, make_singleton_lists(used_rows)), edge_index, output_rows, block)
        expected_shape = (len(used_rows), self.output_dim)
        if outputs.shape != expected_shape:
            raise DlsmError(f"The `encoder` module returned shape {tuple(outputs.shape)}; expected {expected_shape}.")
        return leaky_relu(self.norm(outputs[output_rows]), NEGATIVE_SLOPE)

    def _build_edge_index(self, block: MessageBlock) -> Tensor:
        from_targets = _list_messages(block, block.out_lists)
        if self.undirected:
            return from_targets
        sources, targets = torch.cat([_list_messages(block, block.in_lists), from_targets.flip(0)], 1).long()
        keys = (sources << 32 | targets).unique()
        return torch.stack([keys >> 32, keys & 0xFFFFFFFF]).int()

    def _convolve(self, inputs: Tensor, edge_index: Tensor, output_rows: Tensor, block: MessageBlock) -> Tensor:
        return self.module(inputs, edge_index)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        shapes = {name.removeprefix(prefix): state_dict[name].shape for name in state_dict if name.startswith(prefix)}
        if shapes != {name: tensor.shape for name, tensor in self.state_dict().items()}:
            raise DlsmError("The run's weights do not fit this `encoder`; pass the one that it was trained with.")
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class GcnLayer(EdgeIndexLayer):
    """GCN on the symmetrized graph. It uses full-graph degrees, so that results do not depend on the batch."""

    scales_messages = True

    def scale_messages(self, inputs: Tensor, degrees: Tensor) -> Tensor:
        """Return D^-½ H."""
        return inputs * (self._sum_degrees(degrees)[:, None] + 1).rsqrt()

    def _sum_degrees(self, degrees: Tensor) -> Tensor:
        return degrees[:, 0] if self.undirected else degrees.sum(1)

    def _build_edge_index(self, block: MessageBlock) -> Tensor:
        neighbor_lists = [block.out_lists] if self.undirected else [block.out_lists, block.in_lists]
        return torch.cat([_list_messages(block, lists) for lists in neighbor_lists], 1)

    def _convolve(self, inputs: Tensor, edge_index: Tensor, output_rows: Tensor, block: MessageBlock) -> Tensor:
        degrees = inputs.new_zeros(len(inputs)).index_copy_(0, output_rows, self._sum_degrees(block.degrees))
        inverse_sampling_rates = degrees / edge_index[1].bincount(minlength=len(inputs))
        scales = (degrees + 1).rsqrt()
        edge_weights = torch.cat([(inverse_sampling_rates * scales)[edge_index[1]], scales[output_rows]])
        return self.module(inputs, torch.cat([edge_index, output_rows.expand(2, -1)], 1), edge_weights)


class MissingLayer(GraphLayer):
    """Replaces a custom module, which a run does not store, so that the rest of the model can load."""

    def forward(self, inputs: Tensor, block: MessageBlock) -> Tensor:
        """Raise `DlsmError`."""
        raise DlsmError("This operation needs the run's custom encoder; in Python, pass it to dlsm.load as encoder=.")

    def _load_from_state_dict(self, *arguments: Any) -> None:
        """Skip the stored weights."""


def check_custom_encoder(factory: object, use_ray: bool) -> None:
    """Raise `DlsmError` unless `factory` can serve as the `EncoderFactory` of a new run."""
    if factory is None:
        raise DlsmError("`encoder='own'` names no module; in Python, pass a factory to dlsm.train as encoder=.")
    if isinstance(factory, nn.Module):
        raise DlsmError("`encoder` is a module; expected a function or class that builds one from two widths.")
    if use_ray:
        raise DlsmError("A custom `encoder` is never pickled, so it cannot reach other workers; use `workers=1`.")


def build_pyg_layer(name: str, input_dim: int, output_dim: int, layer_norm: bool, undirected: bool) -> EdgeIndexLayer:
    """Return the layer for `name`: 'gcn', 'sage' or 'gat'."""
    from torch_geometric.nn import DirGNNConv, GATConv, GCNConv, SAGEConv

    if name == "gcn":
        return GcnLayer(GCNConv(input_dim, output_dim, normalize=False), output_dim, layer_norm, undirected)
    if name == "sage":
        module = SAGEConv(input_dim, output_dim)
    else:
        module = GATConv(input_dim, output_dim, ATTENTION_HEAD_COUNT, concat=False)
    # DirGNNConv has one copy of the module per direction, and a linear map of the node's own state.
    return EdgeIndexLayer(module if undirected else DirGNNConv(module), output_dim, layer_norm, undirected)


def _list_messages(block: MessageBlock, lists: RaggedIndices) -> Tensor:
    """Return int32 [2, message_count]: the input row of each listed neighbor, and of the node that lists it."""
    offsets, neighbors = compact_lists(lists)
    receivers = block.self_lists.indices.repeat_interleave(offsets.diff())
    return torch.stack([neighbors, receivers])[:, neighbors >= 0]
