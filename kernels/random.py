"""Counter-based random numbers: a draw is a hash of a key and a counter, the same on every device and thread."""

import enum

from dlsm.kernels.compiler.elementwise import Value, formula, log, sqrt, to_float, u32, where


@formula
def mix_bits(x: Value) -> Value:
    """A bijection of 32-bit words with full avalanche. The constants are from Chris Wellons's hash-prospector."""
    x = u32((x ^ (x >> 16)) * 0x21F0AAAD)
    x = u32((x ^ (x >> 15)) * 0x735A2D97)
    return x ^ (x >> 15)


@formula
def generate_random_bits(key: Value, counter: Value) -> Value:
    """Return 32 random bits, which can be the key of further draws."""
    return mix_bits(u32(key) ^ mix_bits(u32(u32(counter) + 0x1E3779B9)))


def derive_seed(*components: int) -> int:
    """Derive a 32-bit key from non-negative integers of up to 64 bits."""
    key = 0
    for component in components:
        key = generate_random_bits(generate_random_bits(key, component), component >> 32)
    return key


@formula
def to_uniform(word: Value) -> Value:
    """Map 32 random bits to a uniform sample strictly between 0 and 1."""
    return (to_float(word >> 9) + 0.5) * 1.1920928955078125e-07


@formula
def to_logistic(word: Value) -> Value:
    """Map 32 random bits to a standard logistic sample."""
    u = to_uniform(word)
    return log(u / (1.0 - u))


@formula
def to_normal(word: Value) -> Value:
    """Map 32 random bits to a standard normal sample, by Giles's "Approximating the erfinv function"."""
    u = to_uniform(word)
    w = -log(4.0 * u * (1.0 - u))
    c = w - 2.5
    center = 0.00021858087 + c * (-4.39150654e-06 + c * (-3.5233877e-06 + c * (3.43273939e-07 + c * 2.81022636e-08)))
    center = 1.50140941 + c * (0.246640727 + c * (-0.00417768164 + c * (-0.00125372503 + c * center)))
    t = sqrt(w) - 3.0
    tail = 0.00573950773 + t * (-0.00367342844 + t * (0.00134934322 + t * (0.000100950558 + t * -0.000200214257)))
    tail = 2.83297682 + t * (1.00167406 + t * (0.00943887047 + t * (-0.0076224613 + t * tail)))
    return 1.4142135623730951 * where(w < 5.0, center, tail) * (2.0 * u - 1.0)


class RandomStream(enum.IntEnum):
    """Independent streams of a run's seed. Stored runs depend on these values."""

    EDGE_MASK = 0
    SAMPLING = 1
    NOISE = 2
    EPOCH = 3
    DROPOUT = 4
    EMBEDDING_TABLE = 5
    EVALUATION = 7
    COMMUNITIES = 8
    INFLUENCE = 9
    REPORT = 10
