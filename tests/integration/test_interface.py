"""The command line agrees with the Python API, and the documented examples work."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Data

import dlsm
from dlsm.engine.training.runtime import TrainingSummary
from tests.integration.names import EDGES, stack_column, write_pairs

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_code_blocks(document):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / document).read_text("utf-8"), re.DOTALL)


def test_json_output_of_the_commands_that_create_graphs_and_runs(command):
    def run_json(command_line):
        return json.loads(command(*command_line.split(), "--json"))

    generated = run_json("generate --nodes 50 --edges 300 --communities 2 --out edges.csv")
    assert generated == {"nodes": 50, "edges": 300, "communities": 2}
    counts = run_json("prepare edges.csv --out graph")
    assert counts == {"nodes": 50, "edges": 300, "loops_dropped": 0, "duplicates_dropped": 0}
    summary = run_json("train graph --out run --steps 2 --no-ranker")
    assert summary == dlsm.load("run").summary
    assert summary.keys() == TrainingSummary.__required_keys__
    assert (summary["steps"], summary["workers"], summary["resumed_from_step"]) == (2, 1, 0)


def test_json_output_of_the_commands_on_a_run_equals_the_python_result(named_run, command):
    write_pairs(Path("pairs.csv"), [(2, 3), (7, 0)])
    Path("new.csv").write_text("source,target\nnew,007\n")
    expected_results = {
        "evaluate": named_run.evaluate(),
        "score pairs.csv": {"rows": named_run.score("pairs.csv").to_pylist()},
        "recommend --node 007 -k 3": {"rows": named_run.recommend("007", k=3).to_pylist()},
        "recommend --node 007 7 --out top.csv": {"written": 20, "out": "top.csv"},
        "similar --node 007": {"rows": named_run.similar("007").to_pylist()},
        "export nodes.npz --columns z": named_run.export("expected.npz", ["z"]),
        "embed new.csv --out new.npz": {"nodes": 1, "out": "new.npz"},
        "communities": named_run.communities().summary,
        "influence --node 007": {"rows": named_run.influence("007").to_pylist()},
        "report --out report.html": {"report": "report.html"},
    }
    for command_line, expected in expected_results.items():
        name, *arguments = command_line.split()
        assert json.loads(command(name, named_run.path, *arguments, "--json")) == expected, command_line


def test_pyg_data_is_accepted_and_returned_with_embeddings():
    original = Data(x=torch.rand(80, 4), edge_index=torch.from_numpy(EDGES.T), y=torch.arange(80) // 20)
    run = dlsm.train(original, "run", steps=2, ranker=False)
    data = run.to_pyg()
    assert data.validate()
    assert data.node_id == list(range(80))
    assert all(torch.equal(data[name], original[name]) for name in ("x", "y", "edge_index"))
    np.testing.assert_array_equal(data.z, stack_column(run.embeddings(), "z"))
    scores = dlsm.link_scores(data.z, data.gamma, data.delta, data.beta, data.edge_index)
    np.testing.assert_allclose(scores, run.score(EDGES)["score"], rtol=1e-5, atol=1e-5)


def test_examples_in_the_usage_page(command):
    variables = {}
    outputs = {}
    for language, code in read_code_blocks("docs/usage.md"):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.splitlines():
            if line.startswith("dlsm "):
                outputs[line] = command(*shlex.split(line, comments=True)[1:])
            else:
                subprocess.run(line, shell=True, check=True)
    assert float(re.search(r"^auc +(\S+)", outputs["dlsm evaluate run"], re.MULTILINE)[1]) > 0.75
    score_rows = [line.split("\t")[:2] for line in outputs["dlsm score run pairs.csv"].splitlines()]
    assert score_rows == [["source", "target"], ["1", "2"], ["2", "1"]]
    assert pq.read_metadata("recommendations.parquet").num_rows == 500 * 10
    assert pq.read_table("new.parquet")["id"].to_pylist() == ["ann", "bob"]
    assert Path("communities.tsv").read_text().count("\n") == 501
    assert len(variables["scores"]) == 5000
    assert variables["loss"] < 1.2


def test_readme_commands_work_on_a_log_of_names(command):
    users = ["ann", "bob", "Zoë", *(f"person {number}" for number in range(27))]
    rows = [
        f"{user},song {(index + day) % 20},2026-03-0{day} 14:{index:02}\n"
        for day in (1, 2, 4, 5)
        for index, user in enumerate(users)
    ]
    header = "user,item,timestamp\n"
    Path("plays.csv").write_text(header + "".join(rows), "utf-8")
    Path("new-plays.csv").write_text(header + "eve,song 1,2026-03-06 09:00\n", "utf-8")
    (code,) = [code for _, code in read_code_blocks("README.md") if "plays.csv" in code]
    command_lines = [shlex.split(line, comments=True) for line in code.splitlines()]
    outputs = {words[1]: command(*words[1:]) for words in command_lines if words[:1] == ["dlsm"]}
    assert [line.split("\t")[0] for line in outputs["recommend"].splitlines()] == ["source", *["ann"] * 5]
    nodes = pq.read_table("nodes.parquet", filters=[("side", "=", "source")])
    assert sorted(nodes["id"].to_pylist()) == sorted([*users, "eve"])
    assert "<svg" in Path("run2/report.html").read_text("utf-8")
