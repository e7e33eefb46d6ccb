"""Every command and its Python call, for every model and sampler, on small, large and irregular graphs.

A command's time includes starting Python. A call is timed in this process, after its kernels are loaded. Training
takes a fixed number of steps, so its time shows the costs that grow with the graph.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import dlsm
from bench.record import print_table
from bench.sweep_graphs import GRAPH_TYPES, MEAN_DEGREE, SweepInputs, write_inputs
from bench.timing import measure_command, measure_dlsm
from dlsm.engine.config.options import ModelName, SamplerName

INPUT_COMMANDS = ("generate", "prepare")  # They depend on neither the model nor the sampler.
QUERY_COMMANDS = (
    "evaluate", "score", "export", "recommend", "similar", "embed", "update", "communities", "influence", "report"
)  # fmt: skip
COMMANDS = (*INPUT_COMMANDS, "train", *QUERY_COMMANDS)
MODEL_NAMES = get_args(ModelName)
SAMPLER_NAMES = ("auto", *get_args(SamplerName))
WARMUP_NODE_COUNT = 300

type Row = dict[str, Any]


class Case(NamedTuple):
    """A command's arguments, and the equivalent Python call."""

    arguments: list[object]
    call: Callable[[], object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    sizes_help = "node counts of the plain graphs; the other kinds use the median"
    everything_help = (
        "run every command for every model and sampler on every graph; by default only the first model and sampler "
        "run every command, and the others are trained, one change at a time, on the plain graphs"
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000, 20_000, 200_000], help=sizes_help)
    parser.add_argument("--kinds", nargs="+", choices=GRAPH_TYPES, default=list(GRAPH_TYPES))
    parser.add_argument("--commands", nargs="+", choices=("start", *COMMANDS), default=["start", *COMMANDS])
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=list(MODEL_NAMES))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLER_NAMES, default=list(SAMPLER_NAMES))
    parser.add_argument("--steps", type=int, default=5, help="step count of each training run")
    parser.add_argument("--everything", action="store_true", help=everything_help)


