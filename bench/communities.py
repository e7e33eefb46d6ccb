"""The modularity of the default partition of finished runs without labels, against networkx's Louvain."""

import argparse
from pathlib import Path

import networkx as nx
import numpy as np

from bench.record import print_table
from dlsm.engine.analysis.communities import find_communities
from dlsm.engine.analysis.modularity import iterate_edges
from dlsm.engine.artifacts.run_directory import open_finished_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run that was trained without labels")


def run(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """Print and return a row for each run. networkx computes both modularities."""
    rows: list[dict[str, object]] = []
    for path in arguments.runs:
        finished_run = open_finished_run(path)
        network = nx.empty_graph(
            finished_run.graph.node_count, nx.Graph if finished_run.graph.undirected else nx.DiGraph
        )
        for sources, targets in iterate_edges(finished_run.graph):
            network.add_edges_from(zip(sources.tolist(), targets.tolist(), strict=True))
        assignments = find_communities(finished_run).assignments
        groups = [np.flatnonzero(assignments == index).tolist() for index in range(assignments.max() + 1)]
        louvain_groups = nx.community.louvain_communities(network, seed=0)
        rows.append(
            {
                "run": path.name,
                "communities": len(groups),
                "modularity": nx.community.modularity(network, groups),
                "louvain communities": len(louvain_groups),
                "louvain modularity": nx.community.modularity(network, louvain_groups),
            }
        )
    print_table(rows)
    return rows
