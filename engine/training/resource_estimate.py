"""Memory and disk estimates, so that a job that cannot fit is refused before its first step."""

import math
import shutil

from dlsm.engine.artifacts.run_directory import (
    CHECKPOINT_DIRECTORY,
    EMBEDDINGS_DIRECTORY,
    MODEL_DIRECTORY,
    RunDirectory,
)
from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.device_graph import list_graph_array_bytes
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.embedding_table import list_table_array_bytes
from dlsm.engine.models.registry import get_model_spec
from dlsm.engine.runtime.device import choose_pinned_arrays, count_pinned_bytes, get_usable_device_bytes
from dlsm.engine.runtime.memory import GIB, get_memory_limit
from dlsm.engine.training.runtime import TrainingRuntime

PROCESS_BYTES = GIB // 2  # Python, torch and the kernels.
BYTES_PER_NODE = 64  # Degrees, weights, orders and scratch space, which every worker has for every node.
FULL_SAMPLER_BYTES_PER_EDGE = 64


def estimate_host_memory(
    config: TrainingConfig, graph: Graph, world_size: int, local_world_size: int, device_bytes: float | None = None
) -> int:
    """Return the host bytes that `local_world_size` workers need. `device_bytes` is each one's usable GPU memory."""
    graph_arrays = list_graph_array_bytes(graph)
    table_arrays = _list_table_bytes(config, math.ceil(graph.node_count / world_size))
    if device_bytes is None:
        worker_bytes = BYTES_PER_NODE * graph.node_count + sum(table_arrays) + _estimate_step_bytes(config, graph)
        # The workers map one copy of the graph.
        return sum(graph_arrays) + local_world_size * (PROCESS_BYTES + worker_bytes)
    worker_bytes = 0
    groups = [table_arrays, graph_arrays]
    for arrays, is_pinned in zip(groups, choose_pinned_arrays(list(map(sum, groups)), device_bytes), strict=True):
        if is_pinned:
            worker_bytes += sum(map(count_pinned_bytes, arrays))
    return local_world_size * (PROCESS_BYTES + worker_bytes)


def check_memory(run: RunDirectory, runtime: TrainingRuntime) -> None:
    """Raise `DlsmError` if this machine's workers cannot fit into its memory."""
    device_bytes = get_usable_device_bytes(runtime.device) if runtime.device.type == "cuda" else None
    world_size = runtime.distributed.world_size
    required_bytes = estimate_host_memory(run.config, run.graph, world_size, runtime.local_world_size, device_bytes)
    limit = get_memory_limit()
    if required_bytes > limit:
        remedy = "resume with `workers` on more machines, or start a new run with a lower `input_width`"
        if run.config.sampler.name == "full":
            remedy = "start a new run with `sampler='subgraph'`"
        raise DlsmError(
            f"Training on {run.graph.node_count:,} nodes needs about {required_bytes / GIB:.1f} GiB of memory on a "
            f"machine that has {limit / GIB:.1f} GiB; {remedy}."
        )


def check_disk_space(run: RunDirectory, output_dims: dict[str, int]) -> None:
    """Raise `DlsmError` unless the disk can hold two checkpoints, or one with the model and the embeddings."""
    if run.storage.is_remote:
        return
    checkpoint_bytes = sum(_list_table_bytes(run.config, run.graph.node_count))
    result_bytes = checkpoint_bytes // 2 + 4 * run.graph.node_count * sum(output_dims.values())
    required_bytes = checkpoint_bytes + max(checkpoint_bytes, result_bytes)
    directories = CHECKPOINT_DIRECTORY, MODEL_DIRECTORY, EMBEDDINGS_DIRECTORY
    written_bytes = sum(path.stat().st_size for name in directories for path in run.path.glob(f"{name}/**/*"))
    free_bytes = shutil.disk_usage(run.path).free + written_bytes
    if required_bytes > free_bytes:
        raise DlsmError(
            f"Checkpoints, model and embeddings need about {required_bytes / GIB:.1f} GiB of disk and "
            f"{free_bytes / GIB:.1f} GiB is free; free some space and resume, or choose an `out` on a larger disk."
        )


def _list_table_bytes(config: TrainingConfig, row_count: int) -> list[int]:
    return list_table_array_bytes(row_count, config.encoder.input_dim) if config.encoder.use_embedding_table else []


def _estimate_step_bytes(config: TrainingConfig, graph: Graph) -> int:
    """Only the full sampler's activations and gradients grow with the graph."""
    if config.sampler.name != "full":
        return 0
    floats_per_node = 4 * (config.encoder.input_dim + sum(config.encoder.hidden_dims))
    floats_per_node += get_model_spec(config.model.name).count_activations(config.model)
    return 4 * graph.node_count * floats_per_node + FULL_SAMPLER_BYTES_PER_EDGE * len(graph.out_edges.indices)
