"""Resolution of unspecified settings. docs/training.md explains the rule.

The objective follows the graph's size, and regularization follows the number of epochs. The other adjustments
concern what the input contains: features, leaves or reverse edges.
"""

import math
from collections.abc import Mapping
from typing import Any

from dlsm.engine.config.budget import plan_budget
from dlsm.engine.config.options import RunSettings
from dlsm.engine.config.statistics import GraphStatistics

FIXED_DEFAULTS: dict[str, Any] = {
    "input_width": 64,
    "hidden": (64,),
    "ladder": (16, 64),
    "dimensions": 64,
    "feature_dropout": 0.0,
    "principal_start": False,
    "batch_edges": 4096,
    "fanout": 10,
    "hidden_share": 0.3,
    "kl_weight": 0.03,
    "softmax_share": 0.0,
    "reciprocal_weight": 0.0,
    "source_power": 0.0,
}
WIDE_DEFAULTS: dict[str, Any] = {"input_width": 128, "hidden": (128,), "ladder": (16, 128), "dimensions": 128}
FULL_SAMPLER_DEFAULTS: dict[str, Any] = {"steps": 250, "negatives": 256, "validations": 10, "patience": 5}
MINIBATCH_DEFAULTS: dict[str, Any] = {"steps": 350, "negatives": 128, "validations": 6, "patience": 4}

# Each setting's values at a `size` of 0 and of 1.
SIZE_ANCHORS: dict[str, tuple[float, float]] = {
    "smoothing": (8, 24),
    "concentration": (10.0, 150.0),
    "negative_weight": (1.0, 100.0),
    "reverse_weight": (0.1, 4.0),
    "source_share": (0.0, 0.8),
    "target_power": (0.0, 0.35),
    "learning_rate": (0.01, 0.0065),
}
RANKING_SIZE_ANCHORS = SIZE_ANCHORS | {
    "softmax_share": (0.22, 0.8),
    "reciprocal_weight": (1.6, 3.0),
    "source_power": (0.0, 0.4),
    "negative_weight": (1.0, 30.0),
    "reverse_weight": (0.2, 5.0),
    "target_power": (0.0, 0.0),
}
MIN_RANKING_EDGE_COUNT = 4_000  # The softmax overfits fewer edges.
# With many edges per node, long smoothing makes the sources of a bipartite graph too similar.
MAX_DENSE_BIPARTITE_SIZE = 0.2

# The table memorizes each edge that it sees often.
SINGLE_EPOCH_TABLE_RATE = 0.8
TABLE_RATE_EXPONENT = -0.642
SINGLE_EPOCH_HIDDEN_SHARE = 0.15
SINGLE_EPOCH_WINDOW_EDGE_COUNT = 60  # Long windows give more hard negatives, and less varied batches.
MIN_WINDOW_EDGE_COUNT = 19.2
REGULARIZED_EPOCH_COUNT = 75  # Of the full sampler's default schedule, for which the next value holds.
REGULARIZED_DROPOUT = 0.2
MIN_DROPOUT_EPOCH_COUNT = 5
MAX_DROPOUT = 0.25
WEIGHT_DECAY = (1 / 148, 1.0)  # For each epoch after the first, and at most.
RANKING_WEIGHT_DECAY = (1 / 20, 2.5)  # Unlike the cross-entropy, the softmax does not saturate.

# Features replace the table if the graph is sparse, and if they are many and similar along edges.
MIN_TABLE_EDGES_PER_NODE = 8
FEATURE_ONLY_DEFAULTS: dict[str, Any] = {"dropout": 0.2, "weight_decay": 1.0}

# With few edges per feature, the feature projection alone can overfit.
MIN_WIDE_FEATURE_COUNT = 128
MAX_EDGES_PER_WIDE_FEATURE = 10
WIDE_FEATURE_DEFAULTS: dict[str, Any] = {
    "feature_dropout": 0.6,
    "principal_start": True,
    "dropout": 0.0,
    "learning_rate": 0.004,
}

# If most edges end in a leaf, masked targets alone would never show the model a leaf that has its edge.
MIN_LEAF_EDGE_FRACTION = 0.5
LEAF_GRAPH_VISIBLE_SHARE = 0.5

# If nearly all do, validation ranks are noise, and only the table can separate the leaves of one hub. Smoothing would
# make their rows equal, a low negative weight would collapse them, and dropout would separate them in training only.
MIN_STAR_LEAF_EDGE_FRACTION = 0.9
STAR_GRAPH_DEFAULTS: dict[str, Any] = {"validations": 1, "smoothing": 0, "negative_weight": 15.0, "dropout": 0.0}


