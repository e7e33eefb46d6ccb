"""The stored split of a graph into training edges and labeled validation and test pairs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import copy_csr_without, copy_entries_without, get_csr_paths, unpack_pairs
from dlsm.engine.graph.edge_attributes import EdgeRows, get_weight_path
from dlsm.engine.graph.edge_writer import write_edges
from dlsm.engine.graph.graph import Graph, GraphManifest, compute_fingerprint
from dlsm.engine.graph.held_out import HeldOutSampler
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.graph.time_split import TimeSplit, split_by_time
from dlsm.engine.storage.arrays import map_array
from dlsm.engine.storage.atomic import is_absent_or_empty, link_or_copy, write_directory_atomically
from dlsm.engine.storage.manifest import make_corrupt_file_error, read_manifest, write_manifest
from dlsm.engine.storage.paths import StrPath, expand_path
from dlsm.kernels.csr import find_edge_offsets

log = logging.getLogger("dlsm")

MANIFEST = "split.json"
VERSION = 1
PARTS = ("valid", "test")
# From this reciprocity on, a reverse edge is a second record of the same relation rather than evidence for an edge.
SYMMETRY_THRESHOLD = 0.9
NO_TRAINING_EDGES = "`valid` and `test` hold every edge of the input; pass the training edges as the input."


class Split:
    """A stored split of `graph`.

    Attributes:
        train: The graph of the training edges.
        valid, test: Labeled pairs. In a drawn part, the edges precede the non-edges.
        both_directions: Whether the reverse of a held-out edge is held out too.
        is_temporal: Whether the parts that were drawn follow all training events in time. `graph` then has further
            late edges, which are in no part because an endpoint has no training edge.
        input_paths: The files that supplied `valid` and `test`.

    Raises:
        DlsmError: A file is missing or corrupt, or the split belongs to another graph.
    """

    def __init__(self, path: StrPath, graph: Graph) -> None:
        self.path = expand_path(path)
        manifest = read_manifest(self.path / MANIFEST, "split", VERSION)
        if not manifest.keys() >= {"graph", "fingerprint"}:
            raise make_corrupt_file_error(self.path / MANIFEST, "it has no fingerprints")
        if manifest["graph"] != graph.fingerprint:
            raise DlsmError(f"{self.path} is a split of another graph; choose another `out`.")
        self.fingerprint: str = manifest["fingerprint"]
        self.both_directions: bool = manifest.get("both_directions", graph.undirected)
        self.is_temporal: bool = manifest.get("temporal", False)
        self.input_paths: list[str] = manifest.get("input_paths", [])
        self.train = Graph(self.path, parent=graph, is_training_split=True)
        tables = [np.array(map_array(self.path / f"{part}.npy")) for part in PARTS]
        if compute_fingerprint(graph.fingerprint, *tables) != self.fingerprint:
            raise make_corrupt_file_error(f"{self.path}/valid.npy or test.npy", f"{MANIFEST} has another fingerprint")
        self.valid, self.test = (Pairs(sources, targets, labels.astype(bool)) for sources, targets, labels in tables)


def create_split(
    graph: Graph, out: StrPath, seed: int, parts: Mapping[str, Pairs | float], input_paths: Sequence[str] = ()
) -> Split:
    """Store a split of `graph` at `out`, or verify that the split that is already there is the same.

    Args:
        parts: For "valid" and for "test", labeled pairs or the fraction of the edges to draw: the latest ones if
            the graph has times, and otherwise random ones.

    Raises:
        DlsmError: No training edge would remain, or `out` holds another split.
    """
    fractions = {name: part for name, part in parts.items() if not isinstance(part, Pairs)}
    if sum(fractions.values()) >= 1:
        options = " and ".join(f"`{name}_fraction={fraction}`" for name, fraction in fractions.items())
        raise DlsmError(f"No training edges remain with {options}; the sum of the fractions must be below 1.")
    stored_split = None if is_absent_or_empty(out) else Split(out, graph)
    sampler = HeldOutSampler(graph, _choose_both_directions(graph, stored_split))
    pairs = {name: part for name, part in parts.items() if isinstance(part, Pairs)}
    if len(pairs) == len(PARTS):
        is_shared = np.isin(sampler.compute_positive_keys(pairs["test"]), sampler.compute_positive_keys(pairs["valid"]))
        if is_shared.any():
            log.warning("%d edges are in both `valid` and `test`, so the test metrics are optimistic.", is_shared.sum())
    time_split = None
    if graph.events and fractions:
        time_split = split_by_time(
            sampler, graph.events, fractions, list(pairs.values()), _create_rng(seed, len(PARTS))
        )
        pairs |= time_split.parts if time_split else {}
    # Validation comes first and has its own random stream, so that it does not depend on the test fraction.
    for stream, name in enumerate(PARTS):
        if name not in pairs:
            pairs[name] = sampler.sample_part(fractions[name], list(pairs.values()), _create_rng(seed, stream))
    return store_split(sampler, out, pairs, time_split, input_paths)


def store_split(
    sampler: HeldOutSampler,
    out: StrPath,
    pairs: Mapping[str, Pairs],
    time_split: TimeSplit | None,
    input_paths: Sequence[str] = (),
) -> Split:
    """Store the split of `sampler.graph` that holds out `pairs`, or verify that the split at `out` is the same.

    Raises:
        DlsmError: No training edge would remain, or `out` holds another split.
    """
    graph = sampler.graph
    held_out_keys = sampler.find_held_out_keys(list(pairs.values()))
    if len(held_out_keys) == graph.edge_count:
        raise DlsmError(NO_TRAINING_EDGES)
    tables = {name: np.array(pairs[name], np.int32) for name in PARTS}
    fingerprint = compute_fingerprint(graph.fingerprint, *tables.values())
    if not is_absent_or_empty(out):
        stored_split = Split(out, graph)
        if stored_split.fingerprint != fingerprint:
            raise DlsmError(f"{out} holds another split of this graph; choose another `out`.")
        return stored_split
    with write_directory_atomically(out) as directory:
        if graph.events:
            event_count = time_split.training_event_count if time_split else len(graph.events.times)
            _write_training_events(directory, graph, held_out_keys, event_count)
        else:
            _write_training_graph(directory, graph, held_out_keys)
        for name, table in tables.items():
            np.save(directory / f"{name}.npy", table)
        content = {
            "graph": graph.fingerprint,
            "fingerprint": fingerprint,
            "both_directions": sampler.both_directions,
            "input_paths": list(input_paths),
            "temporal": time_split is not None,
        }
        write_manifest(directory / MANIFEST, "split", VERSION, content)
    return Split(out, graph)


def _create_rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, stream])


def _choose_both_directions(graph: Graph, stored_split: Split | None) -> bool:
    """Return whether to hold out an edge together with its reverse. A stored split keeps its own choice."""
    is_nearly_symmetric = graph.reciprocity >= SYMMETRY_THRESHOLD
    if stored_split:
        if is_nearly_symmetric and not stored_split.both_directions:
            log.warning(
                "The split in %s trains on the reverses of held-out edges of a symmetric graph, so its metrics are "
                "optimistic; train into a new `out` to correct them.",
                stored_split.path,
            )
        return stored_split.both_directions
    if is_nearly_symmetric and not graph.undirected:
        log.info("%.0f%% of the edges have a reverse; both directions are held out together.", 100 * graph.reciprocity)
    return is_nearly_symmetric


def _write_training_graph(directory: Path, graph: Graph, held_out_keys: np.ndarray) -> None:
    sources, targets = unpack_pairs(held_out_keys)
    offsets = {"out": find_edge_offsets(graph.out_edges, sources, targets)}
    reverse_offsets = find_edge_offsets(graph.in_edges, targets, sources)
    if graph.undirected:
        offsets["out"] = np.concatenate([offsets["out"], reverse_offsets])
    else:
        offsets["in"] = reverse_offsets
    for direction, removed_offsets in offsets.items():
        if len(removed_offsets):
            copy_csr_without(graph.path, directory, direction, np.sort(removed_offsets))
        else:
            for path in get_csr_paths(graph.path, direction):
                link_or_copy(path, directory / path.name)
        if graph.edge_weights:
            weight_paths = (get_weight_path(graph.path, direction), get_weight_path(directory, direction))
            copy_entries_without(*weight_paths, np.sort(removed_offsets))
    counts = graph.counts | {"edges": graph.edge_count - len(held_out_keys)}
    fingerprint = compute_fingerprint(graph.fingerprint, held_out_keys)
    GraphManifest(counts, graph.undirected, fingerprint, weights=graph.manifest.weights).write(directory)


def _write_training_events(directory: Path, graph: Graph, held_out_keys: np.ndarray, event_count: int) -> None:
    """Store the graph of the first `event_count` events, without those of the sorted `held_out_keys`."""
    key_sampler = HeldOutSampler(graph, both_directions=graph.undirected)
    is_endpoint = np.zeros(graph.node_count, bool)
    is_endpoint[np.concatenate(unpack_pairs(held_out_keys))] = True

    def iterate_rows() -> Iterator[EdgeRows]:
        remaining_count = event_count
        for rows in graph.iterate_rows():
            rows = rows.select(slice(remaining_count))
            remaining_count -= len(rows.sources)
            is_held_out = is_endpoint[rows.sources] & is_endpoint[rows.targets]
            candidates = rows.select(is_held_out)
            keys = key_sampler.compute_keys(candidates.sources, candidates.targets)
            is_held_out[is_held_out] = held_out_keys.take(np.searchsorted(held_out_keys, keys), mode="clip") == keys
            yield rows.select(~is_held_out) if is_held_out.any() else rows

    stored = write_edges(directory, iterate_rows, graph.node_count, graph.undirected, graph.manifest.weights)
    if not stored.edge_count:
        raise DlsmError(NO_TRAINING_EDGES)
    GraphManifest(
        graph.counts | {"edges": stored.edge_count},
        graph.undirected,
        compute_fingerprint(graph.fingerprint, held_out_keys, str(event_count)),
        weights=stored.has_weights,
        event_count=stored.event_count,
    ).write(directory)
