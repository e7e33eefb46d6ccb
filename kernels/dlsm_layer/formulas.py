"""One element of a DLSM layer: its samples, its KL terms and the gradients of both."""

from dlsm.kernels.compiler.elementwise import Value, absolute, exp, formula, log, maximum, rsqrt, softplus, u32, where
from dlsm.kernels.random import generate_random_bits, mix_bits, to_logistic, to_normal, to_uniform
from dlsm.kernels.stochastic.formulas import compute_gamma_functions

NEGATIVE_SLOPE = 0.2  # Of the leaky ReLU.
MIN_SPREAD = 1e-4


@formula
def sample_gamma(shape: Value, normal: Value, uniform: Value) -> tuple[Value, Value]:
    """Eq. 9 and 10: return a Gamma(shape, 1) sample and its derivative with respect to the shape.

    Gamma(a) is Gamma(a + 1) u^(1/a), and Wilson and Hilferty's cube of a normal is close to Gamma(a + 1) for any a.
    """
    r = rsqrt(shape + 1.0)
    base = maximum(1.0 + r * (normal * 0.3333333333 - r * 0.1111111111), 1e-3)
    base_derivative = r * r * r * (r * 0.1111111111 - normal * 0.1666666667)
    exponent = log(uniform) / shape
    sample = (shape + 1.0) * base * base * base * exp(exponent)
    return sample, sample * (r * r + where(base > 1e-3, 3.0 * base_derivative / base, 0.0) - exponent / shape)


@formula
def compute_gamma_kl(shape: Value, prior_shape: Value) -> tuple[Value, Value, Value]:
    """Eq. 19: return the KL and its derivatives with respect to both shapes."""
    log_gamma, digamma, trigamma = compute_gamma_functions(shape)
    prior_log_gamma, prior_digamma, _ = compute_gamma_functions(prior_shape)
    difference = shape - prior_shape
    return prior_log_gamma - log_gamma + difference * digamma, difference * trigamma, prior_digamma - digamma


@formula
def compute_concrete_kl(difference: Value) -> tuple[Value, Value]:
    """Return the expectation of Eq. 18, d coth(d / 2) − 2 for log-odds that differ by d, and its derivative."""
    d = maximum(absolute(difference), 0.5)
    e = exp(-d)
    r = 1.0 / (1.0 - e)
    derivative = r * (1.0 + e - 2.0 * d * e * r)
    square = difference * difference
    use_series = square < 0.25
    series_kl = square * (0.1666666667 - square * (0.0027777778 - square * 6.6138e-5))
    kl = where(use_series, series_kl, d * (1.0 + e) * r - 2.0)
    series_derivative = difference * (0.3333333333 - square * (0.0111111111 - square * 3.9683e-4))
    return kl, where(use_series, series_derivative, where(difference > 0.0, derivative, -derivative))


@formula
def generate_noise(key: Value, element: Value) -> tuple[Value, Value, Value, Value, Value, Value]:
    """Return logistic noise for s, normal noise for z, and normal and uniform noise for each of γ and δ."""
    word = generate_random_bits(key, element)
    word_1 = mix_bits(u32(word + 1))
    word_2 = mix_bits(u32(word + 2))
    word_3 = mix_bits(u32(word + 3))
    word_4 = mix_bits(u32(word + 4))
    word_5 = mix_bits(u32(word + 5))
    return (
        to_logistic(word),
        to_normal(word_1),
        to_normal(word_2),
        to_uniform(word_3),
        to_normal(word_4),
        to_uniform(word_5),
    )


@formula
def sample_factor(
    head: Value, parent: Value, s: Value, normal: Value, uniform: Value, params: Value, is_sampling: Value
) -> tuple[Value, Value]:
    """Eq. 4 or 5 before normalization: return the factor, and the derivative from `sample_gamma`."""
    min_shape = params[0]
    concentration = params[1]
    size, _ = softplus(head + parent)
    shape = min_shape + concentration * s * size
    value = shape
    derivative = shape * 0.0 + 1.0
    if is_sampling:
        value, derivative = sample_gamma(shape, normal, uniform)
    return value / concentration, derivative


@formula
def backpropagate_factor(
    head: Value, parent: Value, s: Value, grad_value: Value, grad_kl: Value, params: Value
) -> Value:
    """Return a factor's KL, and the gradients of `head`, `parent` and `s`.

    `grad_value` is the factor's gradient times the derivative from `sample_factor`.
    """
    min_shape = params[0]
    concentration = params[1]
    parent_weight = params[2]
    size, size_derivative = softplus(head + parent)
    prior_size, prior_derivative = softplus(parent)
    shape = min_shape + concentration * s * size
    kl, grad_shape, grad_prior = compute_gamma_kl(shape, min_shape + concentration * parent_weight * s * prior_size)
    grad_shape = grad_value + grad_kl * grad_shape * concentration
    grad_prior = grad_kl * grad_prior * concentration * parent_weight
    grad_head = grad_shape * s * size_derivative
    grad_s = grad_shape * size + grad_prior * prior_size
    return kl, grad_head, grad_head + grad_prior * s * prior_derivative, grad_s


