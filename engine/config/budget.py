"""The cost of a run: how `effort` is spent on steps and width, and how workers share it."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

CPU_EPOCH_COUNT = 1
GPU_EPOCH_COUNT = 3
MIN_WIDE_EFFORT = 4
MIN_WIDE_EDGE_COUNT = 100_000  # The dense weights of a wide model overfit fewer edges.
WIDE_STEP_COST = 2  # Of a step at twice the width, in default steps.
WIDTH_OPTIONS = ("input_width", "hidden", "ladder", "dimensions")
MAX_GPU_BATCH_EDGE_COUNT = 2**15
GPU_BATCHES_PER_EPOCH = 160
MIN_WORKER_BATCH_EDGE_COUNT = 256


class Budget(NamedTuple):
    """The schedule of each worker, and the model's width."""

    step_count: int
    batch_edge_count: int
    epoch_count: float  # How often all workers together sample each edge.
    is_wide: bool


def plan_budget(
    plan: Mapping[str, Any], explicit_names: Collection[str], edge_count: int, worker_count: int, on_gpu: bool
) -> Budget:
    """Spend `plan["effort"]` on steps and, from `MIN_WIDE_EFFORT`, on a ranking model of twice the width.

    Unless it is among `explicit_names`, `plan["steps"]` is the shortest schedule at an effort of 1.
    """
    is_full = plan["sampler"] == "full"
    has_default_widths = not any(name in explicit_names for name in WIDTH_OPTIONS)
    can_widen = plan["model"] == "dlsm" and plan["softmax_share"] > 0 and edge_count >= MIN_WIDE_EDGE_COUNT
    is_wide = can_widen and has_default_widths and plan["effort"] >= MIN_WIDE_EFFORT
    batch_edge_count = plan["batch_edges"]
    if on_gpu and "batch_edges" not in explicit_names:  # A small batch leaves a GPU idle.
        batch_edge_count = min(MAX_GPU_BATCH_EDGE_COUNT, max(batch_edge_count, edge_count // GPU_BATCHES_PER_EPOCH))
    epochs_per_step = plan["hidden_share"] if is_full else min(plan["hidden_share"], batch_edge_count / edge_count)
    if "steps" in explicit_names:
        return Budget(plan["steps"], batch_edge_count, plan["steps"] * worker_count * epochs_per_step, is_wide)

    scale = plan["effort"] / (WIDE_STEP_COST if is_wide else 1)
    min_step_count = math.ceil(scale * plan["steps"])
    if is_full:
        return Budget(min_step_count, batch_edge_count, min_step_count * epochs_per_step, is_wide)
    sampled_edge_count = scale * (GPU_EPOCH_COUNT if on_gpu else CPU_EPOCH_COUNT) * edge_count
    total_step_count = max(min_step_count, int(sampled_edge_count / batch_edge_count))
    # Workers sample as many edges as one would. They first lower the steps, and then each worker's batch.
    step_count = max(min_step_count, total_step_count // worker_count)
    if "batch_edges" not in explicit_names:
        divided_count = math.ceil(total_step_count * batch_edge_count / (step_count * worker_count))
        batch_edge_count = min(batch_edge_count, max(MIN_WORKER_BATCH_EDGE_COUNT, divided_count))
    return Budget(step_count, batch_edge_count, total_step_count * epochs_per_step, is_wide)
