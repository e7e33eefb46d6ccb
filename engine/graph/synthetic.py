"""Random directed graphs with power-law degrees, planted overlapping communities and a chosen reciprocity."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import pack_pairs, sort_unique, unpack_pairs
from dlsm.engine.graph.limits import MAX_NODE_COUNT, check_node_count
from dlsm.kernels.hash_table import HASH_MULTIPLIER

SKEW = 2.5  # Drawing rank u^SKEW gives degrees with tail exponent 1 + SKEW / (SKEW - 1), about 2.7.
CHUNK_EDGE_COUNT = 1 << 19
MAX_REFILL_ROUNDS = 200
MAX_DRAW_ROUNDS = 30


class PlantedGraph:
    """A random graph on the nodes 0 to `nodes` - 1. The arguments are the options of `dlsm.generate`.

    Args:
        overlap: The fraction of nodes that are in two communities.
        reciprocity: The fraction of edges whose reverse is an edge.
        mixing: The fraction of draws that ignore communities.

    Attributes:
        memberships: int32 `[nodes, 2]`: each node's community, and its second one or -1.

    Raises:
        DlsmError: An argument is out of range.
    """

    def __init__(
        self,
        nodes: int,
        edges: int,
        *,
        communities: int | None = None,
        overlap: float = 0.2,
        reciprocity: float = 0.2,
        mixing: float = 0.1,
        seed: int = 0,
    ) -> None:
        if not 2 <= nodes <= MAX_NODE_COUNT:
            raise DlsmError(f"Invalid `nodes={nodes}`: expected a number from 2 to {MAX_NODE_COUNT:,}.")
        check_node_count("The graph to generate", nodes)
        if communities is None:
            communities = max(1, round(min(nodes**0.5 / 4, nodes**2 / max(1, 8 * edges))))
        for name, value, low, high in (
            ("edges", edges, 1, max(1, nodes * (nodes - 1) // 4)),
            ("communities", communities, 1, nodes // 2),
            ("overlap", overlap, 0, 1),
            ("reciprocity", reciprocity, 0, 1),
            ("mixing", mixing, 0, 1),
            ("seed", seed, 0, 2**63 - 1),
        ):
            if not low <= value <= high:
                raise DlsmError(f"Invalid `{name}={value}`: for {nodes:,} nodes, expected {low} to {high:,}.")
        self.nodes = nodes
        self.edges = edges
        self.reciprocity = reciprocity
        self.mixing = mixing
        self.seed = seed

        rng = np.random.default_rng([seed, 0])
        first = rng.permutation(nodes) % communities
        second = (first + rng.integers(1, max(2, communities), nodes)) % communities
        second[(rng.random(nodes) >= overlap) | (second == first)] = -1
        self.memberships = np.stack([first, second], axis=1, dtype=np.int32)
        self._activity = np.minimum(((rng.permutation(nodes) + 0.5) / nodes) ** (1 / SKEW - 1), nodes**2 / edges / 2)

        # Each community's members, most popular first. The last group holds all nodes.
        nodes_by_rank = rng.permutation(nodes).astype(np.int32)
        ranks, slots = np.nonzero(self.memberships[nodes_by_rank] >= 0)
        groups, ranks = unpack_pairs(np.sort(pack_pairs(self.memberships[nodes_by_rank[ranks], slots], ranks)))
        self._members = np.concatenate([nodes_by_rank[ranks], nodes_by_rank])
        self._group_sizes = np.append(np.bincount(groups, minlength=communities), nodes)
        self._group_starts = self._group_sizes.cumsum() - self._group_sizes

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield int32 (sources, targets) of distinct edges without self-loops, for one range of nodes at a time."""
        rng = np.random.default_rng([self.seed, 1])
        mutual_count = round(self.edges * self.reciprocity / 2 - 0.25)
        pair_count = self.edges - mutual_count
        min_degree = 1 if pair_count >= self.nodes else 0
        cumulative_activity = np.concatenate([[0], self._activity.cumsum()])
        extra_counts = np.round(cumulative_activity / cumulative_activity[-1] * (pair_count - min_degree * self.nodes))
        pairs_before = extra_counts.astype(np.int64) + min_degree * np.arange(self.nodes + 1)
        chunk_starts = np.searchsorted(pairs_before, np.arange(CHUNK_EDGE_COUNT, pair_count, CHUNK_EDGE_COUNT))
        for start, stop in pairwise(np.unique([0, *chunk_starts, self.nodes])):
            first_pair = int(pairs_before[start])
            last_pair = int(pairs_before[stop])
            sources, targets = unpack_pairs(self._sample_chunk(rng, start, stop, last_pair - first_pair, min_degree))
            reverse_count = last_pair * mutual_count // pair_count - first_pair * mutual_count // pair_count
            mutual = rng.choice(len(sources), min(reverse_count, len(sources)), replace=False)
            yield np.concatenate([sources, targets[mutual]]), np.concatenate([targets, sources[mutual]])

    def _sample_chunk(self, rng: np.random.Generator, start: int, stop: int, count: int, min_degree: int) -> np.ndarray:
        """Return the sorted keys of `count` distinct edges whose sources are in `start:stop`."""
        nodes = np.arange(start, stop, dtype=np.int32)
        probabilities = self._activity[start:stop] / self._activity[start:stop].sum()
        degrees = min_degree + rng.multinomial(count - min_degree * len(nodes), probabilities)
        keys = sort_unique(self._sample_targets(rng, np.repeat(nodes, degrees), self.mixing, SKEW))
        cumulative = probabilities.cumsum()[:-1]
        for round_index in range(MAX_REFILL_ROUNDS):
            if len(keys) == count:
                break
            # Duplicates are drawn again. Communities and hubs may be saturated, so the last rounds are uniform.
            uniforms = np.sort(rng.random(count - len(keys)))
            if round_index < MAX_REFILL_ROUNDS // 2:
                new_keys = self._sample_targets(rng, nodes[np.searchsorted(cumulative, uniforms)], self.mixing, SKEW)
            else:
                new_keys = self._sample_targets(rng, nodes[(uniforms * len(nodes)).astype(int)], mixing=1.0, skew=1.0)
            new_keys = sort_unique(new_keys)
            offsets = np.searchsorted(keys, new_keys)
            is_new = np.searchsorted(keys, new_keys, "right") == offsets
            keys = np.insert(keys, offsets[is_new], new_keys[is_new])
        return keys

    def _sample_targets(self, rng: np.random.Generator, sources: np.ndarray, mixing: float, skew: float) -> np.ndarray:
        """Return the key of one edge per source.

        A hash assigns every unordered pair to one of its nodes, and only that node may draw it. No edge therefore
        repeats across chunks, and none is mutual by chance.
        """
        first, second = self.memberships[sources].T
        groups = np.where((second >= 0) & (rng.random(len(sources)) < 0.5), second, first)
        groups[rng.random(len(sources)) < mixing] = len(self._group_sizes) - 1
        keys = [np.empty(0, np.int64)]
        for _ in range(MAX_DRAW_ROUNDS):
            ranks = (rng.random(len(sources)) ** skew * self._group_sizes[groups]).astype(np.int64)
            targets = self._members[self._group_starts[groups] + ranks]
            hashes = pack_pairs(np.minimum(sources, targets), np.maximum(sources, targets)).view(np.uint64)
            hashes *= HASH_MULTIPLIER
            hashes = (hashes ^ (hashes >> np.uint64(31))) * HASH_MULTIPLIER
            is_accepted = ((hashes.view(np.int64) < 0) == (sources < targets)) & (sources != targets)
            keys.append(pack_pairs(sources, targets).compress(is_accepted))
            sources = sources.compress(~is_accepted)
            groups = groups.compress(~is_accepted)
            if not len(sources):
                break
        return np.concatenate(keys)


def create_demo_graph() -> PlantedGraph:
    """Return the built-in graph named "demo"."""
    return PlantedGraph(1500, 20_000, communities=8, overlap=0.1, reciprocity=0.3, mixing=0.03)
