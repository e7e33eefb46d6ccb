"""A SIMD vector type for numba, so that CPU kernels are written a vector at a time, as Triton's are.

numba's own vectorizer rejects loops that call exp or access many arrays. LLVM lowers these vectors to AVX-512,
AVX2 or NEON, whichever the machine has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from dlsm.kernels.compiler.numba_internals import cgutils, get_cpu_features, unpack_array

HAS_AVX512 = "+avx512f" in get_cpu_features()
LANES = 16 if HAS_AVX512 else 8
CACHE_LINE_FLOATS = 16
intrinsic: Any = numba_intrinsic  # Callers omit the first argument, which a type checker cannot know.
I32 = ir.IntType(32)
I64 = ir.IntType(64)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(I32, LANES)
FLAGS = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):
    """The numba type of `LANES` float32 values, 32-bit words or flags."""

    def __init__(self, name: str, machine_type: ir.VectorType) -> None:
        self.machine_type = machine_type
        super().__init__(name)


floats = Vector("floats", FLOATS)
words = Vector("words", WORDS)
flags = Vector("flags", FLAGS)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.machine_type)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, WORDS([0] * LANES))


def emit_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
    """Call an LLVM intrinsic; `{}` in its name stands for the float vector's type."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm." + name.format(f"v{LANES}f32"))
    return builder.call(function, arguments, **options)


def _emit_lane_mask(builder: ir.IRBuilder, lane_count: ir.Value) -> ir.Value:
    return builder.icmp_signed("<", WORDS(list(range(LANES))), emit_broadcast(builder, builder.trunc(lane_count, I32)))


def emit_load(builder: ir.IRBuilder, pointer: ir.Value, lane_count: ir.Value | None = None) -> ir.Value:
    """Emit a load of all lanes, or of the first `lane_count` with zeros in the others."""
    pointer = builder.bitcast(pointer, FLOATS.as_pointer())
    if lane_count is None:
        return builder.load(pointer, align=4)
    return emit_intrinsic(
        builder, "masked.load.{}.p0", FLOATS, pointer, I32(4), _emit_lane_mask(builder, lane_count), FLOATS(None)
    )


def emit_store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value, lane_count: ir.Value | None = None) -> None:
    """Emit a store of all lanes, or of the first `lane_count`."""
    pointer = builder.bitcast(pointer, FLOATS.as_pointer())
    if lane_count is None:
        builder.store(value, pointer, align=4)
    elif HAS_AVX512:
        _emit_masked_store(builder, pointer, value, lane_count)
    else:  # AVX2's masked store is microcoded on AMD processors, and NEON has none.
        with builder.if_else(builder.icmp_signed(">=", lane_count, I64(LANES)), likely=True) as (full, partial):
            with full:
                builder.store(value, pointer, align=4)
            with partial:
                _emit_masked_store(builder, pointer, value, lane_count)


def _emit_masked_store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value, lane_count: ir.Value) -> None:
    mask = _emit_lane_mask(builder, lane_count)
    emit_intrinsic(builder, "masked.store.{}.p0", ir.VoidType(), value, pointer, I32(4), mask)


