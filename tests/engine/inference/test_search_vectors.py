import pytest
import torch

from dlsm.engine.inference.search_vectors import compute_item_vectors, compute_query_vectors, fit_search_transform
from dlsm.kernels.decoder import DecoderInputs, LinkFunction, reference

NODE_COUNT = 40
DIM = 6


def make_inputs(link):
    generator = torch.Generator().manual_seed(0)
    position, sender, receiver = torch.rand(3, NODE_COUNT, DIM, generator=generator, dtype=torch.float64)
    bias = torch.zeros(NODE_COUNT, dtype=torch.float64)
    if link == LinkFunction.GRAVITY:
        bias.normal_(generator=generator)
    if link == LinkFunction.COSINE:
        sender = receiver = torch.nn.functional.normalize(sender)
    return DecoderInputs(link, position + 5, sender, receiver, bias)


def compute_products_and_scores(inputs):
    transform = fit_search_transform(inputs)
    products = compute_query_vectors(inputs, transform) @ compute_item_vectors(inputs, transform).T
    sources, targets = torch.cartesian_prod(torch.arange(NODE_COUNT), torch.arange(NODE_COUNT)).T
    return products.flatten(), reference.score_pairs(inputs, sources, targets)


@pytest.mark.parametrize("link", [link for link in LinkFunction if link != LinkFunction.DISTANCE])
def test_inner_product_orders_all_pairs_as_the_score_does(link):
    products, scores = compute_products_and_scores(make_inputs(link))
    assert scores[products.argsort()].diff().min() > -1e-9


@pytest.mark.parametrize("constant_field", ["sender", "receiver"])
def test_distance_link_is_exact_for_isotropic_factors_if_one_is_constant(constant_field):
    inputs = make_inputs(LinkFunction.DISTANCE)
    factors = {"sender": inputs.sender[:, :1].expand(-1, DIM), "receiver": inputs.receiver[:, :1].expand(-1, DIM)}
    factors[constant_field] = torch.full_like(inputs.sender, 0.7)
    products, scores = compute_products_and_scores(inputs._replace(**factors))
    torch.testing.assert_close(products, -scores.square())
