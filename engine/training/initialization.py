"""The initial weights of a new run.

The table starts as random vectors, which are averaged over the training graph until neighbors are similar. An
update starts from its parent's weights, and treats only the rows that the parent lacks in this way.
"""

import torch
from torch import Tensor

from dlsm.engine.artifacts.model_store import TABLE_ARRAY, load_dense_tensors, load_table_shard
from dlsm.engine.artifacts.run_directory import INITIAL_DIRECTORY, RunDirectory
from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.device_graph import DeviceGraph, list_graph_array_bytes
from dlsm.engine.models.embedding_table import EmbeddingTable, compute_smoothing_weights
from dlsm.engine.models.features import compute_principal_axes
from dlsm.engine.runtime.device import plan_memory_placement
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.engine.training.state import TrainState
from dlsm.kernels.aggregate import aggregate
from dlsm.kernels.linear import project
from dlsm.kernels.random import RandomStream, derive_seed

TABLE_SCALE = 2.0  # The root mean square of the initial entries.
SELF_WEIGHT = 0.15
CHUNK_NODE_COUNTS = {"cpu": 2**12, "cuda": 2**19}
WHITENING_SAMPLE_SIZE = 2**13
MAX_NEW_ROW_ITERATION_COUNT = 4  # New rows are not whitened, so more iterations would make adjacent ones equal.


@torch.no_grad()
def initialize_state(state: TrainState, graph: DeviceGraph, config: TrainingConfig) -> None:
    """Initialize the parts of `state` that depend on the training graph. This is a collective."""
    distributed = state.sharding.distributed
    if config.initialization.use_svd and graph.features is not None:
        encoder = state.model.encoder
        axis_count = min(config.encoder.input_dim, graph.graph.feature_count)
        axes = torch.zeros(graph.graph.feature_count, axis_count)
        if distributed.is_rank_zero:  # Signs may differ between machines.
            axes = compute_principal_axes(graph.graph, encoder.get_feature_transform(), axis_count, config.seed)
        encoder.feature_weight[:, :axis_count] = distributed.all_reduce_sum(axes.to(graph.device).contiguous())
    if state.embedding_table:
        _smooth_table(state.embedding_table, graph, config.initialization.smoothing_iteration_count, config.seed)


@torch.no_grad()
def load_parent_model(state: TrainState, run: RunDirectory) -> None:
    """Load the dense weights that the update `run` has copied, and the buffers, which no checkpoint holds."""
    tensors = state.model.state_dict()
    for name, parent_tensor in load_dense_tensors(run, INITIAL_DIRECTORY).items():
        # New classes widen LGVG-X's classifier. Their weights keep the random initialization.
        tensors[name][tuple(map(slice, parent_tensor.shape))] = parent_tensor.to(tensors[name].device)


@torch.no_grad()
def load_parent_table(state: TrainState, graph: DeviceGraph, run: RunDirectory) -> None:
    """Load the table that the update `run` has copied, and initialize the new nodes' rows. This is a collective."""
    if table := state.embedding_table:
        load_table_shard(run, INITIAL_DIRECTORY, TABLE_ARRAY, table.values, state.sharding)
        iteration_count = min(run.config.initialization.smoothing_iteration_count, MAX_NEW_ROW_ITERATION_COUNT)
        _fill_zero_rows(table, graph, iteration_count, run.config.seed)
        table.reset_optimizer(is_frozen=_find_isolated_rows(graph, state.sharding))


@torch.no_grad()
def fill_late_rows(table: EmbeddingTable, run: RunDirectory) -> None:
    """Give the nodes whose edges all follow the training edges in time the rows of new nodes. This is a collective."""
    (placement,) = plan_memory_placement(table.sharding.device, {"graph": sum(list_graph_array_bytes(run.graph))})
    graph = DeviceGraph(run.graph, placement)
    _fill_zero_rows(table, graph, MAX_NEW_ROW_ITERATION_COUNT, run.config.seed)
    table.reset_optimizer(is_frozen=_find_isolated_rows(graph, table.sharding))


