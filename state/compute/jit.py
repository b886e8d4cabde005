"""Decorators that compile functions on arrays (kernels) with numba, and a prefetch intrinsic."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from .jit_cache import attach_cache

PREFETCH_DISTANCE = 8
"""The number of loop iterations that a `prefetch` takes to complete."""


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` on first use with numba's `options`. The code is cached on disk and releases the GIL."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    attach_cache(dispatcher, __name__)
    return dispatcher


def non_allocating_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`, which must not allocate, as a `kernel` without reference counting.

    Reference counts are atomic, and cost more than the work of a small kernel that is called in a loop.
    """
    return kernel(function, _nrt=False)


def prefetch(array: Any, row: Any) -> None:
    """In a kernel, start loading `array[row]` into the CPU cache. `row` may be out of bounds."""


@intrinsic
def _prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        struct = context.make_array(array)(context, builder, values[0])
        index = context.cast(builder, values[1], row, numba.intp)
        offset = builder.mul(index, builder.extract_value(struct.strides, 0))
        address = builder.gep(builder.bitcast(struct.data, cgutils.voidptr_t), [offset])
        # LLVM's codes for: read access, maximum locality, data cache.
        arguments = [address, *map(cgutils.int32_t, (0, 3, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), arguments)

    return numba.void(array, row), emit_code


@overload(prefetch, inline="always")
def _overload_prefetch(array: Any, row: Any) -> Any:
    def call_intrinsic(array: Any, row: Any) -> None:
        _prefetch(array, row)  # pyright: ignore[reportCallIssue]

    return call_intrinsic
