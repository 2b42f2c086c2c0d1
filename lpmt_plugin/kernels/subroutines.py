"""Compiles a kernel that another one calls, only as far as its caller needs it.

Numba gives every function a wrapper for Python, optimises it together with all that it calls, and turns that into
machine code. A deeply nested kernel would go through this once for each kernel above it. Here it is only translated to
LLVM's language, and the outermost kernel is optimised and turned into machine code once.
"""

from typing import Any

from numba.core import codegen, compiler, types
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, Signature


class _LinkedOnly(codegen.JITCodeLibrary):
    """Code that is never run by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelDispatcher(CPUDispatcher):
    """A call from Python is numba's own. A call from a kernel is typed and compiled by ``_subroutine``."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True, **options})
        self._signatures: list[Signature] = []
        dispatcher = self

        class Call(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: Any, kws: Any) -> Signature:
                return dispatcher._subroutine(tuple(map(types.unliteral, args)))

        self._call_type = types.Function(Call)

    @property
    def _numba_type_(self) -> Any:
        return self._call_type

    def _subroutine(self, arguments: tuple[Any, ...]) -> Signature:
        for signature in self._signatures:
            if all(map(_can_take, signature.args, arguments)):
                return signature
        flags: Any = compiler.Flags()
        self.targetdescr.options.parse_as_flags(flags, self.targetoptions)
        flags.no_compile = True
        flags.no_cpython_wrapper = True
        context: Any = self.targetctx
        library = _LinkedOnly(context.codegen(), self.py_func.__qualname__)
        result = compiler.compile_extra(
            self.typingctx, self.targetctx, self.py_func, arguments, None, flags, {}, library
        )
        self.targetctx.insert_user_function(self.py_func, result.fndesc, [library])
        self._signatures.append(result.signature)
        return result.signature


def _can_take(parameter: Any, argument: Any) -> bool:
    """Code that only reads an array also serves for one that could be written."""
    return parameter == argument or (
        isinstance(argument, types.Array) and parameter == argument.copy(readonly=True)
    )