def _fill_zero_rows(table: EmbeddingTable, graph: DeviceGraph, iteration_count: int, seed: int) -> None:
    """Replace each zero row by smoothed noise of the other rows' mean length. The other rows stay fixed."""
    sharding = table.sharding
    distributed = sharding.distributed
    lengths = table.values.norm(dim=1).to(graph.device)
    length_sum, nonzero_count = distributed.all_reduce_sum(torch.stack([lengths.sum(), lengths.count_nonzero()]))
    mean_length = length_sum / nonzero_count
    zero_rows = (lengths == 0).nonzero()[:, 0]
    nodes = graph.node_indices[sharding.owned_nodes][zero_rows]
    generator = torch.Generator().manual_seed(derive_seed(seed, RandomStream.EMBEDDING_TABLE, distributed.rank))
    rows = torch.randn(len(nodes), table.values.shape[1], generator=generator).to(graph.device)

    weights = compute_smoothing_weights(graph.degrees)[sharding.owned_nodes, None]
    weighted = torch.mul(table.values, weights.to(table.values.device), out=table.best_values)
    max_row_count = distributed.all_reduce_max(len(nodes), graph.device)
    chunks = nodes.tensor_split(1 + max_row_count // CHUNK_NODE_COUNTS[graph.device.type])
    shard_rows = zero_rows.to(weighted.device)
    for _ in range(iteration_count):
        weighted[shard_rows] = _set_lengths(rows, mean_length * weights[zero_rows]).to(weighted.device)
        rows = torch.cat([_average_neighbors(weighted, graph, sharding, chunk) for chunk in chunks])
    table.values[shard_rows] = _set_lengths(rows, mean_length).to(weighted.device)


def _find_isolated_rows(graph: DeviceGraph, sharding: RowSharding) -> Tensor:
    """Nodes without edges have nothing of their own to learn, so they all share one embedding."""
    return graph.degrees[sharding.owned_nodes].sum(1) == 0


def _smooth_table(table: EmbeddingTable, graph: DeviceGraph, iteration_count: int, seed: int) -> None:
    sharding = table.sharding
    distributed = sharding.distributed
    current, spare = table.values, table.best_values
    full_length = current.shape[1] ** 0.5
    _fill_with_noise(current, sharding, seed)

    sample = range(0, graph.node_count, max(1, graph.node_count // WHITENING_SAMPLE_SIZE))
    rank_sample = sample[distributed.get_partition(len(sample))]
    sample_nodes = slice(rank_sample.start, rank_sample.stop, rank_sample.step)
    # Between iterations, a row's length is its weight in its neighbors' sums.
    lengths = compute_smoothing_weights(graph.degrees)[:, None]
    for iteration in range(iteration_count):
        sample_rows = _set_lengths(_average_neighbors(current, graph, sharding, sample_nodes), full_length)
        whitening = _compute_whitening(distributed.all_reduce_sum(sample_rows.T @ sample_rows) / len(sample))
        for nodes in sharding.split_nodes(sharding.owned_nodes, CHUNK_NODE_COUNTS[graph.device.type]):
            rows = project(_average_neighbors(current, graph, sharding, nodes), whitening)
            length = lengths[nodes] if iteration + 1 < iteration_count else full_length
            spare[sharding.get_local_rows(nodes)] = _set_lengths(rows, length)
        current, spare = spare, current
    if graph.device.type == "cuda":
        torch.cuda.synchronize()  # The host may be about to read a pinned table.
    torch.mul(current, TABLE_SCALE, out=table.values)
    table.reset_optimizer(is_frozen=_find_isolated_rows(graph, sharding))


def _average_neighbors(shard: Tensor, graph: DeviceGraph, sharding: RowSharding, nodes: slice | Tensor) -> Tensor:
    """Return the direction of each node's neighbor sum, plus `SELF_WEIGHT` times its own direction."""
    block = graph.build_full_block(nodes)
    rows, lists = sharding.localize_lists(shard, [block.self_lists, block.out_lists, block.in_lists])
    self_rows, out_means, in_means = aggregate(rows, *lists).chunk(3, 1)
    neighbor_sums = (out_means * block.degrees[:, :1]).addcmul_(in_means, block.degrees[:, 1:])
    return _set_lengths(neighbor_sums, 1.0).add_(_set_lengths(self_rows, SELF_WEIGHT))


def _fill_with_noise(shard: Tensor, sharding: RowSharding, seed: int) -> None:
    """Fill `shard` with standard Normal noise. A node's row does not depend on the number of ranks."""
    chunk_node_count = CHUNK_NODE_COUNTS[sharding.device.type]
    world_size = sharding.distributed.world_size
    for start in range(0, sharding.node_count, chunk_node_count):
        generator = torch.Generator(sharding.device).manual_seed(derive_seed(seed, RandomStream.EMBEDDING_TABLE, start))
        noise = torch.randn(chunk_node_count, shard.shape[1], generator=generator, device=sharding.device)
        offset = (sharding.distributed.rank - start) % world_size
        owned_noise = noise[offset : sharding.node_count - start : world_size]
        first_row = (start + offset) // world_size
        shard[first_row : first_row + len(owned_noise)] = owned_noise


def _set_lengths(rows: Tensor, length: Tensor | float) -> Tensor:
    return rows.mul_(length / rows.norm(dim=1, keepdim=True).clamp_min(1e-12))


def _compute_whitening(covariance: Tensor) -> Tensor:
    """Without whitening, every column would converge to the same leading eigenvector."""
    variances, axes = torch.linalg.eigh(covariance.double().cpu())
    return ((axes * (variances + 1e-3) ** -0.5) @ axes.T).float().to(covariance.device)