def _register_overload(
    function: Any, arity: int, emit: Callable[..., ir.Value], vector_type: Vector, result: Any = None
) -> None:
    """Let `function` take vectors of `vector_type`, mixed with scalars, which are broadcast."""

    def infer_type(*operands: Any) -> Any:
        is_supported = all(operand == vector_type or isinstance(operand, types.Number) for operand in operands)
        return (result or vector_type) if is_supported and vector_type in operands else None

    typers = {1: lambda a: infer_type(a), 2: lambda a, b: infer_type(a, b)}
    register: Any = type_callable(function)
    register(lambda context: typers[arity])
    _EMITTERS[function, vector_type] = emit

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        vector = next(operand for operand in signature.args if isinstance(operand, Vector))
        operands = [_emit_vector(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True)]
        return _EMITTERS[function, vector](builder, *operands)

    for operands in [(Vector,)] if arity == 1 else [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        if (function, operands) not in _LOWERED:
            _LOWERED.add((function, operands))
            lower_builtin(function, *operands)(lower)


def _emit_vector(
    context: Any, builder: ir.IRBuilder, value: ir.Value, value_type: Any, vector_type: Vector
) -> ir.Value:
    if isinstance(value_type, Vector):
        return value
    return emit_broadcast(
        builder, context.cast(builder, value, value_type, types.float32 if vector_type == floats else types.uint32)
    )


def _define_operation(
    name: str, arity: int, emit: Callable[..., ir.Value], vector_type: Vector, result: Any = None
) -> Any:
    def function(*operands: Any) -> Any:
        raise TypeError(f"{name} exists only in compiled code")

    _register_overload(function, arity, emit, vector_type, result)
    return function


def _register_operators() -> None:
    def make_emitter(name: str, *leading_arguments: str) -> Callable[..., ir.Value]:
        return lambda builder, *operands: getattr(builder, name)(*leading_arguments, *operands)

    for vector_type, instructions in {
        floats: {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"},
        words: {
            "add": "add",
            "sub": "sub",
            "mul": "mul",
            "xor": "xor",
            "and": "and_",
            "rshift": "lshr",
            "lshift": "shl",
        },
    }.items():
        for name, instruction in instructions.items():
            for operator_name in (f"__{name}__", f"__i{name}__"):
                _register_overload(getattr(operator, operator_name), 2, make_emitter(instruction), vector_type)
    _register_overload(operator.neg, 1, make_emitter("fneg"), floats)
    _register_overload(operator.lt, 2, make_emitter("fcmp_ordered", "<"), floats, flags)
    _register_overload(operator.gt, 2, make_emitter("fcmp_ordered", ">"), floats, flags)
    _register_overload(operator.eq, 2, make_emitter("icmp_unsigned", "=="), words, flags)


_EMITTERS: dict[tuple[Any, Vector], Callable[..., ir.Value]] = {}
_LOWERED: set[Any] = set()
_register_operators()

sqrt = _define_operation("sqrt", 1, lambda b, x: emit_intrinsic(b, "sqrt.{}", FLOATS, x), floats)
absolute = _define_operation("absolute", 1, lambda b, x: emit_intrinsic(b, "fabs.{}", FLOATS, x), floats)
round_to_even = _define_operation("round_to_even", 1, lambda b, x: emit_intrinsic(b, "rint.{}", FLOATS, x), floats)
# Both propagate a NaN in their first operand.
maximum = _define_operation("maximum", 2, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x), floats)
minimum = _define_operation("minimum", 2, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x), floats)
to_float = _define_operation("to_float", 1, lambda b, x: b.sitofp(x, FLOATS), words, floats)
to_bits = _define_operation("to_bits", 1, lambda b, x: b.bitcast(x, WORDS), floats, words)
from_bits = _define_operation("from_bits", 1, lambda b, x: b.bitcast(x, FLOATS), words, floats)
reduce_sum = _define_operation(
    "reduce_sum",
    1,
    lambda b, x: emit_intrinsic(
        b, "vector.reduce.fadd.{}", ir.FloatType(), ir.FloatType()(0), x, fastmath=("reassoc", "nsz")
    ),
    floats,
    types.float32,
)


@intrinsic
def splat(typing_context: Any, scalar: Any) -> Any:
    """Return a float vector with `scalar` in every lane."""
    return floats(scalar), lambda context, builder, _, values: _emit_vector(context, builder, values[0], scalar, floats)


@intrinsic
def lane_indices(typing_context: Any) -> Any:
    """Return the words 0, 1, ..., LANES - 1."""
    return words(), lambda *_: WORDS(list(range(LANES)))


@intrinsic
def where(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select between two float vectors or scalars, lane by lane."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        choices = [
            _emit_vector(context, builder, *pair, floats) for pair in zip(values[1:], (if_true, if_false), strict=True)
        ]
        return builder.select(values[0], *choices)

    return floats(flags, if_true, if_false), emit


def emit_pointer(context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, *index: ir.Value) -> ir.Value:
    """Emit the address of `array[index]`, without a bounds check."""
    return cgutils.get_item_pointer(
        context, builder, array_type, unpack_array(context, builder, array_type, array), index
    )


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any, lane_count: Any) -> Any:
    """Return `lane_count` floats starting at `matrix[row, column]`, then zeros. Rows must be contiguous."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return emit_load(builder, emit_pointer(context, builder, matrix, *values[:3]), values[3])

    return floats(matrix, types.int64, types.int64, types.int64), emit


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, lane_count: Any, value: Any) -> Any:
    """Write the first `lane_count` lanes of `value`, starting at `matrix[row, column]`."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        emit_store(builder, emit_pointer(context, builder, matrix, *values[:3]), values[4], values[3])

    return types.none(matrix, types.int64, types.int64, types.int64, floats), emit


@intrinsic
def add_to(typing_context: Any, matrix: Any, row: Any, column: Any, lane_count: Any, value: Any) -> Any:
    """Add the first `lane_count` lanes of `value` to the floats starting at `matrix[row, column]`."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        pointer = emit_pointer(context, builder, matrix, *values[:3])
        emit_store(builder, pointer, builder.fadd(emit_load(builder, pointer, values[3]), values[4]), values[3])

    return types.none(matrix, types.int64, types.int64, types.int64, floats), emit


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of `array[index]`, for a tuple `index`, which may be out of bounds."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        pointer = emit_pointer(context, builder, array, values[0], *cgutils.unpack_tuple(builder, values[1]))
        emit_intrinsic(
            builder, "prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), I32(0), I32(3), I32(1)
        )

    return types.none(array, types.UniTuple(types.int64, array.ndim)), emit
