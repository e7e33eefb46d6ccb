"""Saving and loading of weights, without the trainer. Table files hold ranges of nodes, for any number of workers."""

from collections.abc import Mapping

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from dlsm.engine.artifacts.run_directory import MODEL_DIRECTORY, RunDirectory
from dlsm.engine.artifacts.sharded_array import ShardedArray, open_shard_writer
from dlsm.engine.models.model import Model
from dlsm.engine.models.pyg_layers import EncoderFactory
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.engine.storage.manifest import make_corrupt_file_error

DENSE_FILE = "dense.safetensors"
TABLE_ARRAY = "values"
CHUNK_NODE_COUNT = 2**17


def save_tensors(
    run: RunDirectory,
    directory: str,
    dense_tensors: Mapping[str, Tensor],
    table_shards: Mapping[str, Tensor],
    sharding: RowSharding,
) -> None:
    """Replace `directory` with the replicated `dense_tensors` and every rank's `table_shards`. This is a collective."""
    distributed = sharding.distributed
    if distributed.is_rank_zero:
        run.storage.remove(directory)  # A failed attempt may have left other row ranges.
        content = save({name: tensor.detach().cpu().clone() for name, tensor in dense_tensors.items()})
        run.storage.write_bytes(f"{directory}/{DENSE_FILE}", content)
    distributed.barrier()
    row_range = distributed.get_partition(sharding.node_count)
    for name, shard in table_shards.items():
        with open_shard_writer(run.storage, directory, name, row_range, tuple(shard.shape[1:])) as append_rows:
            for chunk in sharding.split_nodes(row_range, CHUNK_NODE_COUNT):
                rows = sharding.gather_rows(_as_matrix(shard), _list_indices(chunk, sharding.device))
                append_rows(rows.cpu().numpy())
    distributed.barrier()


def load_dense_tensors(run: RunDirectory, directory: str) -> dict[str, Tensor]:
    """Return the dense tensors in `directory`. Raises `DlsmError` if their file is missing or corrupt."""
    file_name = f"{directory}/{DENSE_FILE}"
    try:
        return load(run.storage.read_bytes(file_name))
    except SafetensorError as error:
        raise make_corrupt_file_error(f"{run.storage.name}/{file_name}", str(error)) from None


def load_table_shard(run: RunDirectory, directory: str, name: str, shard: Tensor, sharding: RowSharding) -> None:
    """Fill this rank's `shard` of a stored array. This is a collective, in which each rank reads one range."""
    stored = ShardedArray(run, directory, name, tuple(shard.shape[1:]))
    for chunk in sharding.split_nodes(sharding.distributed.get_partition(sharding.node_count), CHUNK_NODE_COUNT):
        rows = _as_matrix(torch.from_numpy(stored.read_range(chunk))).to(sharding.device)
        sharding.scatter_rows(_as_matrix(shard), _list_indices(chunk, sharding.device), rows)


def load_model(run: RunDirectory, device: torch.device, custom_encoder: EncoderFactory | None = None) -> Model:
    """Return a finished run's dense weights, in evaluation mode and without gradients."""
    model = Model(run.config, run.graph, custom_encoder)
    model.load_state_dict(load_dense_tensors(run, MODEL_DIRECTORY))
    return model.requires_grad_(False).eval().to(device)


def load_table_rows(run: RunDirectory, node_indices: np.ndarray) -> Tensor:
    """Return some rows of a finished run's embedding table, without reading the rest."""
    stored = ShardedArray(run, MODEL_DIRECTORY, TABLE_ARRAY, (run.config.encoder.input_dim,))
    return torch.from_numpy(stored.take(node_indices))


def _as_matrix(array: Tensor) -> Tensor:
    return array if array.dim() == 2 else array[:, None]


def _list_indices(chunk: slice, device: torch.device) -> Tensor:
    return torch.arange(chunk.start, chunk.stop, dtype=torch.int32, device=device)
