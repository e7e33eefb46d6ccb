"""Translates formulas to Triton: the same source, with Triton's primitives in place of numba's."""

import functools
import types
from typing import Any

import triton
import triton.language as tl


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    """Return |x|."""
    return tl.abs(x)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    """Return e^x."""
    return tl.exp2(x * 1.4426950408889634)  # Unlike tl.exp, this does not handle subnormal results.


@triton.jit
def inverse(x: tl.tensor) -> tl.tensor:
    """Return 1 / x, for positive x only."""
    root = tl.rsqrt(x)  # A division would add a range check.
    return root * root


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    """Return ln x."""
    return tl.log(x)


@triton.jit
def maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return the larger operand, propagating NaN."""
    return tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return the smaller operand, propagating NaN."""
    return tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def rsqrt(x: tl.tensor) -> tl.tensor:
    """Return 1 / √x."""
    return tl.rsqrt(x)


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    """Return √x."""
    return tl.sqrt(x)


@triton.jit
def to_float(x: tl.tensor) -> tl.tensor:
    """Return x as float32."""
    return x.to(tl.float32)


@triton.jit
def u32(x: tl.tensor) -> tl.tensor:
    """Return x as uint32."""
    return tl.cast(x, tl.uint32)


@triton.jit
def i64(x: tl.tensor) -> tl.tensor:
    """Return x as int64."""
    return tl.cast(x, tl.int64)


@triton.jit
def where(condition: tl.tensor, if_true: tl.tensor, if_false: tl.tensor) -> tl.tensor:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere."""
    return tl.where(condition, if_true, if_false)


PRIMITIVES = {
    primitive.fn.__name__: primitive
    for primitive in (absolute, exp, inverse, log, maximum, minimum, rsqrt, sqrt, to_float, u32, i64, where)
}


@functools.cache
def translate(formula: Any) -> Any:
    """Return a Triton function with the source of the `@formula`, whose numeric globals become constants."""
    scope: dict[str, Any] = {"tl": tl, "Value": tl.tensor, "__name__": formula.__module__}
    for name in formula.__code__.co_names:
        value = formula.__globals__.get(name)
        if name in PRIMITIVES:
            scope[name] = PRIMITIVES[name]
        elif hasattr(value, "is_formula"):
            scope[name] = translate(value)
        elif isinstance(value, int | float):
            scope[name] = tl.constexpr(value)
    return triton.jit(types.FunctionType(formula.__code__, scope))
