"""Creating, repeating and replacing a run."""

import json
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import dlsm
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import acquire_lock
from dlsm.engine.workflows import create_run
from dlsm.engine.workflows import train as train_workflow
from dlsm.launch import progress

EDGE_LINES = [f"n{node}\tn{(node + step) % 40}\n" for node in range(40) for step in (1, 2, 5)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.tsv").write_text("".join(EDGE_LINES))


def train(edges="edges.tsv", out="run", **options):
    return dlsm.train(edges, out, **{"steps": 2, "ranker": False, "device": "cpu", "progress": False} | options)


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def train_until_interrupted(monkeypatch, **options):
    """Train for 30 steps, and interrupt at step 20, after the checkpoint of step 10."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.ProgressBar, "add_record", lambda _, record: record["step"] < 20 or raise_interrupt())
        train(steps=30, checkpoint_seconds=0, progress=True, **options)


def test_unchanged_input_is_not_read_again(monkeypatch):
    train()
    os.utime("edges.tsv", (0, 0))
    train()  # The file is read once more, and its new metadata is stored.
    monkeypatch.setattr(create_run, "prepare", lambda *arguments: pytest.fail("the input was read"))
    assert train().summary["resumed_from_step"] == 2


def test_unchanged_url_is_not_downloaded_again(capsys):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for _ in range(2):
            train(f"http://127.0.0.1:{server.server_port}/edges.tsv")
        server.shutdown()
    assert capsys.readouterr().err.count('"GET /edges.tsv') == 1


def test_other_data_or_settings_are_refused():
    train()
    files = read_tree("run")
    with pytest.raises(dlsm.DlsmError, match="run was started with `steps=2`"):
        train(steps=3)
    with pytest.raises(dlsm.DlsmError, match="other data"):
        train(undirected=True)
    Path("edges.tsv").write_text("".join(EDGE_LINES).replace("n0\tn1\n", "n0\tn7\n"))
    with pytest.raises(dlsm.DlsmError, match="other data"):
        train()
    with acquire_lock(Storage("run")), pytest.raises(dlsm.DlsmError, match="Another dlsm command"):
        train(overwrite=True)
    assert read_tree("run") == files


def test_overwrite_keeps_the_old_run_until_the_new_one_is_complete(monkeypatch):
    old_embeddings = train(model="gravity").embeddings()
    Path("run/notes.txt").write_text("keep")
    Path("run/report.html").write_text("of the old run")
    train_until_interrupted(monkeypatch, overwrite=True)
    assert dlsm.load("run").embeddings().equals(old_embeddings)

    run = train(steps=30, overwrite=True)
    assert run.summary["resumed_from_step"] == 10
    assert run.embeddings().equals(train(out="fresh", steps=30).embeddings())
    assert Storage("run").list_tree() == sorted([*Storage("fresh").list_tree(), "notes.txt"])
    assert train(steps=30, overwrite=True).summary["resumed_from_step"] == 0


def test_overwrite_resumes_its_own_unfinished_run(monkeypatch):
    train_until_interrupted(monkeypatch, overwrite=True)
    assert train(steps=30, overwrite=True).summary["resumed_from_step"] == 10


def test_interrupted_swap_is_completed_by_the_next_command(monkeypatch):
    train()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_workflow, "_move_replacement", raise_interrupt)
        train(steps=3, overwrite=True)
    assert train(steps=3).summary["resumed_from_step"] == 3


@pytest.mark.parametrize("name", ["thesis.txt", "run.json"])
def test_overwrite_replaces_nothing_that_is_not_a_run(name):
    Path("documents/model").mkdir(parents=True)
    Path("documents", name).write_text("{}")
    files = read_tree("documents")
    with pytest.raises(dlsm.DlsmError, match="not a dlsm run"):
        train(out="documents", overwrite=True)
    assert read_tree("documents") == files


def test_setting_of_a_newer_version_asks_for_an_upgrade():
    train()
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["settings"]["future"] = 1
    Path("run/run.json").write_text(json.dumps(manifest))
    with pytest.raises(dlsm.DlsmError, match="unknown setting 'future'; upgrade dlsm"):
        dlsm.load("run")
