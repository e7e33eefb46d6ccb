"""Time and peak memory of each stage from a generated Parquet file to an export, with default settings.

It also runs a graph of a tenth of the size, to compare the time of a step.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from bench.record import print_table
from bench.timing import measure_dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.artifacts.training_log import read_log

Rows = list[dict[str, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--steps", type=int, help="default: as in training")
    parser.add_argument("--smoothing", type=int, help="default: as in training")
    parser.add_argument("--directory", type=Path, help="for the files, about 30 GB at full size (default: TMPDIR)")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    """Print and return the stages at both sizes."""
    stages: Rows = []
    for divisor in 10, 1:
        with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
            rows = measure_stages(arguments.nodes // divisor, arguments.edges // divisor, Path(directory), arguments)
        print_table(rows)
        stages += rows
    small_step, large_step = (row["step ms"] for row in stages if "step ms" in row)
    print(f"A step at ten times the graph takes {large_step / small_step:.2f} times as long.")
    return {"stages": stages, "step_time_ratio": large_step / small_step}


def measure_stages(node_count: int, edge_count: int, directory: Path, arguments: argparse.Namespace) -> Rows:
    """Return a row for each command, and for each phase of `train`."""
    rows: Rows = []
    size = {"nodes": node_count, "edges": edge_count}

    def run_stage(*command: object) -> dict[str, Any]:
        measured = measure_dlsm(*command, "--json")
        rows.append(size | {"stage": command[0], "seconds": measured.seconds, "peak GiB": measured.peak_gib})
        return json.loads(measured.output)

    edges_path = directory / "edges.parquet"
    run_stage("generate", "--nodes", node_count, "--edges", edge_count, "--out", edges_path)
    run_stage("prepare", edges_path, "--out", directory / "graph")
    rows[-1]["edges per second"] = round(edge_count / rows[-1]["seconds"])

    options = [f"--{name}={value}" for name in ("steps", "smoothing", "device") if (value := vars(arguments)[name])]
    summary = run_stage("train", directory / "graph", "--out", directory / "run", "--sampler=subgraph", *options)
    trained = RunDirectory(directory / "run")
    records = read_log(trained.log_path)
    # The median leaves out the intervals that also hold a validation or a checkpoint.
    speed = statistics.median(record["edges_per_second"] for record in records)
    rows[-1] |= {
        "edges per second": round(summary["edges_per_second"]),
        "steps": summary["steps"],
        "step ms": 1e3 * trained.config.sampler.batch_edge_count / speed,
        "validation AUC": summary["validation"]["auc"],
    }
    phases = {
        "train: imports and split": rows[-1]["seconds"] - summary["seconds"],
        "train: setup, smoothing and first steps": records[0]["seconds"],
        "train: steps and validation": records[-1]["seconds"] - records[0]["seconds"],
        "train: saving, encoding and ranker": summary["seconds"] - records[-1]["seconds"],
    }
    rows += [size | {"stage": name, "seconds": seconds} for name, seconds in phases.items()]
    run_stage("export", directory / "run", directory / "nodes.parquet")
    return rows
