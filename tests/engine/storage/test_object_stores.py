"""Whole commands on graphs, runs and outputs in object stores."""

import json

import pyarrow.parquet as pq
import pytest

import dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.storage.filesystem import Storage
from dlsm.launch.cli.main import main
from tests.support.graphs import generate_edges, make_edge_table

OPTIONS = {"steps": 30, "smoothing": 2, "hidden": 16, "device": "cpu", "progress": False, "checkpoint_seconds": 0}
EDGES = make_edge_table(generate_edges(300, 2000))


@pytest.fixture(autouse=True)
def clear_cache(tmp_path_factory, monkeypatch):
    """A function that empties the cache of downloads, as if the next command ran on another machine."""

    def clear_cache():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

    clear_cache()
    return clear_cache


def fail_uploads(monkeypatch, should_fail):
    upload_file = Storage.upload_file

    def upload_or_fail(storage, source, name):
        if should_fail(source, name):
            raise dlsm.DlsmError(f"Cannot access {name}")
        upload_file(storage, source, name)

    monkeypatch.setattr(Storage, "upload_file", upload_or_fail)


def test_run_resumes_after_a_failed_upload_and_equals_a_local_run(make_uri, tmp_path, clear_cache, monkeypatch):
    uri = make_uri("resumed")
    with monkeypatch.context() as patch, pytest.raises(dlsm.DlsmError, match=r"latest\.json"):
        fail_uploads(patch, lambda source, name: name.endswith("latest.json") and "step-20" in source.read_text())
        dlsm.train(EDGES, uri, **OPTIONS)
    clear_cache()
    assert dlsm.train(EDGES, uri, **OPTIONS).summary["resumed_from_step"] == 10
    clear_cache()
    assert dlsm.load(uri).embeddings().equals(dlsm.train(EDGES, tmp_path / "run", **OPTIONS).embeddings())
    assert [json.loads(line)["step"] for line in RunDirectory(uri).log_path.read_text().splitlines()] == [10, 20, 30]
    assert not Storage(uri).list_tree("checkpoints")


def test_update_between_remote_runs_equals_a_local_one(make_uri, tmp_path, clear_cache):
    old_uri = make_uri("parent")
    new_uri = make_uri("updated")
    options = {"device": "cpu", "progress": False}
    dlsm.train(EDGES[100:], old_uri, **OPTIONS | {"steps": 2, "ranker": False})
    clear_cache()
    dlsm.update(old_uri, EDGES[:100], new_uri, **options)
    clear_cache()
    expected = dlsm.update(old_uri, EDGES[:100], tmp_path / "run", **options)
    assert dlsm.load(new_uri).embeddings().equals(expected.embeddings())
    assert not Storage(new_uri).list_tree("initial")


def test_interrupted_first_upload_is_restarted(make_uri, monkeypatch):
    uri = make_uri("restarted")
    with monkeypatch.context() as patch, pytest.raises(dlsm.DlsmError):
        fail_uploads(patch, lambda source, name: name == "graph.json")
        dlsm.prepare(EDGES, uri, labels=[(0, "a"), (1, "b")])
    graph = dlsm.prepare(EDGES, uri)
    assert Storage(uri).list_names() == sorted(path.name for path in graph.path.iterdir())
    assert dlsm.prepare(EDGES, uri).fingerprint == graph.fingerprint
    with pytest.raises(dlsm.DlsmError, match="holds a graph of other data"):
        dlsm.prepare(EDGES[1:], uri)


def test_other_contents_are_never_overwritten(make_uri):
    photos = Storage(make_uri("photos"))
    photos.write_bytes("2026/cat.jpg", b"cat")
    for name in "photos", "photos/2026/cat.jpg":
        with pytest.raises(dlsm.DlsmError, match=r"not a dlsm run|is a file"):
            dlsm.train(EDGES, make_uri(name), overwrite=True, **OPTIONS)
    assert photos.list_tree() == ["2026/cat.jpg"]
    with pytest.raises(dlsm.DlsmError, match=r"^\w+://bucket/photos is not a dlsm run"):
        dlsm.load(make_uri("photos"))


def test_every_command_accepts_uris(make_uri, capsys, clear_cache):
    def run_command(command_line):
        words = [make_uri(f"all/{word[1:]}") if word[0] == "@" else word for word in command_line.split()]
        main([*words, "--json"])
        return json.loads(capsys.readouterr().out)

    storage = Storage(make_uri("all"))
    run_command("generate --nodes 200 --edges 1500 --out @edges.tsv --labels @labels.tsv")
    run_command("prepare @edges.tsv --labels @labels.tsv --out @graph")
    run_command("train @graph --out @run --steps 1 --device cpu")
    assert run_command("train @graph --out @run --steps 10 --device cpu --overwrite")["steps"] == 10
    assert "replacement" not in storage.list_names("run")
    clear_cache()
    storage.write_bytes("new.tsv", b"1000\t1\n")
    assert len(run_command("score @run @edges.tsv")["rows"]) == 1500
    run_command("export @run @nodes.parquet")
    run_command("recommend @run -k 2 --out @top.parquet")
    run_command("embed @run @new.tsv --out @new.parquet")
    run_command("communities @run --out @groups.parquet")
    for name, row_count in {"nodes": 200, "top": 400, "new": 1, "groups": 200}.items():
        with storage.open_input(f"{name}.parquet") as file:
            assert pq.read_metadata(file).num_rows == row_count
    assert run_command("report @run")["report"] == f"{storage.name}/run/report.html"
    assert b"<svg" in storage.read_bytes("run/report.html")
    with pytest.raises(SystemExit, match="already exists"):
        run_command("generate --nodes 20 --edges 30 --out @edges.tsv")
    with pytest.raises(SystemExit, match="part of the run"):
        run_command("export @run @run/model/dense.safetensors")
