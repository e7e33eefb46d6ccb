"""The samplers' choices as pure functions of a key, so that every backend makes the same ones."""

from dlsm.kernels.compiler.elementwise import Value, formula, i64, u32
from dlsm.kernels.random import generate_random_bits


@formula
def is_masked_edge(key: Value, source: Value, target: Value, threshold: Value, undirected: Value) -> Value:
    """Return whether the edge is in the masked fraction `threshold / 2²⁴` of all edges."""
    # A branch-free swap that orders the endpoints of an undirected edge.
    swap = (target - source) * ((source > target) * undirected)
    return i64(generate_random_bits(generate_random_bits(key, source + swap), target - swap) >> 8) < threshold


@formula
def scale_to_range(word: Value, size: Value) -> Value:
    """Return ⌊size × word / 2³²⌋ without overflow."""
    word = i64(word)
    return word * (size >> 16) + ((word * (size & 0xFFFF)) >> 16) >> 16


@formula
def sample_stratified_index(word: Value, stratum: Value, stratum_count: Value, size: Value) -> Value:
    """Return an index in one of `stratum_count` equal strata of `range(size)`.

    Over all strata, every index is equally likely. One `word` gives evenly spaced indices, which are distinct if
    `size >= stratum_count`.
    """
    return (i64(stratum) * size + scale_to_range(word, size)) // stratum_count


@formula
def compute_window_start(
    epoch_key: Value, phase: Value, window: Value, window_count: Value, edge_count: Value
) -> Value:
    """Return a window's first edge. A phase that advances by the golden ratio covers the window's stratum evenly."""
    word = u32(generate_random_bits(epoch_key, window) + u32(phase))
    return sample_stratified_index(word, window, window_count, edge_count)


@formula
def estimate_unmasked_degree(kept_count: Value, unsampled_count: Value, threshold: Value) -> Value:
    """Return the number of sampled, unmasked neighbors plus the expected number among the unsampled ones."""
    return kept_count + unsampled_count * (1.0 - threshold * 5.9604644775390625e-08)
