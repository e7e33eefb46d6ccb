import io
import json
import re
import shlex
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import dlsm
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.inference.export import EmbeddingExport
from dlsm.engine.io.writers.formats import EXPORT_FORMATS
from tests.integration.names import EDGES, NAMES, stack_column, write_pairs
from tests.support.exports import decode_text_column, read_delimited, read_positions


@pytest.mark.parametrize("extension", EXPORT_FORMATS)
def test_special_ids_keep_their_rows_in_every_format(named_run, extension, tmp_path):
    named_run.export(tmp_path / f"nodes{extension}")
    ids, z = read_positions(tmp_path / f"nodes{extension}")
    table = named_run.embeddings()
    assert ids == table["id"].to_pylist() and sorted(ids) == sorted(NAMES)
    assert np.array_equal(z, stack_column(table, "z"))


def test_equation_1_on_the_export_reproduces_the_scores(named_run, command, tmp_path):
    pairs = [(source, target) for source in range(12) for target in range(12)]
    output = command("score", named_run.path, write_pairs(tmp_path / "pairs.csv", pairs))
    printed = read_delimited(io.StringIO(output), "\t")
    assert list(zip(printed.source, printed.target, strict=True)) == [(NAMES[i], NAMES[j]) for i, j in pairs]

    command("export", named_run.path, tmp_path / "nodes.parquet")
    nodes = pd.read_parquet(tmp_path / "nodes.parquet").set_index("id")
    beta_0, beta_out, beta_in = json.loads(pq.read_schema(tmp_path / "nodes.parquet").metadata[b"dlsm"])["beta"]
    sources = nodes.loc[printed.source]
    targets = nodes.loc[printed.target]
    differences = stack_column(sources, "z") - stack_column(targets, "z")
    out_distances = np.linalg.norm(stack_column(sources, "gamma") * differences, axis=1)
    in_distances = np.linalg.norm(stack_column(targets, "delta") * differences, axis=1)
    assert np.allclose(beta_0 - beta_out * out_distances - beta_in * in_distances, printed.score, atol=1e-4)
    assert nodes.out_degree[NAMES].tolist() == np.bincount(EDGES[:, 0]).tolist()
    assert nodes.in_degree[NAMES].tolist() == np.bincount(EDGES[:, 1]).tolist()


