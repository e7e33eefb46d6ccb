"""An upper bound on a pair's exact score, from the rounded sums of a tile."""

from dlsm.kernels.compiler.elementwise import Value, absolute, formula, maximum
from dlsm.kernels.decoder.formulas import compute_log_odds

# The error of a sum of d products is at most d × 2⁻²⁴ times the sum of their magnitudes. For a squared distance that
# sum is at most 6 norms plus 4 times the square itself; for an inner product, the product of the vectors' norms.
UNIT_ROUNDOFF = 2.0**-24
FORMULA_ERROR = 1e-4  # Of `compute_log_odds`, whose exp and log are polynomials.


def compute_error_bound(dim: int) -> float:
    """Return the relative error bound of a tile's sums for embeddings of size `dim`."""
    return 6 * (2 * dim + 16) * UNIT_ROUNDOFF


@formula
def compute_score_upper_bound(
    link: Value, uses_distance: Value, p: Value, q: Value, sender_norm: Value, receiver_norm: Value, bias: Value,
    error_bound: Value,
) -> Value:  # fmt: skip
    """The norms are the terms Σw²z² that p and q still lack, or for a product link the factors' Euclidean norms."""
    if uses_distance:
        p = p + sender_norm
        q = q + receiver_norm
        p = maximum(p - error_bound * (p + sender_norm), 0.0)
        q = maximum(q - error_bound * (q + receiver_norm), 0.0)
    else:
        p = p + error_bound * sender_norm * receiver_norm
    score, _, _ = compute_log_odds(link, p, q)
    return score + bias + (FORMULA_ERROR + 1e-6 * (absolute(score) + absolute(bias)))
