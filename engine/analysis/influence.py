"""Which neighbors have drawn a node toward themselves, and how far: DLSM's Theorems 1 and 2.

The node's offset from its neighbors' mean is Σⱼ rⱼ eⱼ plus Normal noise, where eⱼ is the unit vector from that mean to
neighbor j and rⱼ ≥ 0 is the influence of j. docs/models.md derives both theorems.
"""

import math

import numpy as np
import pyarrow as pa

from dlsm.engine.analysis.memberships import NodeId
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import format_value
from dlsm.kernels.gibbs import sample_influence_log_odds
from dlsm.kernels.random import RandomStream
from dlsm.kernels.types import CSR

MIN_SWEEP_COUNT = 40
MAX_SWEEP_COUNT = 20_000
GIBBS_UPDATE_BUDGET = 4_000_000  # The number of sweeps times the number of neighbors.
EPSILON = 1e-30


def compute_influence(run: RunDirectory, node_id: NodeId, side: Side | None = None) -> pa.Table:
    """Return a row per neighbor of `node_id`, in order of decreasing `log_odds`.

    The columns are `neighbor`; `edge`, which is "out", "in" or "both"; Theorem 1's `log_odds` and `probability`; and
    Theorem 2's `strength`, in the units of `z`. `side` is that of the node in a bipartite graph.

    Raises:
        DlsmError: The run lacks the terms of Eq. 1, or the node is unknown or has fewer than two neighbors.
    """
    graph = run.graph
    store = EmbeddingStore(run)
    if "beta" not in store.metadata or not {"gamma", "delta"} <= store.column_dims.keys():
        raise DlsmError(
            f"Influence needs the columns gamma and delta, which a run with `model={store.metadata['model']!r}` lacks; "
            "train with `model='dlsm'`."
        )
    node = graph.lookup([node_id], side)
    targets = _get_row(graph.out_edges, node[0])
    sources = _get_row(graph.in_edges, node[0])
    neighbors = np.union1d(targets, sources)
    if len(neighbors) < 2:
        raise DlsmError(f"Node {format_value(node_id)} has fewer than two neighbors to compare; pass another `node`.")
    is_target = np.isin(neighbors, targets)
    is_source = np.isin(neighbors, sources)
    position = store.read("z", node)[0]
    neighbor_positions = store.read("z", neighbors)

    differences = neighbor_positions - position
    out_distances = _compute_link_distances(store, node, neighbors, differences)
    in_distances = _compute_link_distances(store, neighbors, node, differences)
    distances = np.where(is_target, out_distances, in_distances)
    distances = np.where(is_target & is_source, (out_distances + in_distances) / 2, distances)
    # Training determines only the product of β and the scale of z, so the plain distances set the unit.
    distances *= np.linalg.norm(differences, axis=1).sum() / max(distances.sum(), EPSILON)

    offset = position - neighbor_positions.mean(0, dtype=np.float64)
    offset_length = max(float(np.linalg.norm(offset)), EPSILON)
    log_odds = compute_existence_log_odds(
        offset,
        _compute_directions(neighbor_positions)[0],
        noise_deviation=offset_length / math.sqrt(len(offset)),
        rate=1 / offset_length,
        prior_probability=1 / len(neighbors),
        seed=run.config.seed,
    )
    columns = {
        "neighbor": graph.node_ids.take(neighbors),
        "edge": np.where(is_target, np.where(is_source, "both", "out"), "in"),
        "log_odds": log_odds,
        "probability": np.exp(-np.logaddexp(0, -log_odds)),
        "strength": compute_strengths(position, neighbor_positions, distances),
    }
    return pa.table(columns).sort_by([("log_odds", "descending")])


def compute_existence_log_odds(
    offset: np.ndarray,
    directions: np.ndarray,
    noise_deviation: float,
    rate: float,
    prior_probability: float,
    seed: int = 0,
) -> np.ndarray:
    """Return Theorem 1's posterior log-odds `[m]` of rⱼ > 0. Gibbs sampling integrates out the other influences.

    `offset` is `[D]` and `directions` are `[m, D]` unit vectors. A priori an influence exists with
    `prior_probability`, and is then Exponential(`rate`).
    """
    sweep_count = min(max(GIBBS_UPDATE_BUDGET // len(directions), MIN_SWEEP_COUNT), MAX_SWEEP_COUNT)
    scaled_rate = rate * noise_deviation
    prior_term = math.log(prior_probability / (1 - prior_probability) * scaled_rate)
    generator = np.random.default_rng([seed, RandomStream.INFLUENCE])
    return sample_influence_log_odds(
        offset / noise_deviation, directions, scaled_rate, prior_term, sweep_count, generator
    )


def compute_strengths(position: np.ndarray, neighbor_positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return Theorem 2's rⱼ `[m]`, from `position` `[D]` and `neighbor_positions` `[m, D]`.

    For each j, the node is moved along its ray from the neighbors' mean until it is `distances[j]` from neighbor j.
    """
    directions, radii = _compute_directions(neighbor_positions)
    offset = position - neighbor_positions.mean(0, dtype=np.float64)
    offset_length = np.linalg.norm(offset)
    cosines = np.clip(directions @ offset / max(offset_length, EPSILON), 0, 1)
    projections = radii * cosines  # The point of the ray that is nearest to each neighbor.
    half_chords = np.sqrt(np.maximum(distances**2 - radii**2 + projections**2, 0))
    return np.maximum(cosines * (projections + np.sign(offset_length - projections) * half_chords), 0)


def _get_row(adjacency: CSR, node: int) -> np.ndarray:
    return adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]


def _compute_link_distances(
    store: EmbeddingStore, sources: np.ndarray, targets: np.ndarray, differences: np.ndarray
) -> np.ndarray:
    """Return β₀ minus the score of Eq. 1, for pairs whose positions differ by `differences`."""
    _, beta_out, beta_in = store.metadata["beta"]
    out_term = np.linalg.norm(store.read("gamma", sources) * differences, axis=1)
    in_term = np.linalg.norm(store.read("delta", targets) * differences, axis=1)
    return beta_out * out_term + beta_in * in_term


def _compute_directions(neighbor_positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vector and the distance from the neighbors' mean to each neighbor."""
    offsets = neighbor_positions - neighbor_positions.mean(0, dtype=np.float64)
    radii = np.linalg.norm(offsets, axis=1)
    offsets /= np.maximum(radii, EPSILON)[:, None]
    return offsets, radii