def test_arrays_and_metadata_are_exported_for_every_model(any_run, tmp_path):
    any_run.export(tmp_path / "a.npz")
    any_run.export(tmp_path / "a.safetensors")
    table = any_run.embeddings()
    assert {"query", "item"}.isdisjoint(table.column_names)
    npz_arrays = np.load(tmp_path / "a.npz")
    for arrays in npz_arrays, load_file(tmp_path / "a.safetensors"):
        assert all(np.array_equal(arrays[name], stack_column(table, name)) for name in table.column_names)
    expected_metadata = {"version": 1} | any_run.metadata
    assert json.loads(npz_arrays["dlsm"].item()) == expected_metadata
    with safe_open(tmp_path / "a.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["dlsm"]) == expected_metadata


def test_faiss_on_query_and_item_finds_the_highest_scores(any_run, command, tmp_path):
    command("export", any_run.path, tmp_path / "vectors.npz", "--columns", "query,item")
    arrays = np.load(tmp_path / "vectors.npz")
    index = faiss.IndexFlatIP(arrays["item"].shape[1])
    index.add(arrays["item"])
    candidate_count = 20 if any_run.metadata["model"] == "dlsm" else 10  # Only DLSM's order is approximate.
    candidates = index.search(arrays["query"], candidate_count)[1]

    ids = arrays["id"].tolist()
    scores = any_run.score([(source, target) for source in ids for target in ids])["score"].to_numpy().reshape(80, 80)
    candidate_scores = np.sort(np.take_along_axis(scores, candidates, 1))
    np.testing.assert_allclose(candidate_scores[:, -10:], np.sort(scores)[:, -10:], atol=1e-4)


def test_new_nodes_get_queries_for_the_index_of_the_run(named_run):
    new_node = named_run.embed([("new", "n1"), ("n2", "new")], columns=["z", "gamma", "query"])
    nodes = named_run.embeddings(["z", "gamma", "delta", "item"])
    _, beta_out, beta_in = named_run.metadata["beta"]

    def compute_scales(table, name, beta):
        return beta * np.sqrt(np.square(stack_column(table, name)).mean(1))

    # The symbols are those of the docstring of `search_vectors`.
    differences = stack_column(nodes, "z") - stack_column(new_node, "z")
    p = np.square(beta_out * stack_column(new_node, "gamma") * differences).sum(1)
    q = np.square(beta_in * stack_column(nodes, "delta") * differences).sum(1)
    sigma = compute_scales(new_node, "gamma", beta_out)
    rho = compute_scales(nodes, "delta", beta_in)
    mean_sigma = compute_scales(nodes, "gamma", beta_out).mean()
    weights = (sigma + rho.mean()) * (mean_sigma + rho) / (mean_sigma + rho.mean())
    products = stack_column(nodes, "item") @ stack_column(new_node, "query")[0]
    np.testing.assert_allclose(products, -weights * (p / sigma + q / rho), rtol=1e-3)


def test_row_slice_equals_the_same_rows_of_the_full_export(named_run):
    export = EmbeddingExport.from_run(RunDirectory(named_run.path)).select_columns(["z", "item"])
    assert export.slice_rows(slice(7, 30)).to_table() == export.to_table()[7:30]


def test_cached_columns_return_copies_of_the_stored_rows(named_run):
    store = EmbeddingStore(RunDirectory(named_run.path))
    selections = [slice(3, 9), np.array([5, 0, 5])]
    expected = [store.read("gamma", rows) for rows in selections]
    store.cache_columns(["gamma"])
    for rows, expected_values in zip(selections, expected, strict=True):
        store.read("gamma", rows).fill(0)
        assert np.array_equal(store.read("gamma", rows), expected_values)


def test_classifier_exports_its_most_probable_class(tmp_path):
    labels = {node: ["ant", "bee", "cat", "dög"][node // 20] for node in range(80)}
    run = dlsm.train(
        EDGES, tmp_path / "run", model="lgvg", side_information=True, labels=labels, steps=20, ranker=False
    )
    class_indices = stack_column(run.embeddings(), "class_probabilities").argmax(1)
    expected = np.array(run.metadata["classes"])[class_indices].tolist()
    for extension in ".parquet", ".tsv", ".npz", ".safetensors":
        run.export(tmp_path / f"a{extension}", ["z"])
    assert pd.read_parquet(tmp_path / "a.parquet")["class"].tolist() == expected
    assert read_delimited(tmp_path / "a.tsv", "\t")["class"].tolist() == expected
    assert decode_text_column(np.load(tmp_path / "a.npz"), "class") == expected
    assert decode_text_column(load_file(tmp_path / "a.safetensors"), "class") == expected


def test_unknown_formats_and_columns_are_rejected(named_run, tmp_path):
    with pytest.raises(dlsm.DlsmError, match=r"\.safetensors"):
        named_run.export(tmp_path / "a.xlsx")
    with pytest.raises(dlsm.DlsmError, match=r"'zed'.*z, gamma, delta.*query, item"):
        named_run.export(tmp_path / "a.npz", ["zed"])
    for columns in 3, [["z"]]:
        with pytest.raises(dlsm.DlsmError, match="`columns"):
            named_run.export(tmp_path / "a.npz", columns)
    assert not list(tmp_path.iterdir())


def test_documented_examples_give_the_scores_of_the_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (Path(__file__).parents[2] / "docs" / "export.md").read_text("utf-8")
    scope = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, scope)
        else:
            for line in code.splitlines():
                command(*shlex.split(line)[1:])

    run = dlsm.load("run")
    assert scope["score"] == pytest.approx(run.score([(1, 2)])["score"][0].as_py(), abs=1e-4)
    ids = scope["ids"]
    assert np.array_equal(np.stack([scope["positions"][str(node_id)] for node_id in ids]), scope["z"])
    scores = run.score([(ids[0], target) for target in ids[1:]])
    assert scope["top_ten"]["target"] == scores.sort_by([("score", "descending")])["target"][:10]
