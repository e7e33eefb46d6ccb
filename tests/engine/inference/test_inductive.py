import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy.sparse import csr_array

import dlsm
from dlsm.engine.inference import inductive
from dlsm.launch.cli.main import main
from tests.support.graphs import generate_edges
from tests.support.models import train_model

EDGES = generate_edges(80, 700)
FEATURES = np.random.default_rng(0).normal(size=(80, 5)).clip(0).astype(np.float32)
MEAN_POSITIONS = {"mean_positions": True}  # A new node gets its mean, whereas a stored one is offset by its spread.


def copy_node_edges(node, copy_id, edges=EDGES):
    return np.where(node == edges, copy_id, edges)[(node == edges).any(1)]


def read_matrix(table, name):
    return np.array(table[name].to_pylist())


@pytest.fixture(scope="module")
def feature_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("features")
    return train_model(directory, EDGES, features=FEATURES, table=False, steps=10, **MEAN_POSITIONS)


@pytest.mark.parametrize(
    ("make_stored", "make_new", "options"),
    [
        (np.array, csr_array, MEAN_POSITIONS),
        (csr_array, np.array, {"encoder": "paper", "weight": False, **MEAN_POSITIONS}),
        (np.array, np.array, {"model": "lgvg", "undirected": True}),
    ],
)
def test_copy_of_a_node_gets_its_exported_columns(make_stored, make_new, options, tmp_path, monkeypatch):
    monkeypatch.setattr(inductive, "CHUNK_NODE_COUNT", 2)
    rows = EDGES.repeat(1 + EDGES.sum(1) % 9, axis=0)  # Repeats are weights.
    run = train_model(tmp_path, rows, features=make_stored(FEATURES), table=False, steps=10, **options)
    nodes = [5, 60, 33]
    edges = np.concatenate([copy_node_edges(node, 100 + node, rows) for node in nodes])
    copies = run.embed(edges, nodes=[105, 160, 133], features=make_new(FEATURES[nodes]))
    originals = run.embeddings().take(nodes)
    assert copies.schema.equals(originals.schema, check_metadata=True)
    assert copies["id"].to_pylist() == [105, 160, 133]
    for name in copies.column_names[1:]:
        assert np.allclose(read_matrix(copies, name), read_matrix(originals, name), atol=1e-4), name


def test_new_nodes_predict_their_held_out_edges(tmp_path):
    edges = generate_edges(400, 6000)
    random = np.random.default_rng(0)
    has_new_node = (edges % 20 == 7).any(1)
    run = train_model(tmp_path, edges[~has_new_node], steps=100)
    given_edges, held_out_edges = np.array_split(random.permutation(edges[has_new_node]), 2)
    table = pa.concat_tables([run.embeddings(), run.embed(given_edges)]).sort_by("id")
    columns = [torch.tensor(read_matrix(table, name)) for name in ("z", "gamma", "delta")]
    non_edges = np.stack([held_out_edges[:, 0], random.integers(400, size=len(held_out_edges))])
    positive, negative = (
        dlsm.link_scores(*columns, run.metadata["beta"], pairs) for pairs in (held_out_edges.T, non_edges)
    )
    assert (positive[:, None] > negative).float().mean() > 0.85


@pytest.mark.parametrize("model", ["dlsm", "lgvg", "vgae", "gravity"])
def test_unrelated_new_nodes_change_nothing_and_isolated_ones_are_finite(model, tmp_path):
    run = train_model(tmp_path, EDGES, model=model, steps=10)
    single = run.embed([(100, 3), (4, 100)])
    several = run.embed([(101, 3), (100, 3), (4, 100), (102, 101)], nodes=[100, 103])
    assert several["id"].to_pylist() == [100, 103, 101, 102]
    assert several["out_degree"].to_pylist() == [1, 0, 1, 1]
    assert several["in_degree"].to_pylist() == [1, 0, 1, 0]
    assert np.allclose(read_matrix(several, "z")[0], read_matrix(single, "z")[0], atol=1e-5)
    assert np.isfinite(read_matrix(several, "z")).all()


def test_command_takes_features_keyed_by_id(feature_run, tmp_path, caplog):
    edges = pd.DataFrame([*copy_node_edges(5, -1).tolist(), (1, 2)], columns=["source", "target"])
    edges.replace(-1, "Zoë").to_csv(tmp_path / "new.csv", index=False)
    pd.DataFrame(FEATURES[[0, 5]], pd.Index(["0", "Zoë"], name="id")).add_prefix("f").to_csv(tmp_path / "x.csv")
    output_path = tmp_path / "new.parquet"
    arguments = [
        "embed",
        feature_run.path,
        tmp_path / "new.csv",
        "--features",
        tmp_path / "x.csv",
        "--out",
        output_path,
    ]
    main(list(map(str, arguments)))
    table = pq.read_table(output_path)
    assert table["id"].to_pylist() == ["Zoë"]
    assert np.allclose(read_matrix(table, "z"), read_matrix(feature_run.embeddings(), "z")[5], atol=1e-4)
    assert "Ignoring 1 edges between nodes" in caplog.text


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([(1, 2)], {}, "no new node"),
        ([(100, 2)], {}, "`features`"),
        ([(100, 2)], {"features": FEATURES[:1]}, "`nodes`"),
        ([(100, 2)], {"features": FEATURES[:1, :4], "nodes": [100]}, "4 features.* 5"),
        ([(100, 101)], {"features": FEATURES[:1], "nodes": [100]}, "no row for 1 nodes, such as '101'"),
    ],
)
def test_invalid_input_is_named(feature_run, edges, options, message):
    with pytest.raises(dlsm.DlsmError, match=message):
        feature_run.embed(edges, **options)


def test_known_nodes_distinguish_a_first_edge_from_a_header(tmp_path, caplog):
    run = train_model(tmp_path / "run", np.array([f"n{node}" for node in range(80)])[EDGES], steps=1)
    path = tmp_path / "new.csv"
    path.write_text("user,n0\n" + "".join(f"ann,n{node}\n" for node in range(60)))
    assert run.embed(path)["id"].to_pylist() == ["user", "ann"]
    assert not caplog.text
