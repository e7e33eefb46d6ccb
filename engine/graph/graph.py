"""A prepared graph: a directory of memory-mapped arrays and a manifest."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import get_csr_paths, get_entry_pairs
from dlsm.engine.graph.edge_attributes import EdgeRows, EdgeWeights, Events, get_event_paths, get_weight_path
from dlsm.engine.graph.graph_index import GraphIndex, build_graph_index
from dlsm.engine.graph.node_index import format_value, to_arrow
from dlsm.engine.graph.schema import InputSchema
from dlsm.engine.graph.weight_compression import WeightCompression
from dlsm.engine.storage.arrays import CHUNK_ROW_COUNT, map_array, read_array_rows
from dlsm.engine.storage.manifest import make_corrupt_file_error, read_manifest, write_manifest
from dlsm.engine.storage.paths import StrPath, expand_path
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MANIFEST = "graph.json"
VERSION = 3  # A graph is written in the first format that can hold it.
BIPARTITE_VERSION = 2
ATTRIBUTE_VERSION = 3  # Adds weights and events.
IDS = "ids.arrow"
LABELS = "labels.npy"
LABEL_NAMES = "label_names.json"
FEATURE_ENCODING = "feature_encoding.json"
DENSE_FEATURES = "features.npy"
SPARSE_FEATURES = ("features_indptr.npy", "features_indices.npy", "features_values.npy")
RECIPROCITY_SAMPLE_SIZE = 100_000


class FeatureLayout(TypedDict):
    """How a graph's features are stored."""

    sparse: bool
    width: int


