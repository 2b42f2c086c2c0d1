"""How kernels are compiled.

No kernel allocates: callers pass scratch and output arrays. That lets numba's reference counting be switched
off, which otherwise costs an atomic operation for every row view and every array argument.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

Kernel: TypeAlias = Callable[..., Any]
"""Numba converts scalars itself, so a kernel's annotations describe its arguments without binding callers."""

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Kernel) -> Kernel:
    """Compile without bounds checks, for indices that this process computed or has already checked."""
    return numba.njit(boundscheck=False, fastmath=False, **_OPTIONS)(function)


def inlined_kernel(function: Kernel) -> Kernel:
    """A ``kernel`` for an inner loop, where passing its tuples of arrays would cost more than its work."""
    return numba.njit(boundscheck=False, fastmath=False, forceinline=True, **_OPTIONS)(function)


def checked_kernel(function: Kernel) -> Kernel:
    """Compile with bounds checks, for indices read from an index file, which may be damaged."""
    return numba.njit(boundscheck=True, fastmath=False, **_OPTIONS)(function)


def vector_kernel(function: Kernel) -> Kernel:
    """Compile with sums free to be reordered, so that the loop runs on vector instructions."""
    return numba.njit(boundscheck=False, fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)(function)


def undispatched(function: Any, arguments: tuple[Any, ...]) -> Kernel:
    """The kernel compiled for these arguments. Later calls must pass the very same types, for none is checked.

    Numba takes 13 µs to work out the types of the query kernel's fifty arrays, and 1 µs to pass them.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    return function.compile(tuple(map(numba.typeof, arguments)))


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading ``array.flat[position]`` into the cache. It cannot fault, whatever the position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = word(0), word(3), word(1)
        builder.call(hint, [address, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, position), generate


prefetch: Kernel = intrinsic(_prefetch)
