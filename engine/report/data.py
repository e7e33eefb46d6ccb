"""The data of a report. Charts show a sample of the nodes, and the lists of top nodes cover all of them."""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from dlsm.engine.analysis.communities import find_communities
from dlsm.engine.analysis.memberships import (
    HierarchyLink,
    NodeId,
    build_hierarchy,
    has_derived_memberships,
    iterate_row_ranges,
)
from dlsm.engine.analysis.partition import read_positions
from dlsm.engine.artifacts.embedding_store import EmbeddingStore, RowSelection
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import Side
from dlsm.engine.graph.graph_index import build_side_column
from dlsm.engine.models.base import NodeStatistic
from dlsm.engine.models.registry import get_model_spec
from dlsm.kernels.random import RandomStream
from dlsm.kernels.types import CSR

MAX_SAMPLE_SIZE = 2000
TOP_NODE_COUNT = 10
MAX_CLUSTER_COUNT = 64  # A graph with more classes is clustered into this many communities.
MIN_TSNE_SAMPLE_SIZE = 20
MAX_DRAWN_PARENT_COUNT = 2
MAX_DRAWN_COMMUNITY_COUNT = 32  # In each layer of the ladder.


class NodeValues(NamedTuple):
    """A named number for each node."""

    name: str
    read: Callable[[RowSelection], np.ndarray]
    description: str = ""


class NodeName(NamedTuple):
    """What identifies a node to a reader."""

    node_id: NodeId
    side: Side | None  # None unless the graph is bipartite.


