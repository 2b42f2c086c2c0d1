"""Kernel arguments that are converted to their native form once, and not at every call.

A query passes over a hundred arrays to its kernels, and converting them was a tenth of its time.
"""

from typing import Any, Generic, TypeVar

import numba
import numpy as np
from numba.core import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from lpmt_plugin.kernels.arrays import Array
from lpmt_plugin.kernels.jit import Kernel, kernel

T = TypeVar("T")


class Converted(int, Generic[T]):
    """The address of a value's native form. ``value`` gives the value, in Python and in a kernel alike.

    The value is a tuple of arrays, numbers and such tuples. This object keeps the arrays alive.
    """

    value: T
    _native: Array

    @staticmethod
    def of(value: T) -> "Converted[T]":
        native = np.empty(_write(value, np.empty(0, np.uint8)), np.uint8)
        _write(value, native)
        converted: Converted[T] = Converted(native.ctypes.data)
        converted.value, converted._native = value, native
        return converted

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs an address of its own."""
        return Converted.of, (self.value,)


class _ConvertedType(types.Type):
    def __init__(self, inner: Any) -> None:
        self.inner = inner
        super().__init__(f"converted({inner})")


register_model(_ConvertedType)(models.OpaqueModel)
typeof_impl.register(Converted)(lambda converted, _: _ConvertedType(numba.typeof(converted.value)))
unbox(_ConvertedType)(lambda _, address, state: NativeValue(state.pyapi.long_as_voidptr(address)))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _ConvertedType

    def resolve_value(self, kind: _ConvertedType) -> Any:
        return kind.inner


@lower_getattr(_ConvertedType, "value")
def _read(context: Any, builder: Any, kind: _ConvertedType, address: Any) -> Any:
    return builder.load(builder.bitcast(address, context.get_value_type(kind.inner).as_pointer()), align=1)


def _write_if_room(typing_context: Any, value: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        native, array = arguments[0], context.make_array(out)(context, builder, arguments[1])
        size = array.nitems.type(context.get_abi_sizeof(native.type))
        with builder.if_then(builder.icmp_signed(">=", array.nitems, size)):
            builder.store(native, builder.bitcast(array.data, native.type.as_pointer()), align=1)
        return size

    return types.intp(value, out), generate


_written: Kernel = intrinsic(_write_if_room)


@kernel
def _write(value: Any, out: Array) -> int:
    """Copy the native form into the bytes ``out`` if it fits, and return its size."""
    return int(_written(value, out))