@dataclass(frozen=True)
class GraphManifest:
    """The content of `graph.json`. The field names are its keys."""

    # "nodes", "edges", "loops_dropped" and "duplicates_dropped"; "sources" and "targets" if the graph is bipartite.
    counts: dict[str, int]
    undirected: bool
    fingerprint: str
    features: FeatureLayout | None = None
    labels: bool = False
    input: InputSchema = field(default_factory=InputSchema)
    weights: bool = False
    event_count: int = 0

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the manifest in `directory`. Raise `DlsmError` if it is missing, corrupt or of a later version."""
        content = read_manifest(directory / MANIFEST, "graph", VERSION)
        try:
            counts = content["counts"] | {key: int(content["counts"][key]) for key in ("nodes", "edges")}
            is_bipartite = content["version"] == BIPARTITE_VERSION or counts.keys() & {"sources", "targets"}
            if is_bipartite and not 0 < counts["sources"] == counts["nodes"] - counts["targets"] < counts["nodes"]:
                raise ValueError("the sources and targets do not add up to the nodes")
            layout = content["features"] and FeatureLayout(
                sparse=content["features"]["sparse"], width=content["features"]["width"]
            )
            return cls(
                counts,
                content["undirected"],
                content["fingerprint"],
                layout,
                content["labels"],
                InputSchema.from_json(content.get("input", {})),
                bool(content.get("weights")),
                int(content.get("event_count", 0)),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise make_corrupt_file_error(directory / MANIFEST, repr(error)) from None

    def write(self, directory: Path) -> None:
        """Write the manifest into `directory`."""
        version = BIPARTITE_VERSION if "sources" in self.counts else 1
        if self.weights or self.event_count:
            version = ATTRIBUTE_VERSION
        write_manifest(directory / MANIFEST, "graph", version, asdict(self))


class Graph:
    """A stored graph. Opening maps the arrays and checks their shapes; pickling stores only the arguments.

    Args:
        parent: The graph whose ids, features, labels and input schema this one shares; `path` then holds only edges.
        is_training_split: Whether validation and test edges were removed from this graph.

    Attributes:
        source_range, target_range: The indices of the nodes that an edge may start and end at. In a bipartite graph
            the sources precede the targets; otherwise both ranges hold every node.
        source_count: The size of the source side, or None unless the graph is bipartite.
        edge_weights: None unless the input has weights or many repeated rows.
        events: None unless the input has times.

    Raises:
        DlsmError: A file is missing or truncated, or disagrees with the manifest. The message names it.
    """

    def __init__(self, path: StrPath, parent: "Graph | None" = None, is_training_split: bool = False) -> None:
        self.path = expand_path(path)
        self.parent = parent
        self.is_training_split = is_training_split
        self.manifest = GraphManifest.read(self.path)
        self.counts = self.manifest.counts
        self.node_count = self.counts["nodes"]
        self.edge_count = self.counts["edges"]
        self.source_count = self.counts.get("sources")
        self.is_bipartite = self.source_count is not None
        self.source_range = range(self.source_count or self.node_count)
        self.target_range = range(self.source_count or 0, self.node_count)
        self.undirected = self.manifest.undirected
        self.fingerprint = self.manifest.fingerprint
        self.out_edges: CSR = self._map_adjacency("out")
        self.in_edges: CSR = self.out_edges if self.undirected else self._map_adjacency("in")
        self.edge_weights = self._map_weights() if self.manifest.weights else None
        self.events = self._map_events() if self.manifest.event_count else None

        layout = self.manifest.features
        self.node_ids: pa.Array = parent.node_ids if parent else _map_ids(self.path / IDS, self.node_count)
        self.features: np.ndarray | CSR | None = parent.features if parent else None
        self.feature_count: int = parent.feature_count if parent else 0
        self.labels: np.ndarray | None = parent.labels if parent else None
        if layout:
            self.features = map_features(self.path, layout, self.node_count)
            self.feature_count = layout["width"]
        if self.manifest.labels:
            self.labels = _map_checked_array(self.path / LABELS, self.node_count)
        self.input_schema: InputSchema = parent.input_schema if parent else self.manifest.input
        self.input_paths = self.input_schema.paths
        self.feature_names = self.input_schema.feature_names

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Graph, (self.path, self.parent, self.is_training_split)

    def __repr__(self) -> str:
        return f"Graph({str(self.path)!r}, nodes={self.node_count}, edges={self.edge_count})"

    @cached_property
    def label_names(self) -> list[str]:
        """The text of each label number; empty without labels."""
        if self.parent:
            return self.parent.label_names
        try:
            return [] if self.labels is None else json.loads((self.path / LABEL_NAMES).read_bytes())
        except (OSError, ValueError) as error:
            raise make_corrupt_file_error(self.path / LABEL_NAMES, error) from None

    @cached_property
    def feature_encoding_path(self) -> Path | None:
        """The fitted transform that made the features; None if the input's numbers were stored as they were."""
        if self.parent:
            return self.parent.feature_encoding_path
        return self.path / FEATURE_ENCODING if (self.path / FEATURE_ENCODING).is_file() else None

    @cached_property
    def index(self) -> GraphIndex:
        """The map from ids to node indices, built on first use."""
        return self.parent.index if self.parent else build_graph_index(self.node_ids, self.source_count)

    @cached_property
    def weight_compression(self) -> WeightCompression:
        """The transform of `edge_weights` for training and encoding. The graph must have weights."""
        assert self.edge_weights is not None
        return WeightCompression.fit(self.edge_weights)

    @cached_property
    def reciprocity(self) -> float:
        """The fraction of edges whose reverse is an edge, estimated from a fixed sample in a large graph."""
        if self.undirected:
            return 1.0
        sample_size = min(self.edge_count, RECIPROCITY_SAMPLE_SIZE)
        offsets = np.random.default_rng(0).choice(self.edge_count, sample_size, replace=False)
        edges = get_entry_pairs(self.out_edges, np.sort(offsets))
        return float(self.has_edges(edges.targets, edges.sources).mean())

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether the reverse of every edge is an edge. That includes undirected graphs."""
        if self.undirected:
            return True
        has_equal_degrees = np.array_equal(self.out_edges.indptr, self.in_edges.indptr)
        return has_equal_degrees and np.array_equal(self.out_edges.indices, self.in_edges.indices)

    def get_side_range(self, side: Side | None) -> range:
        """Return `source_range` or `target_range`; for None, all nodes."""
        return {"source": self.source_range, "target": self.target_range, None: range(self.node_count)}[side]

    def describe_side(self, side: Side | None) -> str:
        """Return the noun for a node of `side` in a message."""
        return side if side and self.is_bipartite else "node"

    def lookup(self, ids: Iterable[object], side: Side | None = None) -> np.ndarray:
        """Return the int32 index of each id, as `GraphIndex.find` does. Raise `DlsmError` for an unknown id."""
        requested_ids = to_arrow(ids)
        indices = self.index.find(requested_ids, side)
        if len(indices) and indices.min() < 0:
            unknown_id = format_value(requested_ids[int(indices.argmin())].as_py())
            raise DlsmError(
                f"The graph has no {self.describe_side(side)} {unknown_id}; ids must be spelled as in its input."
            )
        return indices

    def has_edges(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return bool `[pair_count]`: whether each pair of node indices is an edge."""
        return find_edge_offsets(self.out_edges, sources, targets) >= 0

    def iterate_rows(self) -> Iterator[EdgeRows]:
        """Yield batches of rows that reproduce the graph: its events, or else each edge once with its weight."""
        if self.events:
            for start in range(0, self.manifest.event_count, CHUNK_ROW_COUNT):
                paths = get_event_paths(self.path)
                yield EdgeRows(*(read_array_rows(path, start, start + CHUNK_ROW_COUNT) for path in paths))
            return
        entry_count = len(self.out_edges.indices)
        for start in range(0, entry_count, CHUNK_ROW_COUNT):
            offsets = np.arange(start, min(start + CHUNK_ROW_COUNT, entry_count))
            sources, targets, _ = get_entry_pairs(self.out_edges, offsets)
            rows = EdgeRows(
                sources, targets, weights=self.edge_weights.outgoing[offsets] if self.edge_weights else None
            )
            yield rows.select(sources < targets) if self.undirected else rows

    def _map_weights(self) -> EdgeWeights:
        directions = ("out", "out" if self.undirected else "in")
        paths = (get_weight_path(self.path, direction) for direction in directions)
        return EdgeWeights(*(_map_checked_array(path, len(self.out_edges.indices)) for path in paths))

    def _map_events(self) -> Events:
        return Events(*(_map_checked_array(path, self.manifest.event_count) for path in get_event_paths(self.path)))

    def _map_adjacency(self, direction: str) -> CSR:
        indptr_path, indices_path = get_csr_paths(self.path, direction)
        entry_count = 2 * self.edge_count if self.undirected else self.edge_count
        return CSR(_map_checked_array(indptr_path, self.node_count + 1), _map_checked_array(indices_path, entry_count))


