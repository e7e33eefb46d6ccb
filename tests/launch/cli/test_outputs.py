"""Outputs never overwrite inputs or the run, and go where their paths point."""

import json
from pathlib import Path

import pytest

from dlsm.launch.cli.main import main

TABLE_COMMANDS = [
    "export run",
    "recommend run --out",
    "communities run --out",
    "embed run new.tsv --features new-features.csv --out",
    "report run --out",
]


@pytest.mark.parametrize("command", TABLE_COMMANDS)
def test_inputs_and_files_of_the_run_are_protected(command, get_error_message, project):
    # The project is a copy, so this also shows that the protection follows a moved directory.
    Path("symbolic.csv").symlink_to("labels.csv")
    Path("hard.tsv").hardlink_to("parts/0.tsv")
    Path("directory").symlink_to("parts")
    inputs = "labels.csv ~/features.csv symbolic.csv hard.tsv parts/0.tsv parts/1.tsv directory/1.tsv graph/a.tsv"
    for out in inputs.split():
        assert "an input of the run" in get_error_message(f"{command} {out}")
    for out in "run/run.json", "run/model/dense.safetensors", f"{project}/run/graph/../embeddings/a.tsv":
        assert "part of the run" in get_error_message(f"{command} {out}")


@pytest.mark.parametrize(
    "command_line",
    [
        "recommend run --nodes nodes.tsv --out ~/nodes.tsv",
        "communities run --labels new-features.csv --out new-features.csv",
        "embed run new.tsv --features new-features.csv --out new.tsv",
        "embed run new.tsv --features new-features.csv --out new-features.csv",
        "generate --nodes 20 --edges 30 --out both.csv --labels ./both.csv",
        "train parts --out parts/run",
        "prepare parts --out parts/graph",
    ],
)
def test_inputs_of_the_command_are_protected(command_line, get_error_message):
    assert "which is an input" in get_error_message(command_line)


def test_generate_does_not_replace_other_contents(get_error_message):
    assert "edges.tsv" in get_error_message("generate --nodes 20 --edges 30 --out edges.tsv")


def test_tilde_is_the_home_directory_in_every_output(project, capsys, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    for command_line in [
        "generate --nodes 30 --edges 90 --out ~/out/edges.csv --labels ~/out/labels.csv",
        "prepare ~/out/edges.csv --out ~/out/graph",
        "train ~/out/graph --steps 1 --out ~/out/run --tensorboard",
        "export ~/out/run ~/out/nodes.npz",
        "recommend ~/out/run --out ~/out/top.tsv",
    ]:
        main(command_line.split())
    assert list(Path().iterdir()) == []
    names = {path.name for path in (project / "out").iterdir()}
    assert names == {"edges.csv", "labels.csv", "graph", "run", "nodes.npz", "top.tsv"}


def test_empty_working_directory_can_be_the_run(project, capsys, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    main(["train", "../edges.tsv", "--out", ".", "--steps=1"])
    capsys.readouterr()
    main(["export", ".", "nodes.tsv", "--json"])
    assert json.loads(capsys.readouterr().out)["nodes"] == 30
    assert Path("nodes.tsv").read_text().count("\n") == 31
