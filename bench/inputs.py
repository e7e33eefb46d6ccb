"""The graph that a benchmark runs on: the user's, or a generated one."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dlsm
from dlsm.engine.graph.graph import Graph


def add_graph_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `open_graph` reads."""
    parser.add_argument("--graph", type=Path, help="an edge file or a prepared graph (default: a generated graph)")
    parser.add_argument("--nodes", type=int, default=400_000, help="node count of the generated graph")
    parser.add_argument("--edges", type=int, default=4_000_000, help="edge count of the generated graph")


@contextmanager
def open_graph(arguments: argparse.Namespace) -> Iterator[Graph]:
    """Yield the graph, prepared in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        source = arguments.graph or Path(directory, "edges.parquet")
        if not arguments.graph:
            dlsm.generate(source, nodes=arguments.nodes, edges=arguments.edges)
        yield dlsm.prepare(source, Path(directory, "graph"))
