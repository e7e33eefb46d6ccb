"""The `query` and `item` columns of an export."""

from collections.abc import Callable

import numpy as np
import torch

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.model_store import load_model
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.inference.search_vectors import compute_item_vectors, compute_query_vectors, fit_search_transform
from dlsm.kernels.decoder import DecoderInputs

MAX_SAMPLE_NODE_COUNT = 2**14
VECTOR_FUNCTIONS = {"query": compute_query_vectors, "item": compute_item_vectors}


class SearchColumns:
    """Computes search vectors on the CPU.

    The transform depends on the run alone, so the vectors of separate exports, of workers and of new nodes share
    one index.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._latent_model = load_model(run, torch.device("cpu")).latent
        store = EmbeddingStore(run)
        sample_rows = np.linspace(0, store.node_count - 1, min(store.node_count, MAX_SAMPLE_NODE_COUNT), dtype=np.int64)
        sample_inputs = self._read_decoder_inputs(lambda name: store.read(name, sample_rows))
        self._transform = fit_search_transform(sample_inputs)
        self.vector_dim = compute_query_vectors(sample_inputs, self._transform).shape[1]

    def compute(self, name: str, read_column: Callable[[str], np.ndarray]) -> np.ndarray:
        """Return the column `name`, float32 `[node_count, vector_dim]`, of the nodes that `read_column` reads."""
        return VECTOR_FUNCTIONS[name](self._read_decoder_inputs(read_column), self._transform).numpy()

    def _read_decoder_inputs(self, read_column: Callable[[str], np.ndarray]) -> DecoderInputs:
        columns = {name: torch.from_numpy(read_column(name)) for name in self._latent_model.decoded_columns}
        return self._latent_model.get_decoder_inputs(columns)
