import numpy as np
import pytest
import torch

from dlsm.engine.inference.scoring import EmbeddingScorer
from dlsm.engine.retrieval.ann import IndexSearch
from dlsm.engine.retrieval.exact import ExactSearch
from dlsm.engine.retrieval.filters import NodeSet, PairFilter
from dlsm.kernels.decoder import DecoderInputs, LinkFunction

pytest.importorskip("faiss")

NODE_COUNT = 4000


@pytest.mark.parametrize("incoming", [False, True])
@pytest.mark.parametrize("link", [LinkFunction.DISTANCE, LinkFunction.GRAVITY, LinkFunction.DOT])
def test_index_finds_most_exact_results_with_exact_scores(link, incoming):
    generator = torch.Generator().manual_seed(0)
    centers = torch.nn.functional.normalize(torch.randn(200, 16, generator=generator))
    positions = centers.repeat(20, 1) + 0.05 * torch.randn(NODE_COUNT, 16, generator=generator)
    factors = 1 + 0.2 * torch.rand(2, NODE_COUNT, 16, generator=generator) if link.uses_distance else [positions] * 2
    scorer = EmbeddingScorer.from_inputs(DecoderInputs(link, positions, *factors, torch.zeros(NODE_COUNT)))
    allowed = NodeSet.from_mask(np.arange(NODE_COUNT) % 7 > 0)
    batch = PairFilter(allowed, incoming=incoming).build_batch(np.arange(100, dtype=np.int32))
    search = IndexSearch(scorer, incoming, range(NODE_COUNT))
    actual = search.generate_candidates(batch, 5)
    expected = ExactSearch(scorer).generate_candidates(batch, 5)
    is_equal = actual.node_indices == expected.node_indices
    assert is_equal.mean() > 0.9
    np.testing.assert_array_equal(actual.scores[is_equal], expected.scores[is_equal])


def test_index_holds_only_the_partners():
    positions = torch.randn(400, 8, generator=torch.Generator().manual_seed(0))
    positions[:300] *= 100  # These would fill every result.
    scorer = EmbeddingScorer.from_inputs(DecoderInputs(LinkFunction.DOT, *[positions] * 3, torch.zeros(400)))
    batch = PairFilter(NodeSet.from_mask(np.arange(400) >= 300)).build_batch(np.arange(20, dtype=np.int32))
    actual = IndexSearch(scorer, False, range(300, 400)).generate_candidates(batch, 5)
    np.testing.assert_array_equal(actual.node_indices, ExactSearch(scorer).generate_candidates(batch, 5).node_indices)
