"""How kernels are compiled.

No kernel allocates: callers pass scratch and output arrays. That lets numba's reference counting be switched
off, which otherwise costs an atomic operation for every row view and every array argument.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba

from lpmt_plugin.kernels.kernel_cache import KernelCache
from lpmt_plugin.kernels.subroutines import KernelDispatcher

Kernel: TypeAlias = Callable[..., Any]
"""Numba converts scalars itself, so a kernel's annotations describe its arguments without binding callers."""


def _compiled(function: Kernel, **options: Any) -> Kernel:
    shared: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher: Any = KernelDispatcher(
        function, {"boundscheck": False, "fastmath": False, **shared, **options}
    )
    dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel(function: Kernel) -> Kernel:
    """Compile without bounds checks, for indices that this process computed or has already checked."""
    return _compiled(function)


def inlined_kernel(function: Kernel) -> Kernel:
    """Compile into the caller's inner loop, where passing tuples of arrays would cost more than the work."""
    return _compiled(function, forceinline=True)


def view_kernel(function: Kernel) -> Kernel:
    """Compile a function that returns a view. Without reference counting, only code that is pasted in can."""
    return _compiled(function, inline="always")


def checked_kernel(function: Kernel) -> Kernel:
    """Compile with bounds checks, for indices read from an index file, which may be damaged."""
    return _compiled(function, boundscheck=True)


def vector_kernel(function: Kernel) -> Kernel:
    """Compile with sums free to be reordered, so that the loop runs on vector instructions."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz"})


def undispatched(function: Any) -> Kernel:
    """The kernel, compiled for the arguments of its first call. Later calls must pass the very same types.

    Nothing checks that, and other types would be read as raw memory. The check is what this saves: numba takes over
    10 µs to work out the types of a query kernel's many arrays.
    """
    compiled: list[Kernel] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            compiled.append(function.compile(tuple(map(numba.typeof, arguments))))
        return compiled[0](*arguments)

    return call
