"""The layer's activation."""

from dlsm.kernels.compiler.elementwise import Value, formula, where

NEGATIVE_SLOPE = 0.2


@formula
def compute_leaky_slope(x: Value) -> Value:
    """Return the derivative of the leaky ReLU, whose value is `x` times this."""
    return where(x > 0.0, 1.0, NEGATIVE_SLOPE)
