"""The fraction of each source's exact top 10 that the highest ⟨query, item⟩ contain, for finished DLSM runs.

Both lists exclude the source and its known targets. The exact scores are Eq. 1 in NumPy, on the exported columns.
"""

import argparse
from pathlib import Path

import numpy as np

import dlsm
from bench.record import print_table
from dlsm.engine.artifacts.run_directory import RunDirectory

EXACT_COUNT = 10
CANDIDATE_COUNTS = (10, 20, 100)
COLUMNS = ("z", "gamma", "delta", "query", "item")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a DLSM run")
    parser.add_argument("--sources", type=int, default=500, help="number of randomly sampled sources")


def run(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """Print and return a row for each run."""
    rows = [{"run": path.name, **_measure_recalls(path, arguments.sources)} for path in arguments.runs]
    print_table(rows)
    return rows


def _measure_recalls(path: Path, source_count: int) -> dict[str, object]:
    trained_run = dlsm.load(path)
    table = trained_run.embeddings(COLUMNS)
    z, gamma, delta, queries, items = (np.stack(table[name].to_numpy()) for name in COLUMNS)
    _, beta_out, beta_in = trained_run.metadata["beta"]
    out_edges = RunDirectory(path).graph.out_edges

    recalls = []
    for source in np.random.default_rng(0).permutation(len(z))[:source_count]:
        known_targets = out_edges.indices[out_edges.indptr[source] : out_edges.indptr[source + 1]]
        penalties = np.zeros(len(z), np.float32)
        penalties[known_targets] = penalties[source] = np.inf
        differences = z - z[source]
        out_distances = beta_out * np.linalg.norm(gamma[source] * differences, axis=1)
        in_distances = beta_in * np.linalg.norm(delta * differences, axis=1)
        exact_targets = np.argsort(penalties + out_distances + in_distances)[:EXACT_COUNT]
        candidates = np.argsort(penalties - items @ queries[source])
        recalls.append([np.isin(exact_targets, candidates[:count]).mean() for count in CANDIDATE_COUNTS])
    means = np.mean(recalls, 0).tolist()
    return {f"in top {count}": mean for count, mean in zip(CANDIDATE_COUNTS, means, strict=True)}
