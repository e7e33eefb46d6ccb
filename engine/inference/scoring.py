"""The decoder's score of embeddings, as tensors on any device."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import torch

from dlsm.engine.artifacts.embedding_store import RowSelection
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.inference.pair_scores import StoredScorer, index_endpoints, mask_isolated_pairs
from dlsm.kernels.decoder import DecoderInputs, score_pairs

CHUNK_NODE_COUNT = 2**11


class EmbeddingScorer:
    """The decoder's log-odds, or `ISOLATED_PAIR_SCORE` for two isolated nodes.

    Args:
        read_inputs: Returns the decoder inputs of some nodes, on `device`.
        isolated_mask: bool `[node_count]`: the nodes whose embedding says nothing about them.
    """

    def __init__(
        self, read_inputs: Callable[[RowSelection], DecoderInputs], isolated_mask: np.ndarray, device: torch.device
    ) -> None:
        self.read_inputs = read_inputs
        self.isolated_mask = isolated_mask
        self.device = device
        self._resident_inputs: DecoderInputs | None = None

    @classmethod
    def from_run(cls, run: RunDirectory, device: torch.device) -> Self:
        """Score the run's stored embeddings, reading only the rows that a call needs."""
        stored = StoredScorer(run)

        def read_inputs(rows: RowSelection) -> DecoderInputs:
            inputs = stored.read_inputs(rows)
            return DecoderInputs(inputs.link, *(torch.as_tensor(array, device=device) for array in inputs.tensors))

        return cls(read_inputs, stored.isolated_mask, device)

    @classmethod
    def from_inputs(cls, inputs: DecoderInputs, isolated_mask: np.ndarray | None = None) -> Self:
        """Score decoder inputs that are in memory. By default no node counts as isolated."""
        inputs = DecoderInputs(inputs.link, *(tensor.contiguous() for tensor in inputs.tensors))
        device = inputs.bias.device

        def read_inputs(rows: RowSelection) -> DecoderInputs:
            if isinstance(rows, slice):
                return DecoderInputs(inputs.link, *(tensor[rows] for tensor in inputs.tensors))
            indices = torch.tensor(rows, device=device)
            return DecoderInputs(inputs.link, *(tensor.index_select(0, indices) for tensor in inputs.tensors))

        scorer = cls(read_inputs, np.zeros(len(inputs.bias), bool) if isolated_mask is None else isolated_mask, device)
        scorer._resident_inputs = inputs
        return scorer

    def iterate_inputs(self) -> Iterator[tuple[slice, DecoderInputs]]:
        """Yield the decoder inputs of all nodes, a range of rows at a time."""
        node_count = len(self.isolated_mask)
        for start in range(0, node_count, CHUNK_NODE_COUNT):
            rows = slice(start, min(start + CHUNK_NODE_COUNT, node_count))
            yield rows, self.read_inputs(rows)

    def count_input_bytes(self) -> int:
        """Return the memory that `load_into_memory` takes."""
        return len(self.isolated_mask) * sum(tensor.nbytes for tensor in self.read_inputs(slice(0, 1)).tensors)

    def load_into_memory(self) -> Self:
        """Return an equal scorer that holds the inputs of all nodes on its device."""
        template = self.read_inputs(slice(0, 1))
        tensors = [tensor.new_empty(len(self.isolated_mask), *tensor.shape[1:]) for tensor in template.tensors]
        for rows, inputs in self.iterate_inputs():
            for tensor, chunk in zip(tensors, inputs.tensors, strict=True):
                tensor[rows] = chunk
        return self.from_inputs(DecoderInputs(template.link, *tensors), self.isolated_mask)

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """See `PairScorer`."""
        if self._resident_inputs is None:
            node_indices, rows = index_endpoints(sources, targets)
            inputs = self.read_inputs(node_indices)
        else:
            rows = np.stack([sources, targets])
            inputs = self._resident_inputs
        scores = score_pairs(inputs, *torch.from_numpy(rows).to(self.device, torch.int32)).cpu().numpy()
        return mask_isolated_pairs(scores, self.isolated_mask, sources, targets)
