"""Small graphs and training steps for tests."""

import numpy as np
import pyarrow as pa

from bench.configuration import make_config, make_initialized_step
from dlsm.engine.config.options import GraphOptions
from dlsm.engine.io.prepare import prepare

GROUP_SIZE = 20


def make_edge_table(edges):
    edges = np.asarray(edges)
    return pa.table({"source": edges[:, 0], "target": edges[:, 1]})


def build_graph(directory, edges, nodes=None, **options):
    """Prepare a graph in which node index i has the id i."""
    node_count = nodes or int(np.max(edges)) + 1
    return prepare(make_edge_table(edges), directory / "graph", GraphOptions(nodes=list(range(node_count)), **options))


def generate_edges(node_count, edge_count, seed=0):
    """Return distinct edges, mostly within groups of `GROUP_SIZE` consecutive nodes and otherwise to hubs."""
    random = np.random.default_rng(seed)
    sources = random.integers(node_count, size=edge_count)
    in_group = (sources // GROUP_SIZE * GROUP_SIZE + random.integers(GROUP_SIZE, size=edge_count)) % node_count
    is_in_group = random.random(edge_count) < 0.85
    targets = np.where(is_in_group, in_group, (node_count * random.random(edge_count) ** 4).astype(int))
    return np.unique(np.stack([sources, targets], 1)[sources != targets], axis=0)


def make_training_step(graph, device="cpu", distributed=None, **settings):
    """Return an initialized `TrainingStep` on all edges of `graph`."""
    return make_initialized_step(make_config(graph, **settings), graph, device, distributed)
