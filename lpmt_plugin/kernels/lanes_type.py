"""Teaches numba the type of ``lanes.py``'s values, and helps to emit LLVM's vector instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from lpmt_plugin.kernels.jit import Kernel

LANES = 16
WORD = ir.IntType(32)
FUSED = ("contract",)
"""Lets a multiplication and an addition become one instruction."""


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, LANES if dtype.bitwidth <= 32 else LANES // 2
        super().__init__(f"lanes({self.count} x {dtype})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.count))


def require_contiguous(*kinds: Any) -> None:
    """Vector instructions know nothing of strides, so other arrays are refused when a kernel is compiled."""
    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
        raise errors.TypingError("Vector instructions need a contiguous array.")


def repeated(builder: Any, value: Any, count: int) -> Any:
    """The LLVM vector with ``value`` in each of ``count`` lanes."""
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(WORD, count)(None))


def lane_mask(builder: Any, number: Any, count: int) -> Any:
    """The LLVM mask of the first ``number`` of ``count`` lanes."""
    places = ir.VectorType(WORD, count)(list(range(count)))
    return builder.icmp_signed("<", places, repeated(builder, builder.trunc(number, WORD), count))


def loaded(builder: Any, address: Any, count: int, present: Any = None) -> Any:
    """The LLVM vector of ``count`` values at an address. Lanes from ``present`` on are zero, and are not read."""
    kind = ir.VectorType(address.type.pointee, count)
    address = builder.bitcast(address, kind.as_pointer())
    if present is None:
        return builder.load(address, align=1)
    mask = lane_mask(builder, present, count)
    values = address, WORD(1), mask, kind(None)
    shape = ir.FunctionType(kind, [value.type for value in values])
    name = f"llvm.masked.load.v{count}{kind.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)


class Call:
    """One use of an operation, for which instructions are being emitted."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder, self._context, self._kinds, self.values = builder, context, signature.args, values
        self.result = context.get_value_type(signature.return_type)

    def operands(self) -> list[Any]:
        """Every argument as lanes."""
        kind, builder = lanes_among(*self._kinds), self.builder
        return [
            value
            if own == kind
            else repeated(builder, self._context.cast(builder, value, own, kind.dtype), kind.count)
            for own, value in zip(self._kinds, self.values, strict=True)
        ]

    def by_kind(self, floats: Any, signed: Any, unsigned: Any = None) -> Any:
        dtype = lanes_among(*self._kinds).dtype
        return floats if isinstance(dtype, types.Float) else signed if dtype.signed else unsigned or signed

    def number(self, place: int) -> Any:
        return self._context.cast(self.builder, self.values[place], self._kinds[place], types.intp)

    def start(self) -> Any:
        """The address of the array that is the first argument."""
        return self._context.make_array(self._kinds[0])(self._context, self.builder, self.values[0]).data

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        builder = self.builder
        return self.by_kind(builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)(relation, a, b)


def lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def operation(result: Callable[..., Any], function: Any = None) -> Callable[[Callable[[Call], Any]], Kernel]:
    """Make an operation from the function that emits it. ``result`` gives its type from those of its arguments.

    With ``function``, such as ``operator.add``, that gains the operation for lanes.
    """

    def define(emit: Callable[[Call], Any]) -> Kernel:
        class Template(templates.AbstractTemplate):
            key = staticmethod(function or emit)

            def generic(self, args: Any, kws: Any) -> Any:
                if function is not None and not lanes_among(*args):
                    return None
                require_contiguous(*args)
                return result(*args)(*args)

        def lower(*state: Any) -> Any:
            return emit(Call(*state))

        templates.infer_global(function or emit, types.Function(Template))
        anything = [(types.VarArg(types.Any),)]
        with_lanes = [
            (LanesType,),
            (LanesType, LanesType),
            (LanesType, types.Number),
            (types.Number, LanesType),
        ]
        for kinds in anything if function is None else with_lanes:
            lower_builtin(function or emit, *kinds)(lower)
        return emit

    return define
