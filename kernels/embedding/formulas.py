"""The update rule of one embedding row."""

from dlsm.kernels.compiler.elementwise import Value, formula, rsqrt

EPSILON = 1e-30


@formula
def update_squared_sum(squared_sum: Value, squared_norm: Value, dim: Value, decay: Value) -> Value:
    """Decay a row's accumulator, and add the mean square of its `dim` gradient entries."""
    return decay * squared_sum + squared_norm / dim


@formula
def compute_step_size(squared_sum: Value, learning_rate: Value) -> Value:
    """Return the multiple of its gradient that is subtracted from a row."""
    return learning_rate * rsqrt(squared_sum + EPSILON)