class ReportData:
    """The communities of a run, and a seeded sample of its nodes.

    Attributes:
        sample_nodes: Sorted node indices `[sample_size]`.
        sample_communities: Their communities `[sample_size]`.
        sample_positions: Their positions `[sample_size, D]`.
        sample_memberships: For each layer number, their memberships `[sample_size, width]`.
        statistic_pairs: Each statistic of the model, after the degree that it should follow.
    """

    def __init__(self, run: RunDirectory) -> None:
        self.graph = graph = run.graph
        self._store = store = EmbeddingStore(run)
        cluster_count = MAX_CLUSTER_COUNT if len(graph.label_names) > MAX_CLUSTER_COUNT else None
        self.communities = find_communities(run, cluster_count)

        generator = np.random.default_rng([run.config.seed, RandomStream.REPORT])
        sample_size = min(MAX_SAMPLE_SIZE, graph.node_count)
        self.sample_nodes = np.sort(generator.choice(graph.node_count, sample_size, replace=False))
        self.sample_communities = self.communities.assignments[self.sample_nodes]
        self.sample_positions = read_positions(store, self.sample_nodes)
        self.sample_memberships = {
            layer.number: store.read(layer.column, self.sample_nodes) for layer in self.communities.layers
        }

        self.has_derived_memberships = has_derived_memberships(store)
        self.out_degree = self._bind_degree("out-degree", graph.out_edges)
        self.in_degree = self._bind_degree("in-degree", graph.in_edges)
        self.statistic_pairs = [
            (self.in_degree if statistic.follows_in_degree else self.out_degree, self._bind_statistic(statistic))
            for statistic in get_model_spec(store.metadata["model"]).node_statistics
        ]

    def project_sample(self) -> np.ndarray:
        """Return `[sample_size, 2]`: t-SNE, or the principal components if the sample is tiny or flat."""
        centered = self.sample_positions - self.sample_positions.mean(0)
        left_vectors, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
        components = np.pad(left_vectors * singular_values, ((0, 0), (0, 1)))[:, :2]
        if len(centered) < MIN_TSNE_SAMPLE_SIZE or centered.shape[1] <= 2 or not singular_values[0]:
            return components
        from sklearn.manifold import TSNE

        initial_points = components * 1e-4 / components[:, 0].std()
        tsne = TSNE(perplexity=min(30, len(centered) / 4), init=initial_points, max_iter=500, random_state=0)
        return tsne.fit_transform(centered)

    def read_sample_labels(self) -> tuple[np.ndarray, list[str]]:
        """Return the sample's labels and the label names, in the order of the communities that they dominate."""
        labels = self.graph.labels
        assert labels is not None
        names = self.graph.label_names
        majority_names = [community["label"] for community in self.communities.summary["members"]]
        by_community = [names.index(name) for name in majority_names if name is not None]
        by_frequency = np.argsort(-np.bincount(labels + 1, minlength=len(names) + 1)[1:], kind="stable").tolist()
        order = list(dict.fromkeys(by_community + by_frequency))
        new_labels = np.append(np.argsort(order), -1)  # The last entry maps −1, an unknown label, to itself.
        return new_labels[labels[self.sample_nodes]], [names[label] for label in order]

    def get_node_names(self, nodes: np.ndarray) -> list[NodeName]:
        """Return the name of each of the node indices `nodes`."""
        source_count = self.graph.source_count
        sides = repeat(None) if source_count is None else build_side_column(nodes, source_count).to_pylist()
        return list(map(NodeName, self.graph.node_ids.take(nodes).to_pylist(), sides))

    def list_typical_nodes(self) -> list[list[NodeName]]:
        """Return the names of each community's most typical nodes."""
        return [
            list(map(NodeName, community["typical"], community.get("typical_sides", repeat(None))))
            for community in self.communities.summary["members"]
        ]

    def find_top_nodes(self, node_values: NodeValues) -> list[tuple[NodeName, float]]:
        """Return the names and values of the `TOP_NODE_COUNT` nodes with the highest values."""
        nodes = np.empty(0, np.int64)
        values = np.empty(0, np.int64)
        for rows in iterate_row_ranges(self.graph.node_count):
            values = np.concatenate([values, node_values.read(rows)])
            order = np.argsort(-values, kind="stable")[:TOP_NODE_COUNT]
            nodes = np.concatenate([nodes, np.arange(rows.start, rows.stop)])[order]
            values = values[order]
        return list(zip(self.get_node_names(nodes), values.tolist(), strict=True))

    def select_ladder_communities(self) -> dict[int, dict[int, int]]:
        """Return, for each layer number, the sizes of its largest active communities."""
        sizes = {}
        for layer in self.communities.summary["layers"]:
            largest = sorted(layer["members"], key=lambda member: -member["size"])[:MAX_DRAWN_COMMUNITY_COUNT]
            sizes[layer["layer"]] = {member["community"]: member["size"] for member in largest}
        return sizes

    def select_ladder_links(self) -> list[HierarchyLink]:
        """Return the strongest parents of those communities: by Φ, or else by the correlation of memberships."""
        links = self.communities.summary.get("hierarchy")
        if links is None:
            standardized = map(_standardize_columns, self.sample_memberships.values())
            correlations = [children.T @ parents for parents, children in pairwise(standardized)]
            links = build_hierarchy(self.communities.layers, correlations)
        sizes = self.select_ladder_communities()
        links_by_child = defaultdict(list)
        for link in sorted(links, key=lambda link: -link["weight"]):
            layer = link["layer"]
            if link["weight"] > 0 and link["community"] in sizes[layer] and link["parent"] in sizes[layer - 1]:
                links_by_child[layer, link["community"]].append(link)
        return [link for child_links in links_by_child.values() for link in child_links[:MAX_DRAWN_PARENT_COUNT]]

    def _bind_degree(self, name: str, adjacency: CSR) -> NodeValues:
        indptr = adjacency.indptr
        return NodeValues(
            "degree" if self.graph.undirected else name, lambda rows: indptr[1:][rows] - indptr[:-1][rows]
        )

    def _bind_statistic(self, statistic: NodeStatistic) -> NodeValues:
        def read(rows: RowSelection) -> np.ndarray:
            return statistic.compute(self._store.read(statistic.column, rows))

        return NodeValues(statistic.name, read, statistic.description)


def _standardize_columns(values: np.ndarray) -> np.ndarray:
    centered = values - values.mean(0)
    return centered / np.linalg.norm(centered, axis=0).clip(1e-30)
