"""The time, the recall and the drift of `dlsm update`, against training on all edges from the start."""

import argparse
import json
import resource
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.grading import open_split
from bench.record import print_table
from bench.timing import measure_dlsm
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import open_finished_run
from dlsm.engine.graph.changes import map_parent_nodes
from dlsm.engine.graph.csr_builder import get_entry_pairs

SEED = 0


class Case(NamedTuple):
    """A graph and how its edges arrive."""

    source: Path
    late_edge_fraction: float  # Includes the edges of the late nodes.
    late_node_fraction: float
    update_count: int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    parser.add_argument(
        "--case",
        nargs=4,
        action="append",
        required=True,
        metavar=("GRAPH", "LATE_EDGES", "LATE_NODES", "UPDATES"),
        help="an edge file or a directory with a split, the fractions that arrive late, and the number of updates",
    )


def run(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """Print and return a row for each case."""
    cases = [Case(Path(path), float(edges), float(nodes), int(count)) for path, edges, nodes, count in arguments.case]
    arguments.case = cases  # So that the recorded settings name no directory of this machine.
    rows = []
    for case in cases:
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure_case(case, Path(directory)))
    print_table(rows)
    return rows


def measure_case(case: Case, directory: Path) -> dict[str, object]:
    """Return the figures of `case`, whose inputs and runs are written to `directory`."""
    write_inputs(case, directory)
    runs = [directory / f"run-{index}" for index in range(case.update_count + 1)]
    # The first run is not measured, so that it can compile the kernels.
    measure_training("train", directory / "0.parquet", "--out", runs[0], "--test-fraction", 0)
    update_seconds = [
        measure_training("update", runs[index - 1], directory / f"{index}.parquet", "--out", runs[index])
        for index in range(1, len(runs))
    ]
    fresh_run = directory / "fresh"
    fresh_seconds = measure_training("train", directory / "all.parquet", "--out", fresh_run, "--test-fraction", 0)
    options = ("--pairs", directory / "test.parquet", "--unknown-ids", "skip", "--json")
    fresh, updated = (json.loads(measure_dlsm("evaluate", path, *options).output) for path in (fresh_run, runs[-1]))
    return {
        "graph": case.source.name,
        "updates": case.update_count,
        "fresh CPU seconds": fresh_seconds,
        "CPU seconds per update": float(np.mean(update_seconds)),
        "fresh recall@10": fresh["recall@10"],
        "updated recall@10": updated["recall@10"],
        "fresh embedding recall@10": fresh["embedding"]["recall@10"],
        "updated embedding recall@10": updated["embedding"]["recall@10"],
        "cosine to the previous run": measure_mean_cosine(runs[-2], runs[-1]),
        "cosine to the first run": measure_mean_cosine(runs[0], runs[-1]),
    }


def measure_training(*arguments: object) -> float:
    """Return the user and system CPU seconds of a training command, from the start of its process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure_dlsm(*arguments, "--no-progress")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_inputs(case: Case, directory: Path) -> None:
    """Write `all.parquet`, `test.parquet`, the early edges as `0.parquet`, and each update's as `<n>.parquet`."""
    split = open_split(case.source, directory)
    graph = split.train
    edges = get_entry_pairs(graph.out_edges, np.arange(len(graph.out_edges.indices)))
    random = np.random.default_rng(SEED)

    def draw_arrivals(count: int, late_fraction: float) -> np.ndarray:
        return np.where(random.random(count) < late_fraction, random.integers(case.update_count, size=count) + 1, 0)

    def write_edges(name: object, sources: np.ndarray, targets: np.ndarray) -> None:
        table = pa.table({"source": graph.node_ids.take(sources), "target": graph.node_ids.take(targets)})
        pq.write_table(table, directory / f"{name}.parquet")

    node_arrivals = draw_arrivals(graph.node_count, case.late_node_fraction)
    arrivals = np.maximum(node_arrivals[edges.sources], node_arrivals[edges.targets])
    early_fraction = float(np.mean(arrivals == 0))
    remaining_fraction = 1 - (1 - case.late_edge_fraction) / early_fraction
    arrivals = np.maximum(arrivals, draw_arrivals(len(arrivals), remaining_fraction))
    write_edges("all", edges.sources, edges.targets)
    write_edges("test", split.test.sources[split.test.labels], split.test.targets[split.test.labels])
    for index in range(case.update_count + 1):
        write_edges(index, edges.sources[arrivals == index], edges.targets[arrivals == index])


def measure_mean_cosine(ancestor_path: Path, updated_path: Path) -> float:
    """Return the mean cosine between the centered positions of the ancestor's nodes in the two runs."""
    ancestor, updated = map(open_finished_run, (ancestor_path, updated_path))
    old_positions = EmbeddingStore(ancestor).read("z", slice(None))
    new_positions = EmbeddingStore(updated).read("z", map_parent_nodes(ancestor.graph, updated.graph))
    for positions in (old_positions, new_positions):
        positions -= positions.mean(0, dtype=np.float64)
        positions /= np.linalg.norm(positions, axis=1, keepdims=True)
    return float((old_positions * new_positions).sum(1).mean())
