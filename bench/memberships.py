"""The memberships of finished runs against the communities that `dlsm generate` planted in their graphs."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.metrics import normalized_mutual_info_score

from bench.record import print_table
from dlsm.engine.analysis.memberships import read_membership_layers
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory, open_finished_run
from dlsm.engine.graph.synthetic import PlantedGraph

type Row = dict[str, object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run on a graph of the default seed")
    parser.add_argument("--overlaps", type=float, nargs="+", required=True, help="`overlap` of each run's graph")
    parser.add_argument("--communities", type=int, default=12, help="`communities` of all the graphs")


def run(arguments: argparse.Namespace) -> list[Row]:
    """Print and return a row for each layer of each run."""
    rows: list[Row] = []
    for path, overlap in zip(arguments.runs, arguments.overlaps, strict=True):
        finished_run = open_finished_run(path)
        graph = finished_run.graph
        planted = PlantedGraph(graph.node_count, graph.edge_count, communities=arguments.communities, overlap=overlap)
        case = {"model": finished_run.plan["model"], "overlap": overlap}
        rows += [case | row for row in grade_memberships(finished_run, planted.memberships)]
    print_table(rows)
    return rows


def grade_memberships(finished_run: RunDirectory, planted: np.ndarray) -> list[Row]:
    """Return a row for each layer. `planted` `[node_count, 2]` has the one or two communities of each integer id."""
    store = EmbeddingStore(finished_run)
    planted = planted[finished_run.graph.node_ids.cast(pa.int64()).to_numpy()]
    is_planted = (planted[:, :, None] == np.arange(planted.max() + 1)).any(1)
    has_one_community = planted[:, 1] < 0
    rows: list[Row] = []
    for layer in read_membership_layers(store):
        strongest = store.read(layer.column, slice(None)).argmax(1)
        identity = np.eye(len(layer.sizes))
        majorities = (identity[strongest].T @ is_planted).argmax(1)
        is_listed = np.array([identity[listed].sum(0) for listed in layer.list_communities(slice(None)).to_pylist()])
        f1 = 2 * is_planted.T @ is_listed / (is_planted.sum(0)[:, None] + is_listed.sum(0))
        rows.append(
            {
                "layer": layer.number,
                "active": int(layer.active_mask.sum()),
                "nmi": normalized_mutual_info_score(planted[has_one_community, 0], strongest[has_one_community]),
                "accuracy": is_planted[np.arange(len(planted)), majorities[strongest]].mean(),
                "f1": f1.max(1).mean(),
            }
        )
    return rows