def is_graph(path: StrPath) -> bool:
    """Return whether `path` is a directory with a graph manifest."""
    return (expand_path(path) / MANIFEST).is_file()


def write_ids(directory: Path, ids: pa.Array) -> None:
    """Store the node ids, in index order."""
    batch = pa.record_batch({"id": ids})
    with pa.ipc.new_file(str(directory / IDS), batch.schema) as writer:
        writer.write_batch(batch)


def compute_fingerprint(*parts: str | Path | np.ndarray) -> str:
    """Return 32 hexadecimal digits that identify a sequence of strings, file contents and contiguous arrays."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part.data).digest())
    return digest.hexdigest()[:32]


def map_features(directory: Path, layout: FeatureLayout, node_count: int) -> np.ndarray | CSR:
    """Map stored features: float32 `[node_count, width]`, or a CSR with weights."""
    if not layout["sparse"]:
        return _map_checked_array(directory / DENSE_FEATURES, node_count, layout["width"])
    indptr = _map_checked_array(directory / SPARSE_FEATURES[0], node_count + 1)
    indices, values = (_map_checked_array(directory / name, int(indptr[-1])) for name in SPARSE_FEATURES[1:])
    return CSR(indptr, indices, values)


def as_matrix(features: np.ndarray | CSR, feature_count: int) -> "np.ndarray | csr_array":
    """Return stored features as a NumPy array or a SciPy matrix of shape `[node_count, feature_count]`."""
    if not isinstance(features, CSR):
        return features
    from scipy.sparse import csr_array

    shape = (len(features.indptr) - 1, feature_count)
    return csr_array((features.weights, features.indices, features.indptr), shape=shape)


def _map_checked_array(path: Path, *shape: int) -> np.ndarray:
    array = map_array(path)
    if array.shape != shape:
        raise make_corrupt_file_error(path, f"its shape is {array.shape} and {MANIFEST} implies {shape}")
    return array


def _map_ids(path: Path, node_count: int) -> pa.Array:
    try:
        ids = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0).column(0)
    except (OSError, ValueError) as error:
        raise make_corrupt_file_error(path, error) from None
    if len(ids) != node_count:
        raise make_corrupt_file_error(path, f"it has {len(ids)} ids and {MANIFEST} has {node_count} nodes")
    return ids
