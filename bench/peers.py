"""Quality against wall time on the same splits, beside PyTorch-BigGraph, pycleora, a PyG pipeline, ALS and rules.

A time runs from the input in the system's own format to the embedding of every node, without imports and compilation.
`bench/environment` creates the environments of the other systems on first use.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from bench.grading import Grader, open_split
from bench.record import print_table
from bench.systems.job import TASK_FILE
from dlsm.engine.evaluation.baselines import build_baselines
from dlsm.engine.graph.graph import Graph
from dlsm.engine.io.generate import generate
from dlsm.engine.retrieval.filters import list_entry_rows

REPOSITORY_ROOT = Path(__file__).parent.parent
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
PLOTTED_PAIR_METRICS = {"mrr": "MRR", "auc": "AUC", "direction": "Direction"}
MIN_LARGE_EDGE_COUNT = 1_000_000

type Record = dict[str, Any]  # A JSON object.


class System(NamedTuple):
    """How to start a system."""

    module: str  # In `bench.systems`.
    environment: str | None  # A name for `bench/environment`, or None for this interpreter.


SYSTEMS = {
    "dlsm": System("ours", None),
    "dlsm-ranker": System("ours", None),
    "biggraph": System("biggraph", "peers"),
    "cleora": System("cleora", "peers"),
    "als": System("als", "peers"),
    "graphsage": System("graphsage", "pyg-lib"),
    "heuristic": System("heuristic", None),
}


def get_default_settings(edge_count: int) -> dict[str, Record]:
    """Return each system's settings for a graph of `edge_count` edges."""
    is_large = edge_count > MIN_LARGE_EDGE_COUNT
    return {
        "dlsm": {"efforts": [0.05, 0.1, 0.25, 1], "device": "cpu", "ranker": False},
        "dlsm-ranker": {"efforts": [1], "device": "cpu", "ranker": True},
        "als": {"factors": 128, "iterations": 15, "grid": [[2, 10], [2, 17], [5, 25], [10, 40]]},
        "biggraph": {
            "dimension": 128,
            "operator": "none",
            "comparator": "dot",
            "loss_fn": "softmax",
            "lr": 0.1,
            "num_epochs": 3 if is_large else 6,
            "global_emb": False,
            "eval_fraction": 0,
        },
        "cleora": {"feature_dim": 128, "iterations": [3, 10, 20, 40]},
        "graphsage": {  # The best MRR of 17 settings on the validation pairs of soc-Epinions1.
            "width": 64,
            "fanout": 10,
            "batch": 1024,
            "negatives": 256,
            "negative_weight": 3,
            "reverse_weight": 0.2,
            "rate": 0.01,
            "table_rate": 0.1,
            "table_scale": 0.05,
            "seconds": [9, 18, 35] if is_large else [4, 8, 15],
        },
        "heuristic": {},
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of this benchmark."""
    graphs_help = "edge files, or directories with split/{train,valid,test}.tsv.gz (default: generate one)"
    parser.add_argument("graphs", nargs="*", type=Path, help=graphs_help)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("-k", type=int, default=10, help="length of the graded lists")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(), help="for every system")
    parser.add_argument("--pairs", choices=("test", "valid"), default="test", help="to grade on; tune on valid")
    settings_help = """overrides of the settings, such as '{"dlsm": {"efforts": [4]}, "biggraph": {"lr": 0.05}}'"""
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON", help=settings_help)
    parser.add_argument("--plot", type=Path, help="image to write (default: peers.png among the results)")


def run(arguments: argparse.Namespace) -> Record:
    """Measure the systems and the rules on each graph, print the tables, and write the plot."""
    if unknown_names := arguments.settings.keys() - SYSTEMS.keys():
        raise SystemExit(f"--settings names {', '.join(unknown_names)}; the systems are {', '.join(SYSTEMS)}.")
    interpreters = {name: _find_interpreter(SYSTEMS[name].environment) for name in arguments.systems}
    points: list[Record] = []
    rules: list[Record] = []
    settings = {}
    for source in arguments.graphs or [None]:
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = Path(temp_directory)
            if source is None:
                generate(source := directory / "generated.parquet", 100_000, 1_000_000)
            graph_name = source.resolve().name
            split = open_split(source, directory)
            grader = Grader(split, arguments.pairs)
            _write_task(directory, split.train, grader, arguments.k)
            for name, rule in build_baselines(split.train).items():
                rules.append(
                    {"graph": graph_name, "rule": name} | grader.list_evaluator.grade_generator(rule, arguments.k)
                )
            defaults = get_default_settings(split.train.edge_count)
            settings[graph_name] = {name: defaults[name] | arguments.settings.get(name, {}) for name in interpreters}
            for name, interpreter in interpreters.items():
                system_settings = settings[graph_name][name] | {"threads": arguments.threads}
                for point in _run_system(name, interpreter, directory, system_settings, grader):
                    points.append({"graph": graph_name, "system": name} | point)
                    print(f"{graph_name}: {name}, {point['length']}: {point['seconds']:.1f} s", file=sys.stderr)
    comparisons = list(compare_with_biggraph(points))
    for table in filter(None, (points, rules, comparisons)):
        print_table(table)
    plot_points(points, arguments.k, arguments.plot or arguments.results / "peers.png")
    return {"points": points, "rules": rules, "race": comparisons, "settings": settings}


def compare_with_biggraph(points: list[Record]) -> Iterator[Record]:
    """Yield for each graph the time of the fastest dlsm run that reaches PyTorch-BigGraph's best MRR, or None."""
    for graph in dict.fromkeys(point["graph"] for point in points):
        dlsm_points = _select_points(points, graph, "dlsm")
        biggraph_points = _select_points(points, graph, "biggraph")
        if dlsm_points and biggraph_points:
            best = max(biggraph_points, key=lambda point: point["mrr"])
            seconds = min((point["seconds"] for point in dlsm_points if point["mrr"] >= best["mrr"]), default=None)
            yield {
                "graph": graph,
                "biggraph mrr": best["mrr"],
                "biggraph seconds": best["seconds"],
                "dlsm seconds": seconds,
                "time ratio": None if seconds is None else seconds / best["seconds"],
            }


def plot_points(points: list[Record], k: int, path: Path) -> None:
    """Write a grid of metrics against time, with a column for each graph."""
    from matplotlib.figure import Figure

    graphs = list(dict.fromkeys(point["graph"] for point in points))
    metrics = {f"recall@{k}": f"Recall@{k}"} | PLOTTED_PAIR_METRICS
    figure = Figure((1 + 3.4 * len(graphs), 9), layout="constrained")
    grid = figure.subplots(len(metrics), len(graphs), sharex="col", squeeze=False)
    for column, graph in zip(grid.T, graphs, strict=True):
        for axes, (metric, label) in zip(column, metrics.items(), strict=True):
            for color_index, system in enumerate(SYSTEMS):
                curve = [
                    (point["seconds"], point[metric])
                    for point in _select_points(points, graph, system)
                    if metric in point
                ]
                if system == "heuristic" and curve:
                    axes.axhline(curve[0][1], color="gray", linestyle="--", label=system)
                elif curve:
                    axes.plot(*zip(*curve, strict=True), "o-", color=f"C{color_index}", markersize=4, label=system)
            axes.set(xlim=(0, None), ylabel=label)
            axes.grid(alpha=0.3)
        column[0].set_title(graph, parse_math=False)
        column[-1].set_xlabel("Wall time, s")
    figure.legend(*grid[-1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _select_points(points: list[Record], graph: str, system: str) -> list[Record]:
    return [point for point in points if point["graph"] == graph and point["system"] == system]


def _find_interpreter(environment: str | None) -> Path:
    if environment is None:
        return Path(sys.executable)
    directory = subprocess.check_output([REPOSITORY_ROOT / "bench/environment", environment], text=True).strip()
    return Path(directory, "bin/python")


def _write_task(directory: Path, graph: Graph, grader: Grader, list_length: int) -> None:
    """Write what `Job` reads."""
    batch = grader.list_evaluator.batch
    np.savez(
        directory / TASK_FILE,
        node_count=graph.node_count,
        undirected=graph.undirected,
        source_count=len(graph.source_range),
        first_target=graph.target_range.start,
        list_length=list_length,
        events=np.empty((3, 0)) if graph.events is None else np.stack(graph.events[:3]),
        edges=np.stack([list_entry_rows(graph.out_edges), graph.out_edges.indices]),
        pairs=grader.pairs,
        sources=batch.node_indices,
        excluded=np.stack([list_entry_rows(batch.excluded), batch.excluded.indices]),
    )


def _run_system(
    name: str, interpreter: Path, task_directory: Path, settings: Record, grader: Grader
) -> Iterator[Record]:
    """Run a system in its own process, and yield the metrics of each point that it reports."""
    # PyTorch-BigGraph predates torch's safe loading; it loads only what it has just written.
    variables = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "PYTHONWARNINGS": "ignore"} if name == "biggraph" else {}
    variables |= dict.fromkeys(THREAD_VARIABLES, str(settings["threads"]))
    with tempfile.TemporaryDirectory(dir=task_directory) as output_directory:
        module = f"bench.systems.{SYSTEMS[name].module}"
        command = [str(interpreter), "-m", module, str(task_directory), output_directory, json.dumps(settings)]
        subprocess.run(command, cwd=REPOSITORY_ROOT, env=os.environ | variables, check=True)
        for path in sorted(Path(output_directory).glob("point-*.npz")):
            with np.load(path) as point:
                metrics = grader.grade_scores(point["scores"])
                if point["lists"].size:
                    metrics |= grader.grade_lists(point["lists"])
                yield {"length": str(point["length"]), "seconds": float(point["seconds"])} | metrics
