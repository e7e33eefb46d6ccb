"""Recall of the embedding's top-k lists over all nodes, on the validation edges."""

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.evaluation.full_ranking import build_held_out_rows, sample_sources
from dlsm.engine.evaluation.metrics import find_hits
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.retrieval.filters import PairFilter, get_valid_partners, select_rows
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.kernels.decoder import DecoderInputs
from dlsm.kernels.topk import find_top_k
from dlsm.kernels.types import CSR

LIST_LENGTH = 10
RECALL_NAME = f"recall@{LIST_LENGTH}"
MAX_SOURCE_COUNT = 2000
RANDOM_STREAM = 9


class RecallEvaluator:
    """Each rank lists targets for its share of the sources of the edges in `pairs`, without the edges of `graph`."""

    def __init__(self, pairs: Pairs, graph: Graph, seed: int, distributed: DistributedContext) -> None:
        self.distributed = distributed
        self.target_range = graph.target_range
        expected = build_held_out_rows(pairs, graph, graph.undirected)
        sources = sample_sources(expected, MAX_SOURCE_COUNT, np.random.default_rng([seed, RANDOM_STREAM]))
        self.source_count = len(sources)
        self.sources = sources[distributed.get_partition(len(sources))]
        self.expected = select_rows(expected, self.sources)
        self.excluded = PairFilter(get_valid_partners(graph), [graph.out_edges]).build_batch(self.sources).excluded

    def compute_recall(self, inputs: DecoderInputs) -> Tensor:
        """Return the mean over all ranks' sources. `inputs` has a row for every node. This is a collective."""
        device = inputs.bias.device
        first_target = self.target_range.start

        def select_inputs(tensor_rows: slice | Tensor, offset: int = 0) -> DecoderInputs:
            return DecoderInputs(inputs.link, *(tensor[offset:][tensor_rows] for tensor in inputs.tensors))

        sources, indptr, indices = (
            torch.from_numpy(array).to(device) for array in (self.sources, self.excluded.indptr, self.excluded.indices)
        )
        top_k = find_top_k(
            select_inputs(sources),
            lambda rows: select_inputs(rows, first_target),
            len(self.target_range),
            CSR(indptr, indices - first_target),
            LIST_LENGTH,
        )
        lists = torch.where(top_k.indices >= 0, top_k.indices + first_target, -1).cpu().numpy()
        recall_sum = np.sum(find_hits(lists, self.expected).sum(1) / np.diff(self.expected.indptr))
        return self.distributed.all_reduce_sum(torch.tensor(recall_sum, device=device)) / max(1, self.source_count)
