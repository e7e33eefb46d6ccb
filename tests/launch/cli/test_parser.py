import subprocess
import sys

import pytest

from dlsm.engine.config.options import RunSettings, TrainOptions, get_options
from dlsm.launch.cli.commands import build_parser
from dlsm.launch.cli.messages import FlagFormatter


def parse_arguments(command_line):
    values = vars(build_parser().parse_args(command_line.split()))
    return {name: value for name, value in values.items() if name not in ("handler", "parser", "edges", "out", "run")}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {}),
        ("--seed 0", {"seed": 0}),
        ("--ladder 16,64 --hidden 8", {"ladder": [16, 64], "hidden": [8]}),
        ("--no-table --no-hide-targets --no-progress", {"table": False, "hide_targets": False, "progress": False}),
        ("--table --undirected --overwrite", {"table": True, "undirected": True, "overwrite": True}),
        ("--learning-rate 1e-3 --max-seconds 2", {"learning_rate": 0.001, "max_seconds": 2.0}),
        ("--workers 2:8 --source u --target 2", {"workers": "2:8", "source": "u", "target": "2"}),
        ("--sampler full --model lgvg", {"sampler": "full", "model": "lgvg"}),
    ],
)
def test_train_flags_are_typed_and_absent_flags_are_omitted(flags, expected):
    assert parse_arguments(f"train edges --out run {flags}") == expected


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("recommend run -k 3 --node a b --node=-x", {"k": 3, "nodes": ["a", "b", "-x"]}),
        ("export run file --columns z,gamma --workers 2", {"columns": ["z", "gamma"], "workers": 2}),
        ("generate --nodes 9 --edges 9 --out file --mixing 0.5", {"nodes": 9, "mixing": 0.5}),
    ],
)
def test_flags_of_other_commands(command_line, expected):
    assert parse_arguments(command_line) == expected


def test_every_train_keyword_has_a_flag():
    parser = build_parser().parse_args(["train", "edges", "--out", "run"]).parser
    assert parser.actions.keys() >= get_options(TrainOptions).keys() | get_options(RunSettings).keys()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("lower `steps` or `learning_rate`", "lower --steps or --learning-rate"),
        ("use `device='cpu'`", "use --device cpu"),
        ("`table=False`, `table=True`", "--no-table, --table"),
        ("`undirected=True`, `undirected=False`", "--undirected, no --undirected"),
        ("`k` and `k=3`", "-k and -k 3"),
        ("`ladder=[16, 64]`, `steps=True`", "--ladder 16,64, --steps True"),
        ("`source='first name'`, `source=NAME`", "--source 'first name', --source NAME"),
        ("run `pip install tensorboard` for `beta`", "run `pip install tensorboard` for `beta`"),
    ],
)
def test_keywords_in_messages_become_flags(message, expected):
    assert FlagFormatter(build_parser().actions).rewrite_options(message) == expected


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "dlsm", "train", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--ladder N,N" in process.stdout
    assert "dlsm.launch.api" in imported_modules
    assert not imported_modules & {"numpy", "torch", "pyarrow", "pydantic", "numba", "ray", "pandas"}
