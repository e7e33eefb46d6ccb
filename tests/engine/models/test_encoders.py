import pytest
import torch
from torch_geometric.nn import GCNConv, SAGEConv

import dlsm
from dlsm.engine.inference import layerwise
from tests.support.graphs import build_graph, make_edge_table, make_training_step
from tests.support.models import EDGES, PAIRS, assert_learned_and_reproducible, train_model


@pytest.mark.parametrize(("encoder", "sampler"), [("gcn", "neighbor"), ("sage", "full"), ("gat", "neighbor")])
def test_each_encoder_learns(encoder, sampler, tmp_path):
    assert_learned_and_reproducible(train_model(tmp_path, encoder=encoder, sampler=sampler, hidden=(32,), steps=200))


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("encoder", ["gcn", "sage", "gat"])
def test_chunks_match_torch_geometric_on_the_whole_graph(encoder, undirected, tmp_path):
    graph = build_graph(tmp_path, EDGES, undirected=undirected)
    step = make_training_step(graph, encoder=encoder, input_width=8, hidden=(6,), layer_norm=False)
    (layer,) = step.state.model.encoder.layers
    assert not layer.has_static_shapes
    inputs = torch.randn(graph.node_count, 8)
    edge_index = torch.from_numpy(EDGES.T)
    if undirected or encoder == "gcn":
        edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        edge_index = edge_index.unique(dim=1) if undirected else edge_index
    module = layer.module
    if encoder == "gcn":
        module = GCNConv(8, 6)
        module.load_state_dict(layer.module.state_dict())
    messages = layer.scale_messages(inputs, step.graph.degrees)
    chunks = [layer(messages, step.graph.build_full_block(slice(start, start + 37))) for start in range(0, 200, 37)]
    expected = torch.nn.functional.leaky_relu(module(inputs, edge_index), 0.2)
    torch.testing.assert_close(torch.cat(chunks), expected, atol=1e-5, rtol=1e-4)


def test_custom_encoder_is_needed_again_only_to_encode(tmp_path, monkeypatch):
    def build_module(input_dim, output_dim):
        module = SAGEConv(input_dim, output_dim)
        module.unpicklable = lambda: None
        return module

    monkeypatch.setitem(layerwise.CHUNK_NODE_COUNTS, "cpu", 64)
    run = train_model(tmp_path, encoder=build_module, steps=200, ranker=True)
    assert_learned_and_reproducible(run)
    new_edges = make_edge_table([[900, 1], [2, 900]])

    without_encoder = dlsm.load(run.path, "cpu")
    assert without_encoder.score(make_edge_table(PAIRS)) == run.score(make_edge_table(PAIRS))
    assert without_encoder.recommend(0, 3) == run.recommend(0, 3)
    assert without_encoder.embeddings() == run.embeddings()
    for operation in without_encoder.evaluate, lambda: without_encoder.embed(new_edges):
        with pytest.raises(dlsm.DlsmError, match="custom encoder"):
            operation()

    with_encoder = dlsm.load(run.path, "cpu", encoder=build_module)
    assert with_encoder.evaluate() == run.evaluate()
    assert len(with_encoder.embed(new_edges)) == 1
    with pytest.raises(dlsm.DlsmError, match="do not fit"):
        dlsm.load(run.path, encoder=GCNConv).evaluate()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "own"}, "in Python"),
        ({"encoder": SAGEConv(4, 4)}, "a function or class"),
        ({"encoder": SAGEConv, "workers": 2}, "`workers=1`"),
        ({"encoder": lambda input_dim, output_dim: SAGEConv(input_dim, 3)}, r"returned shape \(200, 3\)"),
    ],
)
def test_unusable_encoder_is_refused(options, message, tmp_path):
    with pytest.raises(dlsm.DlsmError, match=message):
        train_model(tmp_path, **options)
