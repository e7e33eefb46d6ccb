import pytest
import torch

from dlsm.kernels.decoder import DecoderInputs, LinkFunction, score_pairs
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.topk import find_top_k
from dlsm.kernels.types import CSR
from tests.support.kernels import (
    make_decoder_tensors,
    make_random_csr,
    move_fields,
    use_thread_count,
)


def search_on_device(inputs, queries, excluded_edges, k, device):
    tensors = [tensor.to(device) for tensor in inputs.tensors]

    def read_inputs(rows):
        return DecoderInputs(inputs.link, *(tensor[rows] for tensor in tensors))

    rows = [
        sorted(
            {query, *excluded_edges.indices[excluded_edges.indptr[query] : excluded_edges.indptr[query + 1]].tolist()}
        )
        for query in queries.tolist()
    ]
    indptr = torch.tensor([0, *map(len, rows)], device=device).cumsum(0)
    indices = torch.tensor([index for row in rows for index in row], dtype=torch.int32, device=device)
    excluded = CSR(indptr, indices, incoming=excluded_edges.incoming)
    return move_fields(find_top_k(read_inputs(queries), read_inputs, len(inputs.bias), excluded, k), "cpu")


def assert_equals_brute_force(inputs, queries, excluded_edges, k, device):
    """Brute force is `score_pairs` on every pair, so nodes and scores must be identical."""
    node_count = len(inputs.bias)
    pairs = torch.cartesian_prod(queries, torch.arange(node_count).int()).T.to(device)
    pairs = pairs.flip(0) if excluded_edges.incoming else pairs
    scores = score_pairs(move_fields(inputs, device), *pairs).cpu().view(-1, node_count)
    for row, query in enumerate(queries.tolist()):
        start, stop = excluded_edges.indptr[query : query + 2]
        scores[row, [query, *excluded_edges.indices[start:stop].tolist()]] = -torch.inf
    scores, nodes = scores.sort(dim=1, descending=True, stable=True)
    actual = search_on_device(inputs, queries, excluded_edges, k, device)
    assert torch.equal(actual.indices, torch.where(scores > -torch.inf, nodes, -1).int()[:, :k])
    assert torch.equal(actual.scores, scores[:, :k])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("dlsm.kernels.topk.ops.MIN_CHUNK_SIZE", 20)
    monkeypatch.setattr("dlsm.kernels.topk.ops.MAX_CHUNK_SIZE", 70)


@pytest.mark.parametrize("incoming", [False, True])
@pytest.mark.parametrize("link", LinkFunction)
def test_every_link_and_direction_matches_the_float64_reference(link, incoming, device):
    tensors = make_decoder_tensors(link, 333, 19)
    excluded_edges = make_random_csr(333, 0.1, incoming)
    queries = torch.randint(333, (13,), dtype=torch.int32)
    actual = search_on_device(DecoderInputs(link, *tensors), queries, excluded_edges, 7, device)
    with use_backend(Backend.REFERENCE):
        inputs = DecoderInputs(link, *(tensor.double() for tensor in tensors))
        expected = search_on_device(inputs, queries, excluded_edges, 7, device)
    assert torch.equal(actual.indices, expected.indices)
    assert torch.allclose(actual.scores.double(), expected.scores, atol=1e-4)


def test_differences_far_below_the_tiles_rounding_are_ranked_exactly(device, small_chunks):
    z, sender, receiver, bias = make_decoder_tensors(LinkFunction.DISTANCE, 150, 10)
    z = z * 1e-3 + 1000 * torch.randn(2, 10)[torch.arange(150) % 2]
    inputs = DecoderInputs(LinkFunction.DISTANCE, z, sender, receiver, 0 * bias)
    assert_equals_brute_force(inputs, torch.arange(6).int(), make_random_csr(150, 0.1), 5, device)


def test_one_huge_row_prunes_no_candidate(device):
    z, sender, receiver, bias = make_decoder_tensors(LinkFunction.DISTANCE, 300, 10)
    z[-1] = sender[-1] = receiver[-1] = 1e4
    inputs = DecoderInputs(LinkFunction.DISTANCE, z, sender, receiver, 0 * bias)
    assert_equals_brute_force(inputs, torch.arange(20).int(), make_random_csr(300, 0.1), 20, device)


def test_ties_go_to_the_lowest_node(device, small_chunks):
    tensors = [tensor[torch.arange(120) % 4] for tensor in make_decoder_tensors(LinkFunction.DISTANCE, 4, 5)]
    assert_equals_brute_force(
        DecoderInputs(LinkFunction.DISTANCE, *tensors), torch.arange(5).int(), make_random_csr(120, 0.1), 40, device
    )


def test_a_query_with_fewer_than_k_candidates_is_padded(device):
    inputs = DecoderInputs(LinkFunction.DOT, *make_decoder_tensors(LinkFunction.DOT, 12, 3))
    excluded_edges = make_random_csr(12, 0.8)
    assert_equals_brute_force(inputs, torch.arange(12).int(), excluded_edges, 11, device)
    assert (search_on_device(inputs, torch.arange(12).int(), excluded_edges, 11, device).indices[:, -1] == -1).all()


@pytest.mark.parametrize("device_name", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.triton])])
@pytest.mark.parametrize("incoming", [False, True])
@pytest.mark.parametrize("link", LinkFunction)
def test_many_tiles_equal_brute_force(link, incoming, device_name, monkeypatch):
    if device_name == "cuda":
        monkeypatch.setattr("dlsm.kernels.topk.gpu.MERGE_WORD_COUNT", 1000)
    inputs = DecoderInputs(link, *make_decoder_tensors(link, 1100, 70))
    excluded_edges = make_random_csr(1100, 0.02, incoming)
    assert_equals_brute_force(inputs, torch.randperm(1100)[:601].int(), excluded_edges, 10, torch.device(device_name))


def test_two_threads_equal_brute_force():
    inputs = DecoderInputs(LinkFunction.DISTANCE, *make_decoder_tensors(LinkFunction.DISTANCE, 300, 8))
    with use_thread_count(2):
        assert_equals_brute_force(inputs, torch.arange(33).int(), make_random_csr(300, 0.1), 4, torch.device("cpu"))