@formula
def sample_element(heads: Value, parent: Value, key: Value, element: Value, params: Value, is_sampling: Value) -> Value:
    """Return (s, z, γ, δ), and the derivatives of z with respect to its spread and of the factors' Gamma samples.

    `heads` is (log-odds, position, activity, popularity, spread), and `parent` holds the parent layer's terms for the
    first four. `params` is a `DlsmLayerParams` with its flags as weights of 0.0 or 1.0. Without `is_sampling`, the
    outputs are the posterior means.
    """
    gate_weight = params[3]
    s_noise, z_noise, gamma_normal, gamma_uniform, delta_normal, delta_uniform = generate_noise(key, element)

    # Eq. 3 and 8, at temperature 1.
    log_odds = heads[0] + parent[0]
    if is_sampling:
        _, s = softplus(log_odds + s_noise)
    else:
        _, s = compute_concrete_kl(log_odds)  # The mean of a Concrete is (1 + this derivative) / 2.
        s = 0.5 + 0.5 * s
        z_noise = z_noise * 0.0
    s = gate_weight * s + (1.0 - gate_weight)

    # Eq. 2: the prior's mean is s ⊙ f(parent), and the posterior adds s ⊙ head.
    mean = heads[1] + parent[1] * where(parent[1] > 0.0, 1.0, NEGATIVE_SLOPE)
    spread, _ = softplus(heads[4])
    z = s * mean + (spread + MIN_SPREAD) * z_noise

    gamma, gamma_derivative = sample_factor(heads[2], parent[2], s, gamma_normal, gamma_uniform, params, is_sampling)
    delta, delta_derivative = sample_factor(heads[3], parent[3], s, delta_normal, delta_uniform, params, is_sampling)
    return (s, z, gamma, delta), (z_noise, gamma_derivative, delta_derivative)


@formula
def compute_kl_and_gradients(
    heads: Value, parent: Value, prior_log_odds: Value, s: Value, derivatives: Value, grad_outputs: Value,
    grad_kl: Value, params: Value,
) -> Value:  # fmt: skip
    """Return the KL, and the gradients of `heads` and `parent`. `s` and `derivatives` are from `sample_element`."""
    gate_weight = params[3]
    gamma_kl_weight = params[4]
    delta_kl_weight = params[5]
    s_kl, s_kl_derivative = compute_concrete_kl(heads[0] + parent[0] - prior_log_odds)

    # Eq. 17
    activation_derivative = where(parent[1] > 0.0, 1.0, NEGATIVE_SLOPE)
    mean = heads[1] + parent[1] * activation_derivative
    shift = s * heads[1]
    spread, spread_derivative = softplus(heads[4])
    spread = spread + MIN_SPREAD
    z_kl = 0.5 * (spread * spread + shift * shift - 1.0) - log(spread)
    grad_position = (grad_outputs[1] + grad_kl * shift) * s
    grad_spread = (grad_outputs[1] * derivatives[0] + grad_kl * (spread - 1.0 / spread)) * spread_derivative

    gamma_kl, grad_activity, grad_parent_activity, gamma_grad_s = backpropagate_factor(
        heads[2], parent[2], s, grad_outputs[2] * derivatives[1], grad_kl * gamma_kl_weight, params
    )
    delta_kl, grad_popularity, grad_parent_popularity, delta_grad_s = backpropagate_factor(
        heads[3], parent[3], s, grad_outputs[3] * derivatives[2], grad_kl * delta_kl_weight, params
    )

    grad_s = grad_outputs[0] + grad_outputs[1] * mean + grad_kl * shift * heads[1] + gamma_grad_s + delta_grad_s
    grad_log_odds = grad_s * s * (1.0 - s) + grad_kl * gate_weight * s_kl_derivative
    return (
        gate_weight * s_kl + z_kl + gamma_kl_weight * gamma_kl + delta_kl_weight * delta_kl,
        (grad_log_odds, grad_position, grad_activity, grad_popularity, grad_spread),
        (grad_log_odds, grad_outputs[1] * s * activation_derivative, grad_parent_activity, grad_parent_popularity),
    )


@formula
def compute_element(
    heads: Value, parent: Value, prior_log_odds: Value, key: Value, element: Value, grad_outputs: Value,
    grad_kl: Value, params: Value, is_sampling: Value,
) -> Value:  # fmt: skip
    """Return (s, z, γ, δ), the KL, and the gradients of `heads` and `parent`.

    The compiler removes unused results, and computes the terms that both calls share once.
    """
    outputs, derivatives = sample_element(heads, parent, key, element, params, is_sampling)
    kl, grad_heads, grad_parent = compute_kl_and_gradients(
        heads, parent, prior_log_odds, outputs[0], derivatives, grad_outputs, grad_kl, params
    )
    return outputs, kl, grad_heads, grad_parent