def run(arguments: argparse.Namespace) -> list[Row]:
    """Print and return a row for each command on each graph."""
    rows = list(_measure_startup()) if "start" in arguments.commands else []
    median_size = sorted(arguments.sizes)[len(arguments.sizes) // 2]
    for graph_type in arguments.kinds:
        list(_sweep_graph(graph_type, WARMUP_NODE_COUNT, arguments, is_warmup=True))
        for node_count in arguments.sizes if graph_type == "plain" or arguments.everything else [median_size]:
            for row in _sweep_graph(graph_type, node_count, arguments, is_warmup=False):
                rows.append(row)
                print(*(f"{item:.2f}" if isinstance(item, float) else item for item in row.values()), file=sys.stderr)
    print_table(rows)
    return rows


def build_cases(inputs: SweepInputs, settings: Mapping[str, Any], directory: Path) -> dict[str, Case]:
    """Return each command's case. Commands and calls write to separate directories, and read the call's run."""
    command_directory = directory / "command"
    call_directory = directory / "call"
    command_directory.mkdir()
    call_directory.mkdir()
    run_path = call_directory / "run"
    size: Row = {"nodes": inputs.node_count, "edges": MEAN_DEGREE * inputs.node_count}
    graph_options: Row = inputs.graph_options
    new_node_options: Row = inputs.new_node_options
    train_options = {**graph_options, **settings}
    update_options = {**new_node_options, "steps": settings["steps"]}
    hub_id = inputs.query_ids[0]
    return {
        "generate": Case(
            ["--out", command_directory / "generated.tsv", *_format_flags(size)],
            lambda: dlsm.generate(call_directory / "generated.tsv", **size),
        ),
        "prepare": Case(
            [inputs.edges, "--out", command_directory / "graph", *_format_flags(graph_options)],
            lambda: dlsm.prepare(inputs.edges, call_directory / "graph", **graph_options),
        ),
        "train": Case(
            [inputs.edges, "--out", command_directory / "run", *_format_flags(train_options)],
            lambda: dlsm.train(inputs.edges, run_path, progress=False, **train_options),
        ),
        "evaluate": Case([run_path], lambda: dlsm.load(run_path).evaluate()),
        "score": Case([run_path, inputs.pairs], lambda: dlsm.load(run_path).score(inputs.pairs)),
        "export": Case(
            [run_path, command_directory / "all.parquet"],
            lambda: dlsm.load(run_path).export(call_directory / "all.parquet"),
        ),
        "recommend": Case(
            [run_path, "--node", *inputs.query_ids], lambda: dlsm.load(run_path).recommend(inputs.query_ids)
        ),
        "similar": Case([run_path, "--node", *inputs.query_ids], lambda: dlsm.load(run_path).similar(inputs.query_ids)),
        "embed": Case(
            [run_path, inputs.new_edges, "--out", command_directory / "new.parquet", *_format_flags(new_node_options)],
            lambda: dlsm.load(run_path).embed(inputs.new_edges, call_directory / "new.parquet", **new_node_options),
        ),
        "update": Case(
            [run_path, inputs.new_edges, "--out", command_directory / "updated", *_format_flags(update_options)],
            lambda: dlsm.update(
                run_path, inputs.new_edges, call_directory / "updated", progress=False, **update_options
            ),
        ),
        "communities": Case([run_path], lambda: dlsm.load(run_path).communities()),
        "influence": Case([run_path, "--node", hub_id], lambda: dlsm.load(run_path).influence(hub_id)),
        "report": Case([run_path], lambda: dlsm.load(run_path).report(call_directory / "report.html")),
    }


def _format_flags(options: Mapping[str, object]) -> list[object]:
    return [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]


def _measure_startup() -> Iterator[Row]:
    measurements = {
        "--help": measure_dlsm("--help"),
        "import dlsm": measure_command([sys.executable, "-c", "import dlsm"]),
    }
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}  # Empty for the first run.
        for name in "compiling", "compiled":
            arguments = ("train", "demo", "--out", Path(directory, name), "--steps", 1)
            measurements[f"train demo, {name}"] = measure_dlsm(*arguments, env=environment)
    for name, measurement in measurements.items():
        yield {"command": name, "command s": measurement.seconds, "peak GiB": measurement.peak_gib}


def _select_commands(graph_type: str, model: str, sampler: str, arguments: argparse.Namespace) -> list[str]:
    is_first_model = model == arguments.models[0]
    is_first_sampler = sampler == arguments.samplers[0]
    commands: tuple[str, ...] = ()
    if is_first_model and is_first_sampler:
        commands = COMMANDS
    elif arguments.everything:
        commands = ("train", *QUERY_COMMANDS)
    elif graph_type == "plain" and (is_first_model or is_first_sampler):
        commands = ("train",)
    return [command for command in commands if command in arguments.commands]


def _sweep_graph(graph_type: str, node_count: int, arguments: argparse.Namespace, is_warmup: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        inputs = write_inputs(Path(directory), graph_type, node_count)
        for model, sampler in itertools.product(arguments.models, arguments.samplers):
            commands = _select_commands(graph_type, model, sampler, arguments)
            settings = {"model": model, "sampler": sampler, "steps": arguments.steps}
            for row in _measure_commands(commands, inputs, settings, is_warmup):
                yield {"graph": graph_type, "nodes": node_count, "model": model, "sampler": sampler} | row


def _measure_commands(commands: list[str], inputs: SweepInputs, settings: Row, is_warmup: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        cases = build_cases(inputs, settings, Path(directory))
        if "train" not in commands and not set(commands).isdisjoint(QUERY_COMMANDS):
            cases["train"].call()
        for command in commands:
            start_time = time.perf_counter()
            try:
                cases[command].call()
            except dlsm.DlsmError as error:
                if command == "train":
                    raise
                yield {"command": command, "refused": str(error)}
                continue
            row = {"command": command, "call s": time.perf_counter() - start_time}
            if not is_warmup:
                measurement = measure_dlsm(command, *cases[command].arguments, stderr=subprocess.DEVNULL)
                row |= {"command s": measurement.seconds, "peak GiB": measurement.peak_gib}
            yield row
