"""Elementwise math that is written once and compiled by both numba and Triton.

A `@formula` is a plain function of operators, constants, other formulas and the primitives here. numba runs it on
SIMD vectors or scalars; `triton_translate.translate` gives the same source to Triton, with Triton's primitives.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from dlsm.kernels.compiler.numba_jit import FASTMATH
from dlsm.kernels.compiler.simd import (
    absolute,
    from_bits,
    maximum,
    minimum,
    round_to_even,
    sqrt,
    to_bits,
    to_float,
    where,
)

__all__ = ["absolute", "exp", "i64", "log", "maximum", "minimum", "rsqrt", "sqrt", "to_float", "u32", "where"]

Value = Any  # a SIMD vector, a Triton tensor or a scalar

inlined: Callable[[Any], Any] = register_jitable(fastmath=FASTMATH, error_model="numpy", forceinline=True)


def formula(function: Any) -> Any:
    """Mark `function` for translation to Triton, and inline it into the numba kernels that call it."""
    function.is_formula = True
    return inlined(function)


def u32(x: Value) -> Value:
    """Return the low 32 bits, unsigned."""
    return x & 0xFFFFFFFF


@overload(u32, jit_options={"forceinline": True})
def _compiled_u32(x):  # type: ignore[no-untyped-def]
    return (lambda x: np.int64(x) & 0xFFFFFFFF) if isinstance(x, types.Integer) else (lambda x: x)


def i64(x: Value) -> Value:
    """Convert to a signed 64-bit integer."""
    return int(x)


@overload(i64, jit_options={"forceinline": True})
def _compiled_i64(x):  # type: ignore[no-untyped-def]
    return lambda x: np.int64(x)


@overload(sqrt, jit_options={"forceinline": True})
def _compiled_scalar_sqrt(x):  # type: ignore[no-untyped-def]
    return (lambda x: np.sqrt(x)) if isinstance(x, types.Float) else None


@inlined
def inverse(x: Value) -> Value:
    """Return 1 / x, for positive x only."""
    return 1.0 / x


@inlined
def rsqrt(x: Value) -> Value:
    """Return 1 / √x."""
    return 1.0 / sqrt(x)


@inlined
def exp(x: Value) -> Value:
    """Return e^x as 2^k e^r with |r| <= ln(2) / 2. Clamping x at -40 keeps products of results from being subnormal."""
    x = minimum(maximum(x, -40.0), 88.0)
    k = round_to_even(x * 1.4426950408889634)
    r = x - k * 0.6931471805599453
    series = 1.0 + r * (1.0 + r * (0.49999231 + r * (0.16667115 + r * (0.041890182 + r * 0.0083125387))))
    # Adding 1.5 × 2^23 + 127 leaves k's biased exponent in the low bits.
    return series * from_bits(to_bits(k + 12583039.0) << 23)


@inlined
def log(x: Value) -> Value:
    """Return ln x as k ln 2 + 2 atanh((m - 1) / (m + 1)) for x = 2^k m with m near 1. For positive x only."""
    shifted = to_bits(x) + 0x004AFB0D
    m = from_bits((shifted & 0x007FFFFF) + 0x3F3504F3)
    t = (m - 1.0) / (m + 1.0)
    u = t * t
    series = t * (2.0 + u * (0.66666777 + u * (0.39977524 + u * 0.29872254)))
    return (to_float(shifted >> 23) - 127.0) * 0.6931471805599453 + series


@formula
def softplus(x: Value) -> tuple[Value, Value]:
    """Return ln(1 + e^x) and its derivative, the sigmoid; both keep their relative accuracy far below zero."""
    e = exp(-absolute(x))
    # ln(1 + e) = 2 atanh(t), and one division serves both results.
    reciprocal = inverse((2.0 + e) * (1.0 + e))
    t = e * (1.0 + e) * reciprocal
    u = t * t
    log_term = t * (2.0 + u * (0.66673559 + u * (0.39633758 + u * 0.33997917)))
    return maximum(x, 0.0) + log_term, where(x > 0.0, 1.0, e) * (2.0 + e) * reciprocal
