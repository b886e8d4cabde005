"""SIMD vectors of eight float32 lanes, for kernels that must keep a block of a matrix product in registers.

LLVM's loop vectorizer cannot do that. These are its portable vector operations, so they compile on any processor.
Arrays are one-dimensional, and bounds are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 8

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANE_COUNT)


class _Float32x8Type(types.Type):
    pass


@register_model(_Float32x8Type)
class _Float32x8Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_float32x8 = _Float32x8Type("Float32x8")


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Hide the signature of `definition` from type checkers, as kernels call it without `typing_context`."""
    return intrinsic(definition)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer())


def _emit_call(builder: Any, name: str, result_type: Any, values: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values, **flags)


@_define_intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + LANE_COUNT]` as a vector."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=4)

    return _float32x8(array, types.intp), emit_code


@_define_intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array[index : index + LANE_COUNT]`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _float32x8), emit_code


@_define_intrinsic
def splat(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANE_COUNT)(None))

    return _float32x8(types.float32), emit_code


@_define_intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, lane by lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_call(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", _VECTOR, values)

    return _float32x8(_float32x8, _float32x8, _float32x8), emit_code


@_define_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32"
        return _emit_call(builder, name, _FLOAT, [_FLOAT(-0.0), values[0]], fastmath=("reassoc",))

    return types.float32(_float32x8), emit_code
