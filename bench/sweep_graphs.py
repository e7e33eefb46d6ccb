"""The sweep's inputs: a generated graph, and the other files that the commands read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.graph.synthetic import PlantedGraph
from dlsm.engine.io.writers.tables import write_table

GRAPH_TYPES = ("plain", "hubs", "strings", "features")
MEAN_DEGREE = 10
HUB_COUNT = 3  # Each hub has edges to half of all nodes, and from the other half.
FEATURE_COUNT = 1024
NEW_NODE_COUNT = 100
QUERY_COUNT = 100


class SweepInputs(NamedTuple):
    """The files and ids of one graph."""

    node_count: int
    edges: Path
    pairs: Path
    new_edges: Path
    query_ids: list[str]  # In order of decreasing degree.
    graph_options: dict[str, Path]  # For reading `edges`.
    new_node_options: dict[str, Path]  # For reading `new_edges`.


def write_inputs(directory: Path, graph_type: str, node_count: int) -> SweepInputs:
    """Generate a graph of one of `GRAPH_TYPES` in `directory`."""
    generator = np.random.default_rng(0)
    chunks = [np.stack(batch) for batch in PlantedGraph(node_count, MEAN_DEGREE * node_count, seed=11).batches()]
    if graph_type == "hubs":
        for hub in range(HUB_COUNT):
            leaves = generator.permutation(node_count)
            hubs = np.full(node_count, hub)
            chunks.append(np.where(np.arange(node_count) % 2, [hubs, leaves], [leaves, hubs]))
    edges = np.concatenate(chunks, axis=1)
    new_nodes = np.arange(node_count, node_count + NEW_NODE_COUNT)

    def format_ids(nodes: np.ndarray) -> pa.Array:
        text = pa.array(nodes).cast(pa.string())
        return pc.binary_join_element_wise("wiki/Zoë", text, "page", "_") if graph_type == "strings" else text

    def write_pairs(name: str, sources: np.ndarray, targets: np.ndarray) -> Path:
        write_table(directory / name, [pa.record_batch({"source": format_ids(sources), "target": format_ids(targets)})])
        return directory / name

    def write_features(name: str, nodes: np.ndarray) -> dict[str, Path]:
        if graph_type != "features":
            return {}
        options = {"nodes": directory / f"{name}.tsv", "features": directory / f"{name}.npy"}
        write_table(options["nodes"], [pa.record_batch({"id": format_ids(nodes)})], header=False)
        np.save(options["features"], generator.standard_normal((len(nodes), FEATURE_COUNT), np.float32))
        return options

    return SweepInputs(
        node_count=node_count,
        edges=write_pairs("edges.csv", *edges),
        pairs=write_pairs("pairs.csv", *generator.choice(edges[0], (2, node_count))),
        new_edges=write_pairs(
            "new_edges.csv", new_nodes.repeat(MEAN_DEGREE), generator.choice(edges[1], MEAN_DEGREE * NEW_NODE_COUNT)
        ),
        query_ids=format_ids(np.argsort(-np.bincount(edges.ravel()))[:QUERY_COUNT]).to_pylist(),
        graph_options=write_features("nodes", np.arange(node_count)),
        new_node_options=write_features("new_nodes", new_nodes),
    )
