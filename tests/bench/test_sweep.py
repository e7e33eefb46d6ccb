import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import dlsm
from bench import sweep
from bench.sweep_graphs import GRAPH_TYPES, NEW_NODE_COUNT, QUERY_COUNT, write_inputs
from bench.timing import CommandMeasurement
from dlsm.launch.cli.main import main
from tests.bench.running import run_benchmark


def test_default_sweep_changes_one_setting_at_a_time(monkeypatch):
    commands = []

    def record_command(*arguments, **popen_options):
        commands.append(arguments)
        return CommandMeasurement(seconds=7.0, peak_gib=0.5, output="")

    monkeypatch.setattr(sweep, "measure_dlsm", record_command)
    monkeypatch.setattr(dlsm, "train", lambda *arguments, **options: None)
    selection = "--commands prepare train --models dlsm vgae --samplers auto full"
    rows = run_benchmark(sweep, f"--sizes 300 --kinds plain strings {selection}")
    assert [(row["graph"], row["model"], row["sampler"], row["command"]) for row in rows] == [
        ("plain", "dlsm", "auto", "prepare"),
        ("plain", "dlsm", "auto", "train"),
        ("plain", "dlsm", "full", "train"),
        ("plain", "vgae", "auto", "train"),
        ("strings", "dlsm", "auto", "prepare"),
        ("strings", "dlsm", "auto", "train"),
    ]
    assert [command[0] for command in commands] == [row["command"] for row in rows]
    assert {(row["nodes"], row["command s"], row["peak GiB"]) for row in rows} == {(300, 7.0, 0.5)}


def test_each_command_and_its_call_do_the_same_work(tmp_path, capfd):
    cases = sweep.build_cases(write_inputs(tmp_path, "features", 300), {"model": "dlsm", "steps": 2}, tmp_path)
    assert tuple(cases) == sweep.COMMANDS
    returned = {}
    printed = {}
    for command, case in cases.items():
        returned[command] = case.call()
        capfd.readouterr()
        main([command, *map(str, case.arguments), "--json"])
        printed[command] = json.loads(capfd.readouterr().out)

    assert (tmp_path / "command/generated.tsv").read_bytes() == (tmp_path / "call/generated.tsv").read_bytes()
    assert printed["prepare"]["nodes"] == returned["prepare"].node_count == 300
    assert printed["train"]["steps"] == returned["train"].summary["steps"] == 2
    assert printed["update"]["steps"] == returned["update"].summary["steps"] == 2
    assert printed["evaluate"] == returned["evaluate"]
    assert printed["communities"] == returned["communities"].summary
    for command in "score", "recommend", "similar", "influence":
        assert printed[command]["rows"] == returned[command].to_pylist()
    assert len(returned["recommend"]) == 10 * QUERY_COUNT
    for name, row_count in ("all.parquet", 300), ("new.parquet", NEW_NODE_COUNT):
        table = pq.read_table(tmp_path / "command" / name)
        assert len(table) == row_count and table == pq.read_table(tmp_path / "call" / name)
    assert (tmp_path / "call/run/report.html").read_bytes() == (tmp_path / "call/report.html").read_bytes()


@pytest.mark.parametrize("graph_type", GRAPH_TYPES)
def test_each_graph_type_has_only_its_own_irregularity(graph_type, tmp_path):
    inputs = write_inputs(tmp_path, graph_type, 2000)
    graph = dlsm.prepare(inputs.edges, tmp_path / "graph", **inputs.graph_options)
    assert graph.node_count == 2000
    assert (np.diff(graph.out_edges.indptr) > 900).any() == (graph_type == "hubs")
    assert ("Zoë" in str(graph.node_ids[0].as_py())) == (graph_type == "strings")
    assert (graph.features is not None) == (graph_type == "features")
