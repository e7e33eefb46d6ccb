"""Scores by an embedding that has seen no held-out edge, not even as a message."""

from collections.abc import Callable

import numpy as np
import torch

from dlsm.engine.artifacts.embedding_store import RowSelection
from dlsm.engine.artifacts.model_store import load_model
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.inference.layerwise import encode_training_graph
from dlsm.engine.inference.pair_scores import find_isolated_nodes
from dlsm.engine.inference.scoring import EmbeddingScorer
from dlsm.kernels.decoder import DecoderInputs


def build_training_graph_scorer(
    run: RunDirectory, node_indices: np.ndarray, device: torch.device, custom_encoder: Callable | None
) -> EmbeddingScorer:
    """Encode the training graph, and return a scorer for pairs of the sorted int32 `node_indices`.

    Only their columns are kept, so memory follows their number rather than the size of the graph.
    """
    graph = run.split.train
    model = load_model(run, device, custom_encoder)
    columns = encode_training_graph(run, model, device, node_indices)
    rows_by_node = np.zeros(graph.node_count, np.int32)
    rows_by_node[node_indices] = np.arange(len(node_indices))

    def read_inputs(nodes: RowSelection) -> DecoderInputs:
        rows = torch.from_numpy(rows_by_node[nodes]).to(device)
        return model.latent.get_decoder_inputs({name: column.index_select(0, rows) for name, column in columns.items()})

    return EmbeddingScorer(read_inputs, find_isolated_nodes(graph), device)
