"""The AdamW update of one weight."""

from dlsm.kernels.compiler.elementwise import Value, formula, maximum, sqrt

BETA_1 = 0.9
BETA_2 = 0.99
EPSILON = 1e-9


@formula
def update_element(
    weight: Value, first_moment: Value, second_moment: Value, decay: Value, gradient: Value, relative_norm: Value,
    learning_rate: Value,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """Return the new weight and moments. `relative_norm` is the whole gradient's norm over the clipping threshold."""
    gradient = gradient / maximum(relative_norm, 1.0)
    first_moment = first_moment + (1.0 - BETA_1) * (gradient - first_moment)
    second_moment = second_moment + (1.0 - BETA_2) * (gradient * gradient - second_moment)
    change = first_moment / (sqrt(second_moment) + EPSILON) + decay * weight
    return weight - learning_rate * change, first_moment, second_moment
