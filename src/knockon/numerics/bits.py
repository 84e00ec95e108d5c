"""LLVM intrinsics for numba kernels. No other module uses the internals of numba or llvmlite."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The arguments of llvm.prefetch that follow the address.
READ_ACCESS = 0
MAX_TEMPORAL_LOCALITY = 3
DATA_CACHE = 1


@intrinsic  # type: ignore[untyped-decorator]
def popcount(typing_context: Any, word: Any) -> Any:
    """Count the set bits of a uint64. Call it as `popcount(word)`, from compiled code only."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    """Start loading `array[row]` into the cache. Call it as `prefetch(array, row)`, from compiled code only.

    Loops over the edges of a large network are otherwise bound by memory latency.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_value, row_index = arguments
        array_struct = context.make_array(array)(context, builder, array_value)
        byte_offset = builder.mul(row_index, builder.extract_value(array_struct.strides, 0))
        address = cgutils.pointer_add(builder, array_struct.data, byte_offset, cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        builder.call(function, [address, int32(READ_ACCESS), int32(MAX_TEMPORAL_LOCALITY), int32(DATA_CACHE)])

    return types.void(array, types.intp), generate_code
