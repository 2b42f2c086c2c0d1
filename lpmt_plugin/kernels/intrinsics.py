"""The few operations that kernels need and numba does not offer, written in LLVM's own language."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lpmt_plugin.kernels.jit import Kernel

_WORD = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, unit: ir.Type) -> Any:
    """Where the array in the first argument starts, plus as many of ``unit`` as the second argument says."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, unit.as_pointer()), [offset])


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading ``array.flat[position]`` into the cache. It cannot fault, whatever the position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, context.get_data_type(array.dtype))
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _WORD, _WORD, _WORD])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _WORD(0), _WORD(2), _WORD(1)
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, position), generate


def _read_word(typing_context: Any, array: Any, position: Any) -> Any:
    """The int32 in bytes 4·position to 4·position + 3 of an array, however it is aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _WORD), align=1)

    return types.int32(array, position), generate


def _write_word(typing_context: Any, array: Any, position: Any, value: Any) -> Any:
    """Set the int32 that ``read_word`` reads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _WORD), align=1)
        return context.get_dummy_value()

    return types.void(array, position, types.int32), generate


def _is_integer_array(typing_context: Any, array: Any) -> Any:
    """A constant, so the compiler drops the branch that is not taken."""
    value = isinstance(array.dtype, types.Integer)
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, value)


prefetch: Kernel = intrinsic(_prefetch)
read_word: Kernel = intrinsic(_read_word)
write_word: Kernel = intrinsic(_write_word)
is_integer_array: Kernel = intrinsic(_is_integer_array)
