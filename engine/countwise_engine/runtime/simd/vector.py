"""`Lanes`: a vector of `LANE_COUNT` float64 values, one per gene of a tile, that kernels use like a scalar.

The iterative fit of one gene is too short and has too many branches for the compiler to vectorize. Written on `Lanes`,
the same code fits a whole tile at once. Arithmetic, comparisons, `abs`, `min` and `max` are elementwise, and scalars
broadcast. A comparison returns a `LaneMask`, which supports `&`, `|`, `~`, `where` and `any_lane`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from countwise_engine.runtime.jit import INLINE_OPTIONS
from countwise_engine.runtime.simd.vector_type import VectorType

LANE_COUNT = 16

# Values of these types exist only inside kernels.
type Lanes = Any
type LaneMask = Any

type _Emitter = Callable[..., Any]  # called with an LLVM builder and the operands; returns the LLVM result

LANES_TYPE, _MASK = VectorType(types.float64, LANE_COUNT), VectorType(types.boolean, LANE_COUNT)
_LLVM_FLOAT64 = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_LLVM_INT64, _LLVM_BOOL = (ir.VectorType(ir.IntType(bits), LANE_COUNT) for bits in (64, 1))


def overload_for_lanes(scalar_function: Callable[[Any], Any], lanes_function: Callable[[Lanes], Any]) -> None:
    """Make kernels inline `scalar_function(x)`, substituting `lanes_function(x)` if x is a `Lanes` value."""
    overload(scalar_function, jit_options=INLINE_OPTIONS, strict=False)(
        lambda x: lanes_function if x == LANES_TYPE else scalar_function
    )


def _define_intrinsic(argument_types: tuple[Any, ...], return_type: Any, emit: _Emitter) -> Any:
    """Define a unary or ternary function for kernels, whose instructions `emit` generates."""
    definition = return_type(*argument_types), lambda context, builder, _, arguments: emit(builder, *arguments)
    typers_by_arity = {1: lambda _, a: definition, 3: lambda _, a, b, c: definition}
    return intrinsic(typers_by_arity[len(argument_types)])


def _overload_builtin(function: Any, argument_types: tuple[Any, ...], return_type: Any, emit: _Emitter) -> None:
    """Overload the unary or binary operator or built-in `function` for vectors."""

    def infer_signature(a: Any, b: Any = None) -> Any:
        return return_type(*argument_types) if argument_types[0] in (a, b) else None

    type_callable(function)(lambda context: infer_signature)
    lower_builtin(function, *argument_types)(lambda context, builder, _, arguments: emit(builder, *arguments))


def _make_comparison_emitter(symbol: str) -> _Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _make_selection_emitter(symbol: str) -> _Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _make_llvm_call_emitter(name: str) -> _Emitter:
    def emit_call(builder: Any, x: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_FLOAT64, [_LLVM_FLOAT64])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f64")
        return builder.call(function, [x])

    return emit_call


def _register_operators() -> None:
    for name, operand_type, emit in (
        ("add", LANES_TYPE, ir.IRBuilder.fadd),
        ("sub", LANES_TYPE, ir.IRBuilder.fsub),
        ("mul", LANES_TYPE, ir.IRBuilder.fmul),
        ("truediv", LANES_TYPE, ir.IRBuilder.fdiv),
        ("and", _MASK, ir.IRBuilder.and_),
        ("or", _MASK, ir.IRBuilder.or_),
    ):
        for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
            _overload_builtin(function, (operand_type, operand_type), operand_type, emit)
    for comparison, symbol in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
        _overload_builtin(comparison, (LANES_TYPE, LANES_TYPE), _MASK, _make_comparison_emitter(symbol))
    _overload_builtin(min, (LANES_TYPE, LANES_TYPE), LANES_TYPE, _make_selection_emitter("<"))
    _overload_builtin(max, (LANES_TYPE, LANES_TYPE), LANES_TYPE, _make_selection_emitter(">"))
    _overload_builtin(abs, (LANES_TYPE,), LANES_TYPE, _make_llvm_call_emitter("fabs"))
    _overload_builtin(operator.neg, (LANES_TYPE,), LANES_TYPE, ir.IRBuilder.fneg)
    _overload_builtin(operator.invert, (_MASK,), _MASK, _emit_invert)


def _emit_invert(builder: Any, mask: Any) -> Any:
    return builder.xor(mask, _LLVM_BOOL([1] * LANE_COUNT))


def _emit_any_lane(builder: Any, mask: Any) -> Any:
    return cgutils.is_not_null(builder, builder.bitcast(mask, ir.IntType(LANE_COUNT)))


def _emit_binary_exponent(builder: Any, x: Any) -> Any:
    # This is the inverse of `_emit_power_of_two`: the biased exponent becomes the lowest bits of 2^52.
    biased = builder.lshr(builder.bitcast(x, _LLVM_INT64), _LLVM_INT64([52] * LANE_COUNT))
    shifted = builder.bitcast(builder.or_(biased, _LLVM_INT64([(1023 + 52) << 52] * LANE_COUNT)), _LLVM_FLOAT64)
    return builder.fsub(shifted, _LLVM_FLOAT64([2.0**52 + 1023] * LANE_COUNT))


def _emit_clear_mantissa(builder: Any, x: Any) -> Any:
    bits = builder.and_(builder.bitcast(x, _LLVM_INT64), _LLVM_INT64([0x7FF << 52] * LANE_COUNT))
    return builder.bitcast(bits, _LLVM_FLOAT64)


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    # Adding 2^52 moves a small integer into the lowest bits of the mantissa.
    biased = builder.bitcast(builder.fadd(exponent, _LLVM_FLOAT64([2.0**52 + 1023] * LANE_COUNT)), _LLVM_INT64)
    return builder.bitcast(builder.shl(biased, _LLVM_INT64([52] * LANE_COUNT)), _LLVM_FLOAT64)


_register_operators()
broadcast = _define_intrinsic((LANES_TYPE,), LANES_TYPE, lambda builder, x: x)  # copies a scalar to every lane
where = _define_intrinsic((_MASK, LANES_TYPE, LANES_TYPE), LANES_TYPE, ir.IRBuilder.select)  # as `np.where`
any_lane = _define_intrinsic((_MASK,), types.boolean, _emit_any_lane)  # as `np.any`
floor = _define_intrinsic((LANES_TYPE,), LANES_TYPE, _make_llvm_call_emitter("floor"))
sqrt = _define_intrinsic((LANES_TYPE,), LANES_TYPE, _make_llvm_call_emitter("sqrt"))
binary_exponent = _define_intrinsic((LANES_TYPE,), LANES_TYPE, _emit_binary_exponent)  # floor(log2 x), x > 0
floor_power_of_two = _define_intrinsic((LANES_TYPE,), LANES_TYPE, _emit_clear_mantissa)  # 2^binary_exponent(x)
power_of_two = _define_intrinsic((LANES_TYPE,), LANES_TYPE, _emit_power_of_two)  # 2^x, for an integer-valued x
