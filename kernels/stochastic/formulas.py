"""Special functions of the stochastic layers."""

from dlsm.kernels.compiler.elementwise import Value, formula, log


@formula
def compute_gamma_functions(x: Value) -> tuple[Value, Value, Value]:
    """Return ln Γ(x), ψ(x) and ψ'(x), from Stirling's series at x + 3 and the recurrence back to x."""
    y = x + 3.0
    r0 = 1.0 / x
    r1 = 1.0 / (x + 1.0)
    r2 = 1.0 / (x + 2.0)
    r = 1.0 / y
    log_y = log(y)
    s = r * r
    log_gamma = (y - 0.5) * log_y - y + 0.9189385332 + r * (0.0833333333 - s * (0.0027777778 - s * 0.0007936508))
    digamma = log_y - 0.5 * r - s * (0.0833333333 - s * (0.0083333333 - s * 0.003968254))
    trigamma = r + s * (0.5 + r * (0.1666666667 - s * (0.0333333333 - s * 0.0238095238)))
    return log_gamma + log(r0 * r1 * r2), digamma - r0 - r1 - r2, trigamma + r0 * r0 + r1 * r1 + r2 * r2
