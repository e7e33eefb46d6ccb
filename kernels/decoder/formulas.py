"""The decoder's elementwise math.

Every link is a scalar function of two sums, p and q. Distance links have p = ‖γᵢ ⊙ (zᵢ − zⱼ)‖² and
q = ‖δⱼ ⊙ (zᵢ − zⱼ)‖². Product links have p = ⟨senderᵢ, receiverⱼ⟩ and no q.
"""

from dlsm.kernels.compiler.elementwise import (
    Value,
    exp,
    formula,
    inlined,
    log,
    maximum,
    minimum,
    rsqrt,
    softplus,
    where,
)
from dlsm.kernels.decoder.types import BlockPass, LinkFunction

# Compiled code takes a link as its integer value.
DISTANCE = LinkFunction.DISTANCE.value
GRAVITY = LinkFunction.GRAVITY.value
DOT = LinkFunction.DOT.value
COSINE = LinkFunction.COSINE.value
EXPONENTIAL = BlockPass.EXPONENTIAL.value
LOG_PARTITION = BlockPass.LOG_PARTITION.value
DISTANCE_LINKS = tuple(link.value for link in LinkFunction if link.uses_distance)
# In a block, a squared distance below this fraction of its largest term is rounding error, and counts as zero.
RESOLUTION = 4e-6
EPSILON = 1e-6
GRAVITY_EPSILON = 0.01
MIN_LOG_PARTITION = -1e4  # Of a row without pairs.
MIN_PARTITION_SUM = 1e-30
MAX_EXPONENT = 40.0  # An excluded pair can score far above its row's log-partition, and must not give 0 × ∞.


@inlined
def is_distance_link(link: int) -> bool:
    """`LinkFunction.uses_distance` for numba kernels."""
    return link in DISTANCE_LINKS


@formula
def compute_safe_rsqrt(square: Value) -> Value:
    """Return 1 / √square, or zero at zero, which makes the gradient of a distance between equal points zero."""
    return where(square > 1e-30, rsqrt(square), 0.0)


@formula
def compute_log_odds(link: Value, p: Value, q: Value) -> tuple[Value, Value, Value]:
    """Return a pair's score without its bias, and the score's derivatives with respect to p and q."""
    grad_q = p * 0.0
    if link == DISTANCE:  # DLSM Eq. 1
        grad_p = compute_safe_rsqrt(p)
        grad_q = compute_safe_rsqrt(q)
        score = -(p * grad_p + q * grad_q)
        grad_p = -0.5 * grad_p
        grad_q = -0.5 * grad_q
    elif link == GRAVITY:
        score = grad_q - log(p + GRAVITY_EPSILON)
        grad_p = -1.0 / (p + GRAVITY_EPSILON)
    elif link == DOT:
        score = p
        grad_p = grad_q + 1.0
    elif link == COSINE:  # LGVG Eq. 2: p is the probability.
        probability = maximum(p, 0.0) + EPSILON
        complement = 1.0 - minimum(p, 1.0) + EPSILON
        score = grad_q + log(probability / complement)
        grad_p = 1.0 / probability + 1.0 / complement
    else:  # POISSON: the probability is 1 − exp(−p).
        rate = maximum(p, 0.0) + EPSILON
        probability = where(rate < 0.03, rate * (1.0 - rate * (0.5 - rate * 0.16666667)), 1.0 - exp(-rate))
        score = rate + log(probability)
        grad_p = 1.0 / probability
    return score, grad_p, grad_q


@formula
def complete_squared_distance(product: Value, norm: Value) -> Value:
    """Add the norm term of `expand_operands` to a tile's inner product, and flush rounding error to zero."""
    square = product + norm
    return where(square < RESOLUTION * norm, 0.0, square)


@formula
def compute_non_edge_loss(
    block_pass: Value, link: Value, p: Value, q: Value, bias: Value, weight: Value
) -> tuple[Value, ...]:
    """Return a non-edge's weighted term of `block_pass`, and its derivatives with respect to p, q and the bias."""
    score, grad_p, grad_q = compute_log_odds(link, p, q)
    if block_pass == EXPONENTIAL:
        loss = exp(minimum(score + bias, MAX_EXPONENT))
        grad_score = loss
    else:
        loss, grad_score = softplus(score + bias)
    grad_score = grad_score * weight
    return loss * weight, grad_score * grad_p, grad_score * grad_q, grad_score


@formula
def compute_masked_score(link: Value, p: Value, q: Value, bias: Value, weight: Value) -> Value:
    """Return a pair's score, or `MIN_LOG_PARTITION` if it has no weight."""
    score, _, _ = compute_log_odds(link, p, q)
    return where(weight > 0.0, score + bias, MIN_LOG_PARTITION)


@formula
def expand_operands(z: Value, w: Value) -> tuple[Value, Value, Value, Value]:
    """Return w², −2w²z, z² and w²z², the terms of ‖w ⊙ (z − y)‖² = ⟨w², y²⟩ + ⟨−2w²z, y⟩ + Σw²z²."""
    w2 = w * w
    z2 = z * z
    return w2, -2.0 * w2 * z, z2, w2 * z2


@formula
def backpropagate_operands(
    z: Value, w: Value, grad_w2: Value, grad_w2z: Value, grad_z2: Value, grad_z: Value, grad_norm: Value
) -> tuple[Value, Value]:
    """Apply the chain rule through `expand_operands`, and return the gradients of z and w."""
    shared_term = z * grad_norm - grad_w2z
    return 2.0 * (w * w * shared_term + z * grad_z2) + grad_z, 2.0 * w * (grad_w2 + z * (shared_term - grad_w2z))


@formula
def compute_pair_gradients(
    difference: Value, gamma: Value, delta: Value, grad_p: Value, grad_q: Value
) -> tuple[Value, Value, Value]:
    """Return the gradients of zᵢ, γᵢ and δⱼ for difference = zᵢ − zⱼ."""
    sender_term = 2.0 * grad_p * gamma * difference
    receiver_term = 2.0 * grad_q * delta * difference
    return sender_term * gamma + receiver_term * delta, sender_term * difference, receiver_term * difference
