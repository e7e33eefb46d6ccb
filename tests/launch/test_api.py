import re
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dlsm
from dlsm.engine.artifacts.training_log import read_log

EDGES = [(node, (node + step) % 40) for node in range(40) for step in (1, 2, 5)]
USER_PROGRAM = """
import dlsm

run = dlsm.train("edges.csv", "run", steps=3, ladder=(16, 64), source="u", workers="1:2", encoder="gcn", table=False)
dlsm.train("edges.csv", "run", stepz=3)  # error
dlsm.train("edges.csv", "run", steps="3")  # error
dlsm.train("edges.csv", "run", model="gnn")  # error
dlsm.prepare("edges.csv", "graph", undirect=True)  # error
dlsm.generate("edges.csv", 10, 20, overlap="none")  # error
dlsm.load("run", device="gpu")  # error
run.embed("new.csv", feature="features.csv")  # error
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return dlsm.train(EDGES, tmp_path_factory.mktemp("api") / "run", steps=30, progress=False, tensorboard=True)


def test_mypy_rejects_unknown_and_mistyped_keywords(tmp_path):
    # Only the modules that declare the interface are analyzed, since torch alone would take a minute.
    modules = "dlsm,dlsm.launch.api,dlsm.launch.trained_run,dlsm.engine.config.options,dlsm.engine.storage.paths"
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nfollow_imports = skip\nmypy_path = {Path(dlsm.__file__).parents[1]}\n"
        f"[mypy-{modules}]\nfollow_imports = silent\n"
    )
    (tmp_path / "program.py").write_text(USER_PROGRAM)
    process = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    expected_lines = [number for number, line in enumerate(USER_PROGRAM.split("\n"), 1) if line.endswith("# error")]
    assert list(map(int, re.findall(r"^program.py:(\d+): error", process.stdout, re.MULTILINE))) == expected_lines


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, out: dlsm.train(EDGES, out, stepz=3), "Unknown option 'stepz'; did you mean 'steps'"),
        (lambda run, out: dlsm.train(EDGES, out, overwrite="no"), "Invalid `overwrite='no'`: expected a boolean"),
        (lambda run, out: dlsm.train(EDGES, out, config=3), "Invalid `config=3`: expected a string or a path"),
        (lambda run, out: dlsm.train(EDGES, None), "Invalid location None"),
        (lambda run, out: dlsm.prepare(EDGES, out, undirect=True), "did you mean 'undirected'"),
        (lambda run, out: dlsm.prepare(EDGES, out, undirected="false"), "Invalid `undirected='false'`"),
        (lambda run, out: dlsm.generate(out, 20, 30, community=3), "did you mean 'communities'"),
        (lambda run, out: dlsm.generate(out, 20.5, 30), "Invalid `nodes=20.5`"),
        (lambda run, out: dlsm.load(run.path, device="cuda:1"), "Invalid `device='cuda:1'`"),
        (lambda run, out: run.embed([(99, 1)], feature=[]), "did you mean 'features'"),
        (lambda run, out: run.communities(k=2.5), "Invalid `k=2.5`: expected an integer"),
        (lambda run, out: run.recommend(1, direction="up"), "Invalid `direction='up'`"),
        (lambda run, out: run.export(out, workers=0), "Invalid `workers=0`"),
    ],
)
def test_invalid_keyword_raises_dlsm_error(call, message, run, tmp_path):
    with pytest.raises(dlsm.DlsmError, match=re.escape(message)):
        call(run, tmp_path / "out.parquet")
    assert list(tmp_path.iterdir()) == []


def test_train_accepts_the_source_and_target_columns(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("v,u\n" + "".join(f"{target},{source}\n" for source, target in EDGES))
    data = dlsm.train(path, tmp_path / "run", source="u", target="v", steps=1, ranker=False, progress=False).to_pyg()
    edges = {(int(data.node_id[source]), int(data.node_id[target])) for source, target in data.edge_index.T}
    assert edges == set(EDGES)


def test_tensorboard_has_each_record_once_after_training_and_after_a_replay(run):
    records = read_log(run.path / "log.jsonl")
    for _ in range(2):
        events = EventAccumulator(str(run.path / "tensorboard")).Reload()
        assert [event.step for event in events.Scalars("train/loss")] == [10, 20, 30]
        assert events.Scalars("validation/auc")[-1].value == pytest.approx(records[-1]["validation"]["auc"])
        dlsm.train(EDGES, run.path, steps=30, tensorboard=True)
