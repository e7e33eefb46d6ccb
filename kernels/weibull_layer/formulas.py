"""One element of a Weibull layer: its sample, its KL and the gradients of both."""

from dlsm.kernels.compiler.elementwise import Value, exp, formula, log, softplus
from dlsm.kernels.random import generate_random_bits, to_uniform
from dlsm.kernels.stochastic.formulas import compute_gamma_functions

EULER = 0.5772156649
EPSILON = 1e-6  # Added to the Weibull's size and to the prior's shape.


@formula
def compute_element(
    shape_head: Value, size_head: Value, prior_shape: Value, key: Value, element: Value, grad_z: Value,
    grad_kl: Value, params: Value, is_sampling: Value,
) -> Value:  # fmt: skip
    """Return z, the KL, and the gradients of both heads and of `prior_shape`.

    `params` is a `WeibullLayerParams` with its flags as weights of 0.0 or 1.0. Without `is_sampling`, z is the
    posterior mean.
    """
    rate = params[0]
    min_shape = params[1]
    prior_weight = params[2]
    mean_weight = params[3]

    # Eq. 6 to 8: Weibull(k, λ), whose mean is λ Γ(1 + 1/k). Below, r is 1/k.
    shape, shape_derivative = softplus(shape_head)
    size, size_derivative = softplus(size_head)
    size = size + EPSILON
    alpha = prior_shape + EPSILON
    r = 1.0 / (shape + min_shape + prior_weight * prior_shape)
    log_gamma, digamma, _ = compute_gamma_functions(1.0 + r)
    log_scale = log(size) - mean_weight * log_gamma
    mean = exp(log_scale + log_gamma)

    # Eq. 4.
    noise = r * 0.0
    z = mean
    if is_sampling:
        noise = log(-log(to_uniform(generate_random_bits(key, element))))
        z = exp(log_scale + r * noise)

    # Eq. 10, with its misprints corrected.
    prior_log_gamma, prior_digamma, _ = compute_gamma_functions(alpha)
    alpha_coefficient = EULER * r - log_scale - log(r * 0.0 + rate)
    kl = alpha * alpha_coefficient - log(r) + rate * mean - EULER - 1.0 + prior_log_gamma

    grad_log_scale = grad_z * z + grad_kl * (rate * mean - alpha)
    grad_r = grad_z * z * noise + grad_kl * (EULER * alpha - 1.0 / r + rate * mean * digamma)
    grad_shape = (grad_log_scale * mean_weight * digamma - grad_r) * r * r
    return (
        z,
        kl,
        grad_shape * shape_derivative,
        grad_log_scale * size_derivative / size,
        grad_shape * prior_weight + grad_kl * (alpha_coefficient + prior_digamma),
    )
