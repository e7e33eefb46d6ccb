"""What an update copies from its parent, so that it can train and resume without it. It is removed at the end."""

from pathlib import Path

import numpy as np

from dlsm.engine.artifacts.model_store import CHUNK_NODE_COUNT, DENSE_FILE, TABLE_ARRAY
from dlsm.engine.artifacts.run_directory import INITIAL_DIRECTORY, MODEL_DIRECTORY, RETRIEVER_DIRECTORY, RunDirectory
from dlsm.engine.artifacts.sharded_array import ShardedArray, open_shard_writer
from dlsm.engine.graph.changes import map_parent_nodes
from dlsm.engine.graph.graph import Graph
from dlsm.engine.storage.arrays import map_array
from dlsm.engine.storage.filesystem import Storage

FOCUS_NODES_FILE = f"{INITIAL_DIRECTORY}/focus_nodes.npy"
INITIAL_RETRIEVER_DIRECTORY = f"{INITIAL_DIRECTORY}/{RETRIEVER_DIRECTORY}"


def save_initial_state(directory: Path, parent: RunDirectory, graph: Graph, focus_nodes: np.ndarray) -> None:
    """Copy the weights of `parent` into the new run `directory`, whose graph is `graph`.

    Args:
        focus_nodes: int32 `[focus_count]`, the nodes of `graph` whose out-edges training samples more often.
    """
    storage = Storage(directory)
    storage.write_bytes(
        f"{INITIAL_DIRECTORY}/{DENSE_FILE}", parent.storage.read_bytes(f"{MODEL_DIRECTORY}/{DENSE_FILE}")
    )
    np.save(directory / FOCUS_NODES_FILE, focus_nodes)
    if parent.config.encoder.use_embedding_table:
        _copy_table(storage, parent, graph)


def save_initial_retriever(directory: Path, parent: RunDirectory) -> None:
    """Copy the retriever of `parent`, if it has one, into the new run `directory`."""
    for name in parent.storage.list_tree(RETRIEVER_DIRECTORY):
        with Storage(directory).stage_file(f"{INITIAL_RETRIEVER_DIRECTORY}/{name}") as path:
            parent.storage.download_file(f"{RETRIEVER_DIRECTORY}/{name}", path)


def load_focus_nodes(run: RunDirectory) -> np.ndarray:
    """Return the `focus_nodes` that were saved for the unfinished update `run`."""
    return np.array(map_array(run.fetch_file(FOCUS_NODES_FILE)))


def _copy_table(storage: Storage, parent: RunDirectory, graph: Graph) -> None:
    """Write the parent's table in the node order of `graph`, with zero rows for the new nodes."""
    row_shape = (parent.config.encoder.input_dim,)
    parent_table = ShardedArray(parent, MODEL_DIRECTORY, TABLE_ARRAY, row_shape)
    node_indices = map_parent_nodes(parent.graph, graph)
    all_rows = slice(0, graph.node_count)
    with open_shard_writer(storage, INITIAL_DIRECTORY, TABLE_ARRAY, all_rows, row_shape) as append_rows:
        for start in range(0, graph.node_count, CHUNK_NODE_COUNT):
            rows = np.zeros((min(CHUNK_NODE_COUNT, graph.node_count - start), *row_shape), np.float32)
            parent_rows = slice(*np.searchsorted(node_indices, [start, start + len(rows)]).tolist())
            rows[node_indices[parent_rows] - start] = parent_table.read_range(parent_rows)
            append_rows(rows)