def resolve_settings(
    settings: RunSettings,
    statistics: GraphStatistics,
    model_defaults: Mapping[str, Any],
    worker_count: int = 1,
    on_gpu: bool = False,
) -> dict[str, Any]:
    """Return the flat plan: the user's `settings`, then `model_defaults`, then the defaults for the graph."""
    overrides = {name: value for name, value in settings.items() if value not in (None, "auto")}
    chosen = {**model_defaults, **overrides}
    is_published = settings["published"]
    is_dense = statistics.edge_count >= MIN_TABLE_EDGES_PER_NODE * statistics.node_count
    needs_table = not is_published and (is_dense or not statistics.has_sufficient_features)
    use_table = chosen.get("table", needs_table) or not statistics.feature_count
    is_star = statistics.leaf_edge_fraction > MIN_STAR_LEAF_EDGE_FRACTION and use_table and not is_published
    can_rank = settings["model"] == "dlsm" and use_table and not (is_published or is_star)
    # A `negative_weight` is a weight of the cross-entropy, so giving one selects that objective.
    prefers_ranking = statistics.edge_count >= MIN_RANKING_EDGE_COUNT and "negative_weight" not in chosen
    is_ranking = bool(chosen.get("softmax_share", can_rank and prefers_ranking))

    size = statistics.size if statistics.is_large or (use_table and not is_published) else 0.0
    if statistics.is_bipartite and is_dense:
        size = min(size, MAX_DENSE_BIPARTITE_SIZE)
    use_full_sampler = statistics.is_small or (is_published and not statistics.is_large)
    defaults = FIXED_DEFAULTS | (FULL_SAMPLER_DEFAULTS if use_full_sampler else MINIBATCH_DEFAULTS)
    anchors = RANKING_SIZE_ANCHORS if is_ranking else SIZE_ANCHORS
    defaults |= {name: _interpolate(small, large, size) for name, (small, large) in anchors.items()}
    defaults |= {
        "sampler": "full" if use_full_sampler else "subgraph",
        "layer_norm": size < 1,
        "auxiliary_features": use_table and not is_published and not statistics.has_sufficient_features,
        "hide_reverse": statistics.is_nearly_symmetric,
        "visible_share": LEAF_GRAPH_VISIBLE_SHARE if statistics.leaf_edge_fraction > MIN_LEAF_EDGE_FRACTION else 0.0,
    }

    budget = plan_budget({**settings, **defaults, **chosen}, overrides, statistics.edge_count, worker_count, on_gpu)
    # On a small graph the dense weights overfit even in a short schedule.
    epoch_count = max(budget.epoch_count, REGULARIZED_EPOCH_COUNT if use_full_sampler else 1)
    defaults |= _compute_regularization(epoch_count, is_ranking)
    if chosen.get("sampler", defaults["sampler"]) != "full":  # Masking costs messages, and prevents overfitting.
        defaults["hidden_share"] = min(defaults["hidden_share"], _round(SINGLE_EPOCH_HIDDEN_SHARE * epoch_count**0.5))
    # A reverse edge is learned by memorizing it, which takes several epochs.
    defaults["reciprocal_weight"] = min(defaults["reciprocal_weight"], _round(epoch_count))
    if budget.is_wide:
        defaults |= WIDE_DEFAULTS
    if is_star:
        defaults |= STAR_GRAPH_DEFAULTS
    if not use_table and not statistics.is_large:
        defaults |= FEATURE_ONLY_DEFAULTS
        min_wide_count = max(MIN_WIDE_FEATURE_COUNT, statistics.edge_count / MAX_EDGES_PER_WIDE_FEATURE)
        if statistics.feature_count > min_wide_count and not is_published:
            defaults |= WIDE_FEATURE_DEFAULTS
    schedule = {"steps": budget.step_count, "batch_edges": budget.batch_edge_count}
    return {**settings, **defaults, **chosen, **schedule, "table": use_table}


def _interpolate(small: float, large: float, size: float) -> float:
    """Interpolate geometrically, or linearly from zero. An integer stays one."""
    value = small * (large / small) ** size if small else large * size
    return round(value) if isinstance(small, int) else _round(value)


def _compute_regularization(epoch_count: float, is_ranking: bool) -> dict[str, float]:
    dropout_factor = math.log(epoch_count / MIN_DROPOUT_EPOCH_COUNT, REGULARIZED_EPOCH_COUNT / MIN_DROPOUT_EPOCH_COUNT)
    decay_per_epoch, max_decay = RANKING_WEIGHT_DECAY if is_ranking else WEIGHT_DECAY
    window_edge_count = SINGLE_EPOCH_WINDOW_EDGE_COUNT / epoch_count if is_ranking else 0
    return {
        "window_edges": max(MIN_WINDOW_EDGE_COUNT, _round(window_edge_count)),
        "table_rate": _round(SINGLE_EPOCH_TABLE_RATE * epoch_count**TABLE_RATE_EXPONENT),
        "dropout": _round(min(MAX_DROPOUT, REGULARIZED_DROPOUT * max(0, dropout_factor))),
        "weight_decay": _round(min(max_decay, decay_per_epoch * (epoch_count - 1))),
    }


def _round(value: float) -> float:
    """Keep two significant digits, so that `run.json` is readable."""
    return float(f"{value:.2g}")
