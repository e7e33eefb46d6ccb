"""The settings of an update, from its parent's and from the size of the change. docs/update.md explains the rule."""

import math
from collections.abc import Mapping
from typing import Any

# These follow the merged graph, the workers and this version. None of them changes the objective or a weight's shape.
REFRESHED_SETTINGS = ("sampler", "batch_edges", "ranker")
STEPS_PER_CHANGE = 3  # The fraction of a new run's steps, over the changed fraction of the graph.
MIN_STEP_COUNT = 30
DENSE_RATE_FACTOR = 0.25
TABLE_RATE_FACTOR = 1.0


def resolve_update_plan(
    base_plan: Mapping[str, Any], fresh_plan: Mapping[str, Any], changed_fraction: float, step_count: int | None
) -> dict[str, Any]:
    """Return the flat plan of an update. If `changed_fraction` is 0, its learning rates are 0.

    Args:
        base_plan: The plan of the run that the chain of updates started from.
        fresh_plan: The plan that a new run on the merged graph would have.
        changed_fraction: Of the training graph, from 0 to 1.
        step_count: The user's choice, or None.
    """
    if step_count is None:
        scaled_count = max(MIN_STEP_COUNT, math.ceil(STEPS_PER_CHANGE * changed_fraction * fresh_plan["steps"]))
        step_count = min(scaled_count, fresh_plan["steps"]) if changed_fraction else 1
    rate_factor = math.sqrt(changed_fraction)
    return {
        **base_plan,
        **{name: fresh_plan[name] for name in REFRESHED_SETTINGS},
        "steps": step_count,
        "learning_rate": DENSE_RATE_FACTOR * rate_factor * base_plan["learning_rate"],
        "table_rate": TABLE_RATE_FACTOR * rate_factor * base_plan["table_rate"],
        "validations": math.ceil(base_plan["validations"] * min(1, step_count / fresh_plan["steps"])),
    }
